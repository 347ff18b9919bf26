"""What is read and written about tasks, versions and features. Each runs in a transaction."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from bicameral.errors import Conflict, NotFound
from bicameral.schemas.settings import TaskSettings
from bicameral.schemas.tasks import Promotion, Status
from bicameral.tasks.store.schema import (
    decisions,
    features,
    jobs,
    rows,
    tasks,
    test_rows,
    texts,
    versions,
)
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion

T = TypeVar("T")
Json = dict[str, Any]

_KEYS_AT_ONCE = 500


@dataclass(frozen=True)
class StoredTask:
    id: int
    name: str
    settings: TaskSettings
    live: int | None
    dropped: int
    """The decisions that its log had no room for."""
    history: list[int]

    @property
    def previous(self) -> int | None:
        """The version that a rollback goes to."""
        return self.history[-1] if self.history else None


class StoredVersion(NamedTuple):
    number: int
    status: Status
    created: float
    method: str | None
    digest: str | None
    error: str | None
    promotion: Promotion | None
    was_live: bool


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Runs of the items that are short enough for the parameters of one statement."""
    return (items[i : i + _KEYS_AT_ONCE] for i in range(0, len(items), _KEYS_AT_ONCE))


def all_tasks(
    db: sa.Connection, name: str | None = None, id: int | None = None
) -> list[StoredTask]:
    query = sa.select(tasks).order_by(tasks.c.id)
    query = query if id is None else query.where(tasks.c.id == id)
    found = db.execute(query if name is None else query.where(tasks.c.name == name))
    return [
        StoredTask(**{**task, "settings": TaskSettings(**task["settings"])})
        for task in found.mappings()
    ]


def put_task(db: sa.Connection, name: str, settings: TaskSettings) -> StoredTask:
    stored = settings.model_dump(mode="json")
    if not db.execute(tasks.update().where(tasks.c.name == name).values(settings=stored)).rowcount:
        db.execute(tasks.insert().values(name=name, settings=stored))
    return all_tasks(db, name)[0]


def delete_task(db: sa.Connection, task: int) -> None:
    own = (
        sa.select(one.c.text_key).where(one.c.task_id == task)
        for one in (rows, test_rows, texts, decisions)
    )
    keys = db.scalars(sa.union(*own)).all()
    db.execute(tasks.delete().where(tasks.c.id == task))
    sweep_features(db, keys)


def stored_versions(db: sa.Connection, task: int | None = None) -> dict[int, list[StoredVersion]]:
    """By task, the oldest first."""
    columns = versions.c[StoredVersion._fields]
    query = sa.select(versions.c.task_id, *columns).order_by(versions.c.number)
    found: dict[int, list[StoredVersion]] = defaultdict(list)
    for owner, *values in db.execute(query.where(versions.c.task_id == task) if task else query):
        version = StoredVersion(*values)
        if version.promotion:
            version = version._replace(promotion=Promotion.model_validate(version.promotion))
        found[owner].append(version)
    return found


def begin_version(db: sa.Connection, task: int) -> int:
    last = db.scalar(sa.select(sa.func.max(versions.c.number)).where(versions.c.task_id == task))
    number = (last or 0) + 1
    db.execute(
        versions.insert().values(task_id=task, number=number, status="fitting", created=time.time())
    )
    return number


def finish_version(
    db: sa.Connection, task: int, number: int, version: TaskVersion, read_at: float
) -> None:
    ready = {"status": "ready", "digest": version.digest, "method": version.classifier.method}
    files = {"document": version.document, "weights": version.weights}
    if not db.execute(_fitting(task, number).values(**ready, **files, read_at=read_at)).rowcount:
        raise Conflict(f"version {number} was cancelled, or its job was cut off")


def read_at(db: sa.Connection, task: int, number: int) -> float:
    moment = db.execute(sa.select(versions.c.read_at).where(is_version(task, number)))
    return float(moment.scalar_one())


def save_promotion(db: sa.Connection, task: int, number: int, promotion: Promotion) -> None:
    db.execute(
        versions.update().where(is_version(task, number)).values(promotion=promotion.model_dump())
    )


def fail_version(db: sa.Connection, task: int, number: int, error: str) -> None:
    db.execute(_fitting(task, number).values(status="failed", error=error))


def check_ready(db: sa.Connection, task: int, number: int) -> None:
    status = db.scalar(sa.select(versions.c.status).where(is_version(task, number)))
    if status is None:
        raise NotFound(f"the task has no version {number}", "version")
    if status != "ready":
        raise Conflict(f"the status of version {number} is {status}, not ready", "version")


def set_live(db: sa.Connection, task: int, number: int, history: list[int]) -> None:
    check_ready(db, task, number)
    db.execute(tasks.update().where(tasks.c.id == task).values(live=number, history=history))
    db.execute(versions.update().where(is_version(task, number)).values(was_live=True))


def load_versions(db: sa.Connection, digests: Sequence[str]) -> list[TaskVersion]:
    query = sa.select(versions.c.document, versions.c.weights).limit(1)
    found = (db.execute(query.where(versions.c.digest == digest)).first() for digest in digests)
    return [TaskVersion(one.document, one.weights) for one in found if one]


def load_documents(db: sa.Connection, digests: Sequence[str]) -> dict[str, Task]:
    query = sa.select(versions.c.digest, versions.c.document)
    found = (db.execute(query.where(versions.c.digest.in_(some))) for some in chunks(digests))
    return {digest: Task.model_validate_json(text) for some in found for digest, text in some}


def load_features(db: sa.Connection, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    query = sa.select(features.c.text_key, features.c.vector).where(features.c.space == space)
    found = (db.execute(query.where(features.c.text_key.in_(some))) for some in chunks(keys))
    return {row.text_key: row.vector for some in found for row in some}


def save_features(db: sa.Connection, space: str, vectors: Mapping[bytes, bytes]) -> None:
    held = load_features(db, space, list(vectors))
    if new := [{"text_key": k, "vector": v} for k, v in vectors.items() if k not in held]:
        db.execute(features.insert().values(space=space), new)


def is_version(task: int, number: int) -> sa.ColumnElement[bool]:
    return (versions.c.task_id == task) & (versions.c.number == number)


def _fitting(task: int, number: int) -> sa.Update:
    """An update that leaves a version alone once it has ended."""
    return versions.update().where(is_version(task, number), versions.c.status == "fitting")


def drop_unused_features(db: sa.Connection, *among: sa.ColumnElement[bool]) -> None:
    tables = rows, test_rows, texts, decisions
    used = (sa.exists().where(one.c.text_key == features.c.text_key) for one in tables)
    db.execute(features.delete().where(~sa.or_(*used), *among))


def sweep_features(db: sa.Connection, deleted: Sequence[bytes]) -> None:
    """Drops the features of the `deleted` texts, and of any others that no row has.

    The others stay while a slow job runs, since its uploaded rows are stored only at its end.
    """
    if db.scalar(sa.select(jobs.c.id).where(jobs.c.saved.is_not(None)).limit(1)) is None:
        drop_unused_features(db)
    else:
        drop_features_of(db, deleted)


def drop_features_of(db: sa.Connection, deleted: Sequence[bytes]) -> None:
    for some in chunks(deleted):
        drop_unused_features(db, features.c.text_key.in_(some))

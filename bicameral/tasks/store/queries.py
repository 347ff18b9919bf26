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
from bicameral.tasks.rows.renames import Rename, Renames
from bicameral.tasks.store.schema import (
    decisions,
    features,
    jobs,
    rows,
    subjects,
    tasks,
    test_rows,
    texts,
    versions,
)
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion

T = TypeVar("T")
Json = dict[str, Any]

TEXT_TABLES = rows, test_rows, texts, decisions
DELETED = "deleted"
"""The status of a version of which only the number is kept."""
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
    renames: list[Rename]

    def renames_since(self, version: int) -> Renames:
        since = [one for one in self.renames if version <= one.last_version]
        return Renames(since, self.settings.is_multilabel)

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
        StoredTask(
            **{
                **task,
                "settings": TaskSettings(**task["settings"]),
                "renames": [Rename(*one) for one in task["renames"]],
            }
        )
        for task in found.mappings()
    ]


def put_task(db: sa.Connection, name: str, settings: TaskSettings) -> StoredTask:
    stored = settings.model_dump(mode="json")
    if not db.execute(tasks.update().where(tasks.c.name == name).values(settings=stored)).rowcount:
        db.execute(tasks.insert().values(name=name, settings=stored))
    return all_tasks(db, name)[0]


def delete_task(db: sa.Connection, task: int) -> None:
    own = (sa.select(one.c.text_key).where(one.c.task_id == task) for one in TEXT_TABLES)
    keys = db.scalars(sa.union(*own)).all()
    db.execute(tasks.delete().where(tasks.c.id == task))
    sweep_features(db, keys)


def stored_versions(db: sa.Connection, task: int | None = None) -> dict[int, list[StoredVersion]]:
    """By task, the oldest first."""
    columns = versions.c[StoredVersion._fields]
    query = sa.select(versions.c.task_id, *columns).order_by(versions.c.number)
    query = query.where(versions.c.status != DELETED)
    found: dict[int, list[StoredVersion]] = defaultdict(list)
    for owner, *values in db.execute(query.where(versions.c.task_id == task) if task else query):
        version = StoredVersion(*values)
        if version.promotion:
            version = version._replace(promotion=Promotion.model_validate(version.promotion))
        found[owner].append(version)
    return found


def last_version(db: sa.Connection, task: int) -> int:
    last = db.scalar(sa.select(sa.func.max(versions.c.number)).where(versions.c.task_id == task))
    return last or 0


def begin_version(db: sa.Connection, task: int) -> int:
    number = last_version(db, task) + 1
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
    if status in (None, DELETED):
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


def all_documents(db: sa.Connection) -> Iterator[str]:
    yield from db.scalars(sa.select(versions.c.document).where(versions.c.status == "ready"))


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


def _drop_unused(db: sa.Connection, among: Sequence[bytes] | None) -> None:
    for table in (features, subjects):
        used = (sa.exists().where(one.c.text_key == table.c.text_key) for one in TEXT_TABLES)
        deletion = table.delete().where(~sa.or_(*used))
        db.execute(deletion if among is None else deletion.where(table.c.text_key.in_(among)))


def sweep_features(db: sa.Connection, deleted: Sequence[bytes]) -> None:
    """Drops the features of the `deleted` texts, and of any others that no row has.

    The others stay while a slow job runs, since its uploaded rows are stored only at its end.
    """
    if db.scalar(sa.select(jobs.c.id).where(jobs.c.saved.is_not(None)).limit(1)) is None:
        _drop_unused(db, None)
    else:
        drop_traces_of(db, deleted)


def drop_traces_of(db: sa.Connection, deleted: Sequence[bytes]) -> None:
    """Drops the features and the subjects of those of the texts that no table has any more."""
    for some in chunks(deleted):
        _drop_unused(db, some)

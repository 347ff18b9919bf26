"""What is read and written about logged decisions. Each runs in a transaction."""

import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from bicameral.errors import TooLarge
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.certify.drift import LATEST_AUDITS
from bicameral.tasks.certify.evidence import Audit
from bicameral.tasks.log import LogBatch
from bicameral.tasks.store.queries import Json, StoredTask, chunks
from bicameral.tasks.store.schema import decisions, rows, tasks
from bicameral.tasks.text import text_key

_DAY = 86_400
_SHOWN = """id created state choice probability out_of_scope accepted audit suggestion
    suggestion_probability""".split()
_SHOWN_COLUMNS = (*decisions.c[tuple(_SHOWN)], decisions.c.version.label("task_version"))
_WAITING = decisions.c.label.is_(None) & ~decisions.c.skipped
_IS_A_ROW = sa.exists().where(
    rows.c.task_id == decisions.c.task_id, rows.c.text_key == decisions.c.text_key
)
_IN_ORDER = (decisions.c.created, decisions.c.id)


def oldest_kept(task: StoredTask) -> float:
    return time.time() - task.settings.log.days * _DAY if task.settings.log else float("inf")


def _kept(task: StoredTask) -> sa.ColumnElement[bool]:
    """The task's decisions that have not expired, whether or not the others are pruned yet."""
    return (decisions.c.task_id == task.id) & (decisions.c.created >= oldest_kept(task))


def add(db: sa.Connection, batch: LogBatch, logging: set[int]) -> None:
    """`logging` are the tasks that still have a log."""
    entries = {entry["id"]: entry for entry in batch.entries if entry["task_id"] in logging}
    for some in chunks(list(entries)):
        for held in db.scalars(sa.select(decisions.c.id).where(decisions.c.id.in_(some))):
            del entries[held]
    if entries:
        db.execute(decisions.insert(), list(entries.values()))
    for task, count in batch.dropped.items():
        db.execute(tasks.update().where(tasks.c.id == task).values(dropped=tasks.c.dropped + count))


def prune(db: sa.Connection, task: StoredTask) -> None:
    own = decisions.c.task_id == task.id
    db.execute(decisions.delete().where(own, decisions.c.created < oldest_kept(task)))
    if log := task.settings.log:
        newest = sa.select(decisions.c.created).where(own).order_by(decisions.c.created.desc())
        if (last := db.scalar(newest.offset(log.max_decisions).limit(1))) is not None:
            count = db.execute(decisions.delete().where(own, decisions.c.created <= last)).rowcount
            dropped = tasks.c.dropped + count
            db.execute(tasks.update().where(tasks.c.id == task.id).values(dropped=dropped))


def count(db: sa.Connection, task: StoredTask) -> int:
    return db.execute(sa.select(sa.func.count()).where(_kept(task))).scalar_one()


def find(db: sa.Connection, decision: str) -> sa.Row[Any] | None:
    return db.execute(sa.select(decisions).where(decisions.c.id == decision)).first()


def set_label(db: sa.Connection, decision: str, label: str | None) -> None:
    change = decisions.update().where(decisions.c.id == decision)
    db.execute(change.values(label=label, skipped=label is None))


def review(db: sa.Connection, task: StoredTask, limit: int) -> list[Json]:
    """The audits in order. Then the closest calls, the live version's first, and no text twice."""
    waiting = sa.select(*_SHOWN_COLUMNS).where(_kept(task), _WAITING)
    audits = waiting.where(decisions.c.audit).order_by(*_IN_ORDER).limit(limit)
    found = [dict(one) for one in db.execute(audits).mappings()]
    texts = {one["state"] for one in found}
    unaccepted = waiting.where(~decisions.c.audit, decisions.c.accepted.is_not(True), ~_IS_A_ROW)
    by_use = unaccepted.order_by(
        decisions.c.version != (task.live or 0), decisions.c.margin, *_IN_ORDER
    )
    with db.execute(by_use.execution_options(yield_per=limit)) as result:
        for one in result.mappings():
            if len(found) == limit:
                break
            if one["state"] not in texts:
                texts.add(one["state"])
                found.append(dict(one))
    return found


def _answered_audits(task: StoredTask) -> sa.ColumnElement[bool]:
    """Up to the last that was answered. One before it with no label was passed over."""
    own = _kept(task) & decisions.c.audit
    last = sa.select(decisions.c.created).where(own, ~_WAITING).order_by(decisions.c.created.desc())
    return own & (decisions.c.created <= last.limit(1).correlate(None).scalar_subquery())


def audits(db: sa.Connection, task: StoredTask) -> list[Audit]:
    query = sa.select(*decisions.c[Audit._fields]).where(_answered_audits(task))
    return [Audit(*one) for one in db.execute(query.order_by(*_IN_ORDER))]


def latest_audits(
    db: sa.Connection, task: StoredTask, version: int, since: float
) -> list[sa.Row[Any]]:
    """Of those that the version answered since then, in order and without their texts."""
    own = _answered_audits(task), decisions.c.version == version, decisions.c.created > since
    query = sa.select(*decisions.c["created", "choice", "label", "accepted"]).where(*own)
    return list(db.execute(query.order_by(decisions.c.created.desc()).limit(LATEST_AUDITS)))[::-1]


def hold_audits(db: sa.Connection, trained: Mapping[str, bool]) -> None:
    """Keeps audits out of later fits. `trained` says, by id, whether a text was a training row."""
    change = decisions.update().where(
        decisions.c.id == sa.bindparam("decision"), decisions.c.held_at.is_(None)
    )
    if values := [{"decision": key, "trained": value} for key, value in trained.items()]:
        db.execute(change.values(held_at=time.time()), values)


def latest_time(db: sa.Connection, task: StoredTask) -> float:
    """No earlier than any logged decision, even if its Router's clock is ahead."""
    own = decisions.c.task_id == task.id
    logged = db.scalar(sa.select(sa.func.max(decisions.c.created)).where(own))
    return max(time.time(), logged or 0)


def label_row(db: sa.Connection, task: int, text: str, label: str, by_admin: bool) -> str:
    """Makes the text a row, and returns its label: an admin's stays, unless this is an admin's."""
    own, key = rows.c.task_id == task, text_key(text)
    values = {"label": label, "from_feedback": not by_admin}
    held = db.execute(sa.select(rows).where(own, rows.c.text_key == key)).first()
    if held is None:
        if db.execute(sa.select(sa.func.count()).where(own)).scalar_one() >= MAX_ROWS:
            raise TooLarge(f"the task is at the limit of {MAX_ROWS} rows", "id")
        db.execute(rows.insert().values(task_id=task, text_key=key, state=text, **values))
    elif by_admin or held.from_feedback:
        db.execute(rows.update().where(rows.c.id == held.id).values(**values))
    else:
        return str(held.label)
    return label


def suggestions(db: sa.Connection, task: StoredTask, min_probability: float) -> list[Json]:
    """System 2's latest confident answer for each text that no person has labelled."""
    confident = decisions.c.suggestion_probability >= min_probability
    query = sa.select(decisions.c.state, decisions.c.suggestion).order_by(
        decisions.c.created.desc()
    )
    query = query.where(_kept(task), _WAITING, confident, ~decisions.c.audit, ~_IS_A_ROW)
    latest: dict[str, str] = {}
    for text, label in db.execute(query.limit(MAX_ROWS)):
        latest.setdefault(text, label)
    return [{"state": text, "label": label} for text, label in latest.items()]

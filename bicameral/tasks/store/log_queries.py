"""What is read and written about logged decisions. Each runs in a transaction."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from bicameral.errors import TooLarge
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.certify.drift import LATEST_AUDITS
from bicameral.tasks.certify.evidence import Audit
from bicameral.tasks.log import LogBatch
from bicameral.tasks.store import erasure_queries
from bicameral.tasks.store.queries import Json, StoredTask, all_tasks, chunks, drop_traces_of
from bicameral.tasks.store.schema import decisions, rows, tasks
from bicameral.tasks.text import text_key

NO_VERSION = 0
IS_SAMPLED = decisions.c.version == NO_VERSION
"""An audit from a sample of the pool, which no version answered."""

HAS_TEXT = decisions.c.text_key != erasure_queries.ERASED_KEY

_DAY = 86_400
_TICK = 1e-6
_SHOWN = """id created state choice probability out_of_scope accepted audit suggestion
    suggestion_probability margin""".split()
_SHOWN_COLUMNS = (*decisions.c[tuple(_SHOWN)], decisions.c.version.label("task_version"))
_WAITING = decisions.c.label.is_(None) & ~decisions.c.skipped
_IS_A_ROW = sa.exists().where(
    rows.c.task_id == decisions.c.task_id, rows.c.text_key == decisions.c.text_key
)
_UNACCEPTED = ~decisions.c.audit, decisions.c.accepted.is_not(True), ~_IS_A_ROW
_IN_ORDER = (decisions.c.created, decisions.c.id)


def oldest_kept(task: StoredTask) -> float:
    return time.time() - task.settings.log.days * _DAY if task.settings.log else float("inf")


def is_logged(task: StoredTask) -> sa.ColumnElement[bool]:
    """The task's decisions that have not expired, whether or not the others are pruned yet."""
    own = (decisions.c.task_id == task.id) & ~IS_SAMPLED
    return own & (decisions.c.created >= oldest_kept(task))


def _is_sampled(task: StoredTask) -> sa.ColumnElement[bool]:
    return (decisions.c.task_id == task.id) & IS_SAMPLED


def add(db: sa.Connection, batch: LogBatch, logging: set[int]) -> None:
    """`logging` are the tasks that still have a log."""
    entries = {entry["id"]: entry for entry in batch.entries if entry["task_id"] in logging}
    for some in chunks(list(entries)):
        for held in db.scalars(sa.select(decisions.c.id).where(decisions.c.id.in_(some))):
            del entries[held]
    if entries:
        new = [dict(entry) for entry in entries.values()]
        erasure_queries.link(
            db, [(one["state"], s) for one in new if (s := one.pop("subject", None))]
        )
        for id in {entry["task_id"] for entry in new if entry.get("suggestion")}:
            (task,) = all_tasks(db, id=id)
            for entry in (one for one in new if one["task_id"] == id and one.get("suggestion")):
                entry["suggestion"] = task.renames_since(entry["version"]).today(
                    entry["suggestion"]
                )
        db.execute(decisions.insert(), new)
    for id, count in batch.dropped.items():
        db.execute(tasks.update().where(tasks.c.id == id).values(dropped=tasks.c.dropped + count))


def add_sampled(db: sa.Connection, task: StoredTask, drawn: Sequence[tuple[str, str, bool]]) -> int:
    """Takes each audit's id, its text, and whether that is a training row. Counts the new ones.

    They are held out from now on, since a fit would else learn from them as a part of the pool.
    """
    known = set(db.scalars(sa.select(decisions.c.id).where(_is_sampled(task))))
    new = [one for one in drawn if one[0] not in known]
    # In order, and all before any later read of a fit.
    now = latest_time(db, task) + _TICK
    entries = [
        {"id": id, "state": text, "text_key": text_key(text), "trained": trained}
        | {"created": now + index * _TICK}
        for index, (id, text, trained) in enumerate(new)
    ]
    unanswered = {"choice": "", "probability": 0, "margin": 0, "out_of_scope": 0}
    common = {"task_id": task.id, "version": NO_VERSION, "audit": True, "held_at": now}
    if entries:
        db.execute(decisions.insert().values(**common, **unanswered), entries)
    return len(entries)


def prune(db: sa.Connection, task: StoredTask) -> None:
    """A fit may have stored features of the texts, which go with them."""
    own = decisions.c.task_id == task.id, ~IS_SAMPLED
    deletion = decisions.delete().where(*own).returning(decisions.c.text_key)
    keys = [*db.scalars(deletion.where(decisions.c.created < oldest_kept(task)))]
    if log := task.settings.log:
        newest = sa.select(decisions.c.created).where(*own).order_by(decisions.c.created.desc())
        if (last := db.scalar(newest.offset(log.max_decisions).limit(1))) is not None:
            keys += (over := db.scalars(deletion.where(decisions.c.created <= last)).all())
            dropped = tasks.c.dropped + len(over)
            db.execute(tasks.update().where(tasks.c.id == task.id).values(dropped=dropped))
    drop_traces_of(db, list(set(keys)))


def logged_texts(db: sa.Connection, task: StoredTask) -> set[str]:
    own = sa.select(decisions.c.state).where(decisions.c.task_id == task.id, ~IS_SAMPLED, HAS_TEXT)
    return set(db.scalars(own))


def count(db: sa.Connection, task: StoredTask) -> int:
    return db.execute(sa.select(sa.func.count()).where(is_logged(task), HAS_TEXT)).scalar_one()


def find(db: sa.Connection, decision: str) -> sa.Row[Any] | None:
    return db.execute(sa.select(decisions).where(decisions.c.id == decision, HAS_TEXT)).first()


def set_label(db: sa.Connection, decision: str, label: str | None) -> None:
    change = decisions.update().where(decisions.c.id == decision)
    db.execute(change.values(label=label, skipped=label is None))


def review(db: sa.Connection, task: StoredTask, limit: int, stale_before: float) -> list[Json]:
    """The audits in order. Then the closest calls, the live version's first, and no text twice.

    Samples get at most half of the places, since their audits come by the thousand, and stay.
    """
    shown = sa.select(*_SHOWN_COLUMNS).where(_WAITING)
    sampled = shown.where(_is_sampled(task), decisions.c.created >= stale_before)
    sampled = sampled.order_by(*_IN_ORDER).limit(-(-limit // 2))
    found = [dict(one) for one in db.execute(sampled).mappings()]
    waiting = shown.where(is_logged(task))
    audits = waiting.where(decisions.c.audit).order_by(*_IN_ORDER).limit(limit - len(found))
    found = [*map(dict, db.execute(audits).mappings()), *found]
    texts = {one["state"] for one in found}
    unaccepted = waiting.where(*_UNACCEPTED)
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


def count_waiting(db: sa.Connection, task: StoredTask, stale_before: float) -> int:
    """All that `review` would list."""
    sampled = _is_sampled(task) & (decisions.c.created >= stale_before)
    audits = sa.select(decisions.c.text_key).where(_WAITING, decisions.c.audit)
    audits = audits.where(is_logged(task) | sampled).correlate(None)
    others = sa.select(decisions.c.text_key).where(_WAITING, is_logged(task), *_UNACCEPTED)
    others = others.where(decisions.c.text_key.not_in(audits)).distinct()
    counts = (sa.select(sa.func.count()).select_from(one.subquery()) for one in (audits, others))
    return sum(db.execute(count).scalar_one() for count in counts)


def _answered_audits(source: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Up to the last that was answered. One before it with no label was passed over."""
    own = source & decisions.c.audit
    last = sa.select(decisions.c.created).where(own, ~_WAITING).order_by(decisions.c.created.desc())
    return own & (decisions.c.created <= last.limit(1).correlate(None).scalar_subquery())


def audits(db: sa.Connection, task: StoredTask, *, with_waiting: bool = False) -> list[Audit]:
    """Of the log and of the samples. `with_waiting` adds those of the samples that come later."""
    sampled = _is_sampled(task) if with_waiting else _answered_audits(_is_sampled(task))
    query = sa.select(*decisions.c[Audit._fields[:-1]], IS_SAMPLED.label("sampled"))
    query = query.where(_answered_audits(is_logged(task)) | sampled)
    return [Audit(**one) for one in db.execute(query.order_by(*_IN_ORDER)).mappings()]


def latest_audits(
    db: sa.Connection, task: StoredTask, version: int, since: float
) -> list[sa.Row[Any]]:
    """Of those that the version answered since then, in order and without their texts."""
    answered = _answered_audits(is_logged(task))
    own = answered, decisions.c.version == version, decisions.c.created > since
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
    confirmed = {"checked": True} if by_admin else {}
    held = db.execute(sa.select(rows).where(own, rows.c.text_key == key)).first()
    if held is None:
        if db.execute(sa.select(sa.func.count()).where(own)).scalar_one() >= MAX_ROWS:
            raise TooLarge(f"the task is at the limit of {MAX_ROWS} rows", "id")
        db.execute(rows.insert().values(task_id=task, text_key=key, state=text, **values))
    elif by_admin or held.from_feedback:
        unjudged = {} if held.label == label else {"label_probability": None, "checked": False}
        db.execute(rows.update().where(rows.c.id == held.id).values(values | unjudged | confirmed))
    else:
        return str(held.label)
    return label


def suggestions(db: sa.Connection, task: StoredTask, min_probability: float) -> list[Json]:
    """A model's latest confident answer for each text that no person has labelled."""
    confident = decisions.c.suggestion_probability >= min_probability
    query = sa.select(decisions.c.state, decisions.c.suggestion).order_by(
        decisions.c.created.desc()
    )
    query = query.where(is_logged(task), _WAITING, confident, ~decisions.c.audit, ~_IS_A_ROW)
    latest: dict[str, str] = {}
    for text, label in db.execute(query.limit(MAX_ROWS)):
        latest.setdefault(text, label)
    return [{"state": text, "label": label} for text, label in latest.items()]

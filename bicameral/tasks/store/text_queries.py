"""What is read and written about a task's unlabelled texts. Each runs in a transaction."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from bicameral.errors import NotFound, TooLarge
from bicameral.schemas.settings import MAX_ROWS, MAX_TEXTS
from bicameral.tasks.store.import_queries import Changes
from bicameral.tasks.store.log_queries import HAS_TEXT, IS_SAMPLED, is_logged
from bicameral.tasks.store.queries import Json, StoredTask, chunks
from bicameral.tasks.store.schema import decisions, rows, test_rows, texts
from bicameral.tasks.text import text_key

_SHOWN = ("id", "state", "suggestion", "suggestion_probability")


def _is_in(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    same = table.c.task_id == texts.c.task_id, table.c.text_key == texts.c.text_key
    return sa.exists().where(*same, *conditions)


_WAITING = ~texts.c.skipped & ~_is_in(rows)
_TO_REVIEW = _WAITING & ~_is_in(test_rows) & ~_is_in(decisions, decisions.c.audit)


def count(db: sa.Connection, task: int) -> int:
    return db.execute(sa.select(sa.func.count()).where(texts.c.task_id == task)).scalar_one()


def add(db: sa.Connection, task: int, states: Mapping[bytes, str]) -> Changes:
    """`states` are by their keys."""
    own = sa.select(texts.c.text_key, texts.c.id).where(texts.c.task_id == task)
    held = dict(db.execute(own).tuples().all())
    new = [{"text_key": key, "state": state} for key, state in states.items() if key not in held]
    if (total := len(held) + len(new)) > MAX_TEXTS:
        problem = f"the pool would have {total} texts, over the limit of {MAX_TEXTS}"
        raise TooLarge(f"{problem}; send a random sample of them", "texts")
    if new:
        db.execute(texts.insert().values(task_id=task, created=time.time()), new)
    ids = db.execute(own).tuples()
    return {id: ("" if key in held else None, "") for key, id in ids if key in states}


def delete(db: sa.Connection, task: int, text: int | None) -> list[str]:
    """One text, or with None all of them, and their audits. Returns the texts."""
    deletion = texts.delete().where(texts.c.task_id == task)
    deletion = deletion if text is None else deletion.where(texts.c.id == text)
    deleted = list(db.scalars(deletion.returning(texts.c.state)))
    if text is not None and not deleted:
        raise NotFound(f"the pool has no text {text}", "id")
    delete_audits(db, task, deleted)
    return deleted


def delete_audits(db: sa.Connection, task: int, deleted: Sequence[str]) -> None:
    audits = decisions.delete().where(decisions.c.task_id == task, IS_SAMPLED)
    for some in chunks(list(map(text_key, deleted))):
        db.execute(audits.where(decisions.c.text_key.in_(some)))


def find(db: sa.Connection, text: int) -> sa.Row[Any] | None:
    return db.execute(sa.select(texts).where(texts.c.id == text)).first()


def skip(db: sa.Connection, text: int) -> None:
    db.execute(texts.update().where(texts.c.id == text).values(skipped=True))


def pool_keys(db: sa.Connection, task: StoredTask) -> Sequence[bytes]:
    """Of the texts and the log. Keys are hashes, so any first part of them is a random sample."""
    uploaded = sa.select(texts.c.text_key).where(texts.c.task_id == task.id)
    both = sa.union(uploaded, sa.select(decisions.c.text_key).where(is_logged(task), HAS_TEXT))
    return db.scalars(both.order_by("text_key").limit(MAX_TEXTS)).all()


def states(db: sa.Connection, task: int, keys: Sequence[bytes]) -> list[str]:
    """In the order of the keys, without those that have been deleted since."""
    found: dict[bytes, str] = {}
    for table in (texts, decisions):
        own = table.c.task_id == task, table.c.text_key.in_(set(keys) - found.keys())
        # A text may be in the log many times.
        first = sa.select(sa.func.min(table.c.id)).where(*own).group_by(table.c.text_key)
        query = sa.select(table.c.text_key, table.c.state).where(table.c.id.in_(first))
        found |= {row.text_key: row.state for row in db.execute(query)}
    return [found[key] for key in keys if key in found]


def to_review(db: sa.Connection, task: int, start: bytes, limit: int) -> list[Json]:
    """A random sample, which `start` picks, of those that no person has labelled or will."""
    query = sa.select(texts.c.id).where(texts.c.task_id == task, _TO_REVIEW)
    ids = db.scalars(query.order_by(texts.c.text_key < start, texts.c.text_key).limit(limit)).all()
    shown = sa.select(*texts.c[_SHOWN], texts.c.created)
    found = (db.execute(shown.where(texts.c.id.in_(some))).mappings() for some in chunks(ids))
    by_id = {row["id"]: dict(row) for some in found for row in some}
    return [by_id[one] for one in ids]


def count_to_review(db: sa.Connection, task: int) -> int:
    """Without those that wait in the log too."""
    logged = _is_in(decisions, decisions.c.accepted.is_not(True), ~decisions.c.skipped)
    query = sa.select(sa.func.count()).where(texts.c.task_id == task, _TO_REVIEW, ~logged)
    return db.execute(query).scalar_one()


def save_suggestions(db: sa.Connection, task: int, found: Mapping[str, tuple[str, float]]) -> None:
    """`found` has each text's label and its probability. The texts may be the log's too."""
    values = [
        {"key": text_key(text), "answer": label, "sureness": probability}
        for text, (label, probability) in found.items()
    ]
    # A quick answer does not replace the surer one that System 2 gave in the log.
    known = sa.func.coalesce(decisions.c.suggestion_probability, 0) <= sa.bindparam("sureness")
    for table, replaced in ((texts, sa.true()), (decisions, known)) if values else ():
        own = table.c.task_id == task, table.c.text_key == sa.bindparam("key"), replaced
        change: Json = {
            "suggestion": sa.bindparam("answer"),
            "suggestion_probability": sa.bindparam("sureness"),
        }
        db.execute(table.update().where(*own).values(change), values)


def suggestions(db: sa.Connection, task: int, min_probability: float) -> list[Json]:
    """A teacher's confident answer for each text that no person has labelled."""
    confident = texts.c.suggestion_probability >= min_probability
    query = sa.select(texts.c.state, texts.c.suggestion.label("label")).limit(MAX_ROWS)
    found = db.execute(query.where(texts.c.task_id == task, _WAITING, confident))
    return [dict(row) for row in found.mappings()]

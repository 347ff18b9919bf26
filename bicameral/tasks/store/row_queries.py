"""What is read and written about a task's labelled rows. Each runs in a transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from bicameral.errors import NotFound, TooLarge
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.store import erasure_queries
from bicameral.tasks.store.import_queries import Changes
from bicameral.tasks.store.queries import Json, chunks
from bicameral.tasks.store.schema import rows
from bicameral.tasks.text import text_key
from bicameral.tasks.version import HeldOutAnswer

_SUSPECT_BELOW = 0.25
_UNJUDGED = {"label_probability": None, "checked": False}


def label_counts(db: sa.Connection, task: int | None = None) -> dict[int, dict[str, int]]:
    """By task. Each task's labels are in the order in which they first came."""
    query = sa.select(rows.c.task_id, rows.c.label, sa.func.count())
    query = query.group_by(rows.c.task_id, rows.c.label).order_by(sa.func.min(rows.c.id))
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for owner, label, count in db.execute(query.where(rows.c.task_id == task) if task else query):
        counts[owner][label] = count
    return counts


def texts_by_key(db: sa.Connection, task: int, keys: Iterable[bytes]) -> dict[bytes, str]:
    """For those of the keys that the task has."""
    own = sa.select(rows.c.text_key, rows.c.state).where(rows.c.task_id == task)
    return {
        row.text_key: row.state
        for some in chunks(list(keys))
        for row in db.execute(own.where(rows.c.text_key.in_(some)))
    }


def label_of(db: sa.Connection, task: int, key: bytes) -> str | None:
    own = rows.c.task_id == task, rows.c.text_key == key
    return db.execute(sa.select(rows.c.label).where(*own)).scalar_one_or_none()


def add_rows(
    db: sa.Connection, task: int, labels: Mapping[str, str], edits: Mapping[bytes, str] = {}
) -> tuple[dict[str, int], Changes]:
    """Stores each text with its label, and counts what became of the texts.

    `edits` has the key of each stored row that one of these texts replaces.
    """
    for key, text in edits.items():
        _edit_row(db, task, key, text)
    edited = set(edits.values())
    given = {text_key(text): (text, label) for text, label in labels.items()}
    own = sa.select(*rows.c["text_key", "id", "label", "from_feedback"]).where(
        rows.c.task_id == task
    )
    held = {
        row.text_key: row
        for keys in chunks(list(given))
        for row in db.execute(own.where(rows.c.text_key.in_(keys)))
    }
    added = [
        {"task_id": task, "text_key": key, "state": text, "label": label}
        for key, (text, label) in given.items()
        if key not in held
    ]
    changed = [
        {"row": row.id, "label": given[key][1], "from_feedback": False, **_UNJUDGED}
        for key, row in held.items()
        if row.label != given[key][1] or row.from_feedback
    ]
    total = (
        len(added)
        + db.execute(sa.select(sa.func.count()).where(rows.c.task_id == task)).scalar_one()
    )
    if total > MAX_ROWS:
        raise TooLarge(f"the task would have {total} rows, over the limit of {MAX_ROWS}", "rows")
    changes = {row.id: (row.label, given[key][1]) for key, row in held.items()}
    if added:
        last = db.scalar(sa.select(sa.func.max(rows.c.id))) or 0
        db.execute(rows.insert(), added)
        new = db.execute(sa.select(rows.c.id, rows.c.label).where(rows.c.id > last))
        changes |= {id: (None, label) for id, label in new}
    if changed:
        db.execute(rows.update().where(rows.c.id == sa.bindparam("row")), changed)
    relabelled = sum(
        row.label != given[key][1] and given[key][0] not in edited for key, row in held.items()
    )
    counts = {
        "added": len(added),
        "relabelled": relabelled,
        "edited": len(edited),
        "unchanged": len(held) - relabelled - len(edited),
        "rows": total,
    }
    return counts, changes


def _edit_row(db: sa.Connection, task: int, key: bytes, text: str) -> None:
    """The row keeps its id, unless another row has the new text already."""
    old = sa.and_(rows.c.task_id == task, rows.c.text_key == key)
    if texts_by_key(db, task, [text_key(text)]):
        db.execute(rows.delete().where(old))
    else:
        edit = {"text_key": text_key(text), "state": text, "predicted": None, **_UNJUDGED}
        db.execute(rows.update().where(old).values(**edit))
    erasure_queries.link(db, [(text, one) for one in erasure_queries.subjects_of(db, [key])[key]])


def page_of_rows(db: sa.Connection, task: int) -> list[Json]:
    query = sa.select(rows.c.id, rows.c.state, rows.c.label).order_by(rows.c.id)
    return [dict(row) for row in db.execute(query.where(rows.c.task_id == task)).mappings()]


def find(db: sa.Connection, task: int, row: int) -> Json:
    query = sa.select(rows).where(rows.c.task_id == task, rows.c.id == row)
    if (found := db.execute(query).mappings().first()) is None:
        raise NotFound(f"the task has no row {row}", "id")
    return dict(found)


def set_label(db: sa.Connection, task: int, row: int, label: str) -> None:
    change = rows.update().where(rows.c.task_id == task, rows.c.id == row)
    db.execute(change.values(label=label, from_feedback=False, checked=True))


def save_predictions(db: sa.Connection, task: int, found: Mapping[str, HeldOutAnswer]) -> None:
    """`found` is by text. A row that was relabelled during the fit has no probability."""
    own = rows.update().where(rows.c.task_id == task)
    db.execute(own.values(predicted=None, label_probability=None))
    probability = sa.case((rows.c.label == sa.bindparam("was"), sa.bindparam("p", type_=sa.Double)))
    change = own.where(rows.c.text_key == sa.bindparam("key"))
    values = [
        {"key": text_key(text), "was": one.label, "answer": one.predicted, "p": one.probability}
        for text, one in found.items()
    ]
    if values:
        db.execute(
            change.values(predicted=sa.bindparam("answer"), label_probability=probability), values
        )


def suspects(db: sa.Connection, task: int, limit: int) -> tuple[list[Json], int, int]:
    """The likeliest, how many there are, and how many rows have not been judged."""
    own, probability = (rows.c.task_id == task, ~rows.c.checked), rows.c.label_probability
    doubted = *own, rows.c.predicted != rows.c.label, probability < _SUSPECT_BELOW
    found = db.execute(
        sa.select(rows).where(*doubted).order_by(probability, rows.c.id).limit(limit)
    )
    first = list(map(dict, found.mappings()))
    total, unjudged = (
        db.execute(sa.select(sa.func.count()).where(*conditions)).scalar_one()
        for conditions in (doubted, (*own, probability.is_(None)))
    )
    return first, total, unjudged

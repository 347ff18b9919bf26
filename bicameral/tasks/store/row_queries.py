"""What is read and written about a task's labelled rows. Each runs in a transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from bicameral.errors import NotFound, TooLarge
from bicameral.schemas.settings import MAX_ROWS
from bicameral.tasks.store.queries import Json, chunks, drop_unused_features
from bicameral.tasks.store.schema import features, rows
from bicameral.tasks.text import text_key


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
) -> dict[str, int]:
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
        {"row": row.id, "label": given[key][1], "from_feedback": False}
        for key, row in held.items()
        if row.label != given[key][1] or row.from_feedback
    ]
    total = (
        len(added)
        + db.execute(sa.select(sa.func.count()).where(rows.c.task_id == task)).scalar_one()
    )
    if total > MAX_ROWS:
        raise TooLarge(f"the task would have {total} rows, over the limit of {MAX_ROWS}", "rows")
    if added:
        db.execute(rows.insert(), added)
    if changed:
        db.execute(rows.update().where(rows.c.id == sa.bindparam("row")), changed)
    relabelled = sum(
        row.label != given[key][1] and given[key][0] not in edited for key, row in held.items()
    )
    return {
        "added": len(added),
        "relabelled": relabelled,
        "edited": len(edited),
        "unchanged": len(held) - relabelled - len(edited),
        "rows": total,
    }


def _edit_row(db: sa.Connection, task: int, key: bytes, text: str) -> None:
    """The row keeps its id, unless another row has the new text already."""
    old = sa.and_(rows.c.task_id == task, rows.c.text_key == key)
    if texts_by_key(db, task, [text_key(text)]):
        db.execute(rows.delete().where(old))
    else:
        db.execute(rows.update().where(old).values(text_key=text_key(text), state=text))
    drop_unused_features(db, features.c.text_key == key)


def page_of_rows(db: sa.Connection, task: int, after: int = 0, limit: int = MAX_ROWS) -> list[Json]:
    query = sa.select(rows.c.id, rows.c.state, rows.c.label).order_by(rows.c.id).limit(limit)
    found = db.execute(query.where(rows.c.task_id == task, rows.c.id > after))
    return [dict(row) for row in found.mappings()]


def delete_row(db: sa.Connection, task: int, row: int) -> None:
    deletion = rows.delete().where(rows.c.task_id == task, rows.c.id == row)
    if (key := db.scalar(deletion.returning(rows.c.text_key))) is None:
        raise NotFound(f"the task has no row {row}", "id")
    drop_unused_features(db, features.c.text_key == key)

"""Pages of a task's rows, test rows or texts, with a search and filters."""

from collections.abc import Callable
from functools import cache

import sqlalchemy as sa

from bicameral.errors import BadRequest
from bicameral.schemas.data import PageQuery
from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.labels import fold_label
from bicameral.schemas.tasks import Page, StoredRow, StoredTestRow, StoredText
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import erasure_queries
from bicameral.tasks.store.import_queries import Target
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.store.schema import metadata
from bicameral.tasks.text import containing

Listed = StoredRow | StoredText
_SHAPES: dict[Target, type[Listed]] = {
    "rows": StoredRow,
    "test_rows": StoredTestRow,
    "texts": StoredText,
}
_SEARCHED_AT_ONCE = 2000
_LABEL_FIELDS = ("label", "predicted", "suggestion")


async def page(
    state: State, name: str, target: Target, asked: PageQuery, limit: int
) -> Page[Listed]:
    """With the `task_id` of an earlier page, Conflict if another task has the name now."""
    if state.folder(name):
        return Page(rows=[])
    task, table = await state.task(name, asked.task_id), metadata.tables[target]
    checks = _checks(task, table, asked)
    query = sa.select(table).where(table.c.task_id == task.id).order_by(table.c.id)
    at_once = _SEARCHED_AT_ONCE if checks else limit + 1

    def search(db: sa.Connection, after: int) -> tuple[list[Json], int | None]:
        some = db.execute(query.where(table.c.id > after).limit(at_once)).mappings().all()
        own = [dict(row) for row in some if all(ok(row[key] or "") for key, ok in checks.items())]
        return own, some[-1]["id"] if len(some) == at_once else None

    found: list[Json] = []
    after: int | None = asked.after
    while after is not None and len(found) <= limit:  # In turns, so that others get theirs.
        some, after = await state.run(search, after)
        found += some
    rows = await state.run(shown, task, target, found[:limit], state.stale_before(task))
    return Page(rows=rows, next=rows[-1].id if len(found) > limit else None, task_id=task.id)


def shown(
    db: sa.Connection, task: StoredTask, target: Target, rows: list[Json], stale_before: float = 0
) -> list[Listed]:
    subjects = erasure_queries.subjects_of(db, [row["text_key"] for row in rows])
    shape = _SHAPES[target]
    for row in rows:
        own = subjects[row["text_key"]]
        row["subject"] = own[0] if len(own) == 1 else own or None
        row["stale"] = row.get("held_at", 0) < stale_before
        for key in (key for key in _LABEL_FIELDS if row.get(key)):
            row[key] = shown_label(row[key], task.settings.is_multilabel)
    return [shape(**{key: row[key] for key in shape.model_fields if key in row}) for row in rows]


def _checks(
    task: StoredTask, table: sa.Table, asked: PageQuery
) -> dict[str, Callable[[str], bool]]:
    """By column."""
    labels, checks = Labels(task.settings), {"state": containing(asked.q)} if asked.q else {}

    def having(wanted: str) -> Callable[[str], bool]:
        wanted = fold_label(labels.find_option(wanted) or wanted)
        return cache(lambda own: bool(own) and wanted in map(fold_label, labels.parts(own)))

    for key, wanted in (("label", asked.label), ("predicted", asked.predicted)):
        if wanted and key not in table.c:
            raise BadRequest(f"does not apply to {table.name}", key)
        if wanted:
            checks[key] = having(wanted)
    return checks

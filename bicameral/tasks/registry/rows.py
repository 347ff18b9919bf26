"""The registry's side of a task's labelled rows."""

from collections.abc import Mapping
from dataclasses import replace

import sqlalchemy as sa

from bicameral.schemas.label_sets import shown_label
from bicameral.schemas.tasks import RowsAdded, StoredRow
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.export import is_unedited
from bicameral.tasks.rows.labels import Labels, labelled_texts
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.store import row_queries
from bicameral.tasks.store.queries import StoredTask


async def add(state: State, name: str, upload: Upload) -> RowsAdded:
    """All or nothing, unless bad rows are to be skipped. A text gets its commonest label."""
    async with state.lock:
        task = await state.task(name)
        upload.check_kind(task.settings)

        def store(db: sa.Connection) -> RowsAdded:
            labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
            keys = [row.exported_key for row in upload.rows if row.exported_key]
            exported = row_queries.texts_by_key(db, task.id, keys)
            rows = [_restored(row, exported) for row in upload.rows]
            by_text, report = labelled_texts(replace(upload, rows=rows), labels)
            counts = row_queries.add_rows(db, task.id, by_text, _edits(rows, exported, by_text))
            return RowsAdded.model_validate(counts | report)

        return await state.run(store)


async def page(state: State, task: StoredTask, after: int, limit: int) -> list[StoredRow]:
    return [
        StoredRow(**row | {"label": shown_label(row["label"], task.settings.is_multilabel)})
        for row in await state.run(row_queries.page_of_rows, task.id, after, limit)
    ]


def _restored(row: NewRow, exported: Mapping[bytes, str]) -> NewRow:
    """With its stored text, if only a spreadsheet has changed it."""
    stored = exported.get(row.exported_key or b"")
    return row._replace(state=stored) if stored and is_unedited(row.state, stored) else row


def _edits(
    rows: list[NewRow], exported: Mapping[bytes, str], kept: Mapping[str, str]
) -> dict[bytes, str]:
    """The corrected text of each stored row. A row whose old text came too was only copied."""
    sent = {row.state for row in rows}
    edits: dict[bytes, str] = {}
    for row in rows:
        key = row.exported_key or b""
        if key in exported and exported[key] not in sent and row.state in kept:
            edits.setdefault(key, row.state)
    return edits

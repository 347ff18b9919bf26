"""The registry's side of a task's labelled rows."""

import sqlalchemy as sa

from bicameral.registry.state import State
from bicameral.tasks.labels import Labels
from bicameral.tasks.store import row_queries
from bicameral.tasks.store.queries import Json
from bicameral.tasks.upload import Upload


async def add(state: State, name: str, upload: Upload) -> Json:
    """All or nothing. Where a text comes twice, its last label counts."""
    async with state.lock:
        task = await state.task(name)

        def store(db: sa.Connection) -> Json:
            labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
            return row_queries.add_rows(db, task.id, labels.by_text(upload.rows)) | upload.report

        return await state.run(store)

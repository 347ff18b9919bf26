"""The registry's calls about a task's data: its rows, its test set and its pool."""

from typing import Any

import sqlalchemy as sa

from bicameral.schemas import data as replies
from bicameral.schemas.tasks import Page, RowsAdded, StoredRow, TextsAdded
from bicameral.tasks.classifiers.protocol import Vector
from bicameral.tasks.registry import (
    certify,
    erasure,
    inspection,
    listing,
    pool,
    rename,
    rows,
    test_set,
)
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.removal import remove
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import (
    import_queries,
    promise_queries,
    queries,
    row_queries,
    text_queries,
)
from bicameral.tasks.store.import_queries import Target


class DataRegistry:
    _state: State
    _jobs: Jobs

    async def add_rows(self, name: str, upload: Upload, new_labels: bool = True) -> RowsAdded:
        return await rows.add(self._state, self._jobs, name, upload, new_labels)

    async def add_test_rows(self, name: str, upload: Upload) -> RowsAdded:
        added = await test_set.add(self._state, name, upload)
        await certify.check_live(self._state, name)
        return added

    async def add_texts(self, name: str, upload: Upload, is_sample: bool) -> TextsAdded:
        return await pool.add(self._state, name, upload, is_sample)

    async def page(
        self, name: str, target: Target, asked: replies.PageQuery, limit: int
    ) -> Page[Any]:
        return await listing.page(self._state, name, target, asked, limit)

    async def relabel_row(self, name: str, row: int, label: object) -> StoredRow:
        return await rows.relabel(self._state, name, row, label)

    async def delete_row(self, name: str, row: int) -> None:
        await erasure.erase_row(self._state, self._jobs, name, row)

    async def delete_from(self, name: str, target: Target, id: int | None) -> int:
        """One test row or text, or with None all of them. Certificates stay as they are."""
        delete = text_queries.delete if target == "texts" else promise_queries.delete_test_rows
        async with self._state.changing():
            task = await self._state.task(name)

            def deletion(db: sa.Connection) -> tuple[int, list[str]]:
                return len(texts := delete(db, task.id, id)), texts

            learners = [task] if target == "texts" else []
            return (await remove(self._state, self._jobs, learners, deletion)).result

    async def list_imports(self, name: str) -> list[replies.Import]:
        return await self._state.run(import_queries.listed, (await self._state.task(name)).id)

    async def undo_import(self, name: str, number: int) -> replies.Undone:
        async with self._state.changing():
            task = await self._state.task(name)

            def deletion(db: sa.Connection) -> tuple[replies.Undone, list[str]]:
                undone, texts = import_queries.undo(db, task.id, number)
                if undone.target == "texts":
                    text_queries.delete_audits(db, task.id, texts)
                # With no rows left, its columns may have been the fault.
                if not row_queries.label_counts(db, task.id):
                    queries.put_task(db, name, task.settings.model_copy(update={"columns": None}))
                return undone, texts

            return (await remove(self._state, self._jobs, [task], deletion)).result

    async def rename_label(self, name: str, asked: replies.RenameRequest) -> replies.Renamed:
        return await rename.rename(self._state, name, asked)

    async def erase(self, asked: replies.EraseRequest) -> replies.Erased:
        return await erasure.erase(self._state, self._jobs, asked)

    async def suspects(self, name: str, limit: int) -> replies.Suspects:
        return await inspection.suspects(self._state, name, limit)

    async def clusters(self, name: str, limit: int) -> replies.Clusters:
        return await inspection.clusters(self._state, name, limit)

    async def neighbours(self, name: str, encoder: str, vector: Vector) -> list[replies.Neighbour]:
        return await inspection.neighbours(self._state, name, encoder, vector)

"""The registry's side of a task's test set."""

import asyncio

import sqlalchemy as sa

from bicameral.errors import BadRequest, Conflict, listed
from bicameral.schemas.tasks import RowsAdded
from bicameral.tasks.certify.evidence import HeldRow
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import log_queries, promise_queries, row_queries
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.text import plain_text, text_key
from bicameral.tasks.version import TaskVersion


class VersionRows:
    """How a version sees labelled rows: how it spells labels, and which texts it has learnt."""

    def __init__(
        self, db: sa.Connection, task: StoredTask, number: int, version: TaskVersion | None
    ) -> None:
        self.renames = task.renames_since(number)
        stored = row_queries.label_counts(db, task.id)[task.id]
        self._labels = [Labels(task.settings, stored)]
        self._version, self._fitted = version, set[str]()
        self.now = log_queries.latest_time(db, task)
        if version is None:
            return
        own: Json = {"kind": version.task.kind, "options": version.task.options, "descriptions": {}}
        self._labels.insert(0, Labels(task.settings.model_copy(update=own)))
        # An older format records only exact texts, or none. The stored rows make up for that.
        keys = version.fitted_keys
        texts = (row["state"] for row in row_queries.page_of_rows(db, task.id))
        self._fitted = {plain_text(t) for t in texts if keys is None or text_key(t) in keys}

    def spelled(self, label: str) -> str:
        """As far as it is known. One unknown label must not hide the others of a set."""
        own = self._labels[0]
        return own.joined([self._find(part) or part for part in own.parts(label)])

    def lacking(self, label: str) -> list[str]:
        return [part for part in self._labels[0].parts(label) if not self._find(part)]

    def _find(self, label: str) -> str | None:
        """A label may be the version's, or one that the task has gained or renamed since."""
        own, current = (self._labels[index].find_option(label) for index in (0, -1))
        if own and (renamed := self.renames.one_today(own)) != own:
            return current or renamed
        return own or current

    def had_in_pool(self, text: str) -> bool:
        return self._version is not None and self._version.had_in_pool(text)

    def has_seen(self, text: str) -> bool:
        """With a label or without."""
        return self.was_fitted_to(text) or self.had_in_pool(text)

    def may_have_lost(self, text: str) -> bool:
        return self._version is not None and self._version.had_erased(text)

    def was_fitted_to(self, text: str) -> bool:
        if self._version is None:
            return False
        return plain_text(text) in self._fitted or self._version.was_fitted_to(text)

    def held(self, upload: Upload) -> list[HeldRow]:
        """An upload's rows for the test set. A file that can only be a mistake is refused."""
        spelled = {label: self.spelled(label) for label in {row.label for row in upload.rows}}
        given = {part for label in spelled for part in self._labels[0].parts(label)}
        if self._version and given and not any(map(self._find, given)):
            found, options = listed(sorted(given)), listed(self._version.task.options)
            raise BadRequest(f"no row has one of the labels {options}; they have {found}", "rows")
        rows = [
            HeldRow(
                id=None,
                state=row.state,
                label=spelled[row.label],
                held_at=self.now,
                trained=self.was_fitted_to(row.state),
            )
            for row in upload.rows
        ]
        if all(row.trained for row in rows):
            problem = f"there are no rows to certify on: the version was fitted to all {len(rows)}"
            raise Conflict(problem, "rows")
        return rows


async def add(state: State, name: str, upload: Upload) -> RowsAdded:
    """Only stores the rows. They are compared with the newest version's training rows."""
    task = await state.task(name)
    upload.check_kind(task.settings)
    ready = state.publisher.catalog.find(name).versions
    version = await state.ready_version(name, max(ready)) if ready else None
    seen = await state.run(VersionRows, task, max(ready, default=0), version)
    rows = await asyncio.to_thread(seen.held, upload)
    async with state.lock:
        await state.task(name, task.id)
        counts = await state.run(promise_queries.add_test_rows, task.id, rows, upload)
    return RowsAdded.model_validate(counts | upload.report)

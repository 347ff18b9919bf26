"""The registry's side of a task's labelled rows."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from bicameral.data.bad_rows import Fault
from bicameral.data.conflicts import Vote, tally
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.export import is_unedited
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.store import row_queries
from bicameral.tasks.store.queries import Json


async def add(state: State, name: str, upload: Upload) -> Json:
    """All or nothing, unless bad rows are to be skipped. A text gets its commonest label."""
    async with state.lock:
        task = await state.task(name)

        def store(db: sa.Connection) -> Json:
            labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
            keys = [row.exported_key for row in upload.rows if row.exported_key]
            exported = row_queries.texts_by_key(db, task.id, keys)
            rows = [_restored(row, exported) for row in upload.rows]
            votes, refused = _votes(rows, labels)
            result = tally(votes)
            report = upload.checked([*refused, *result.ties]).report
            edits = _edits(rows, exported, result.labels)
            return row_queries.add_rows(db, task.id, result.labels, edits) | result.report | report

        return await state.run(store)


def _restored(row: NewRow, exported: Mapping[bytes, str]) -> NewRow:
    """With its stored text, if only a spreadsheet has changed it."""
    stored = exported.get(row.exported_key or b"")
    return row._replace(state=stored) if stored and is_unedited(row.state, stored) else row


def _votes(rows: Iterable[NewRow], labels: Labels) -> tuple[list[Vote], list[Fault]]:
    votes, refused = [], []
    for row in rows:
        try:
            votes.append(Vote(row.state, labels.spell(row.label), row.origin, row.number))
        except ValueError as error:
            refused.append(Fault(row.number, row.origin, str(error)))
    return votes, refused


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

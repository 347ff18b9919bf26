"""The registry's side of a task's labelled rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from bicameral.data.label_values import one_label
from bicameral.data.several_labels import label_set
from bicameral.errors import BadRequest, Conflict, counted, listed
from bicameral.schemas.tasks import RowsAdded, StoredRow
from bicameral.tasks.registry import listing
from bicameral.tasks.registry.jobs import Jobs
from bicameral.tasks.registry.removal import remove
from bicameral.tasks.registry.state import State
from bicameral.tasks.rows.export import is_unedited
from bicameral.tasks.rows.labels import Labels, labelled_texts
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.store import erasure_queries, import_queries, queries, row_queries
from bicameral.tasks.store.queries import StoredTask


async def add(state: State, jobs: Jobs, name: str, upload: Upload, new_labels: bool) -> RowsAdded:
    """All or nothing, unless bad rows are to be skipped. A text gets its commonest label."""
    async with state.lock:
        task = await state.task(name)
        upload.check_kind(task.settings)
        store = partial(_store, task=task, upload=upload, new_labels=new_labels)
        if may_edit := any(row.exported_key for row in upload.rows):
            added = (await remove(state, jobs, [task], store)).result
        else:
            added, _ = await state.run(store)
        if is_published := may_edit or upload.columns not in (None, task.settings.columns):
            await state.reload()
    if is_published:
        await state.publisher.confirm()
    return added


def _store(
    db: sa.Connection, task: StoredTask, upload: Upload, new_labels: bool
) -> tuple[RowsAdded, list[str]]:
    """Gives the texts that corrected ones have replaced, too."""
    stored = row_queries.label_counts(db, task.id)[task.id]
    labels = Labels(task.settings, stored)
    known = set(labels.options)
    keys = [row.exported_key for row in upload.rows if row.exported_key]
    exported = row_queries.texts_by_key(db, task.id, keys)
    rows = [_restored(row, exported) for row in upload.rows]
    by_text, report = labelled_texts(replace(upload, rows=rows), labels)
    if (new := [one for one in labels.options if one not in known]) and not new_labels:
        problem = f"the rows have {counted(len(new), 'label')} that the task lacks: {listed(new)}"
        raise Conflict(problem, "new_labels")
    edits = _edits(rows, exported, by_text)
    counts, changes = row_queries.add_rows(db, task.id, by_text, edits)
    as_stored = {sent.state: row.state for sent, row in zip(upload.rows, rows, strict=True)}
    subjects = ((as_stored[text], subject) for text, subject in upload.subjects)
    erasure_queries.link(db, (pair for pair in subjects if pair[0] in by_text))
    if upload.columns and not (stored or task.settings.columns):
        queries.put_task(
            db, task.name, task.settings.model_copy(update={"columns": upload.columns})
        )
    number = import_queries.record(db, task.id, "rows", upload.file_name, changes)
    reply = RowsAdded.model_validate(counts | report | {"import": number, "new_labels": new})
    return reply, [exported[key] for key in edits]


async def relabel(state: State, name: str, row: int, given: object) -> StoredRow:
    def change(db: sa.Connection, task: StoredTask) -> StoredRow:
        labels = Labels(task.settings, row_queries.label_counts(db, task.id)[task.id])
        try:
            label = label_set(given) if task.settings.is_multilabel else one_label(given)
            row_queries.set_label(db, task.id, row, labels.spell(label))
        except ValueError as error:
            raise BadRequest(str(error), "label") from None
        (found,) = listing.shown(db, task, "rows", [row_queries.find(db, task.id, row)])
        assert isinstance(found, StoredRow)
        return found

    async with state.lock:
        return await state.run(change, await state.task(name))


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

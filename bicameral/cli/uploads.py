"""Checks a file of rows before it is sent, so that its faults show before a task is changed."""

from collections.abc import Sequence
from pathlib import Path

from bicameral.cli.output import report_truncated
from bicameral.client import Client
from bicameral.client.asynchronous import FileFields
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest, Conflict, NotFound
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label
from bicameral.tasks.rows.files import rows_in
from bicameral.tasks.rows.upload import NewRow


def checked_rows(file: Path | None, columns: Columns) -> list[NewRow]:
    """The rows that the server will read from the file."""
    if file is None:
        if columns != Columns():
            raise BadRequest("the flags that say how to read a file need a file")
        return []
    upload = rows_in(file, columns)
    columns.refuse_unless_skipped(file, upload.faults, len(upload.rows))
    report_truncated(sum(row.truncated for row in upload.rows), len(upload.rows))
    return upload.rows


def checked_upload(file: Path | None, columns: Columns) -> FileFields:
    """Checks the file, and gives the fields with which the server reads it in the same way."""
    checked_rows(file, columns)
    return file_fields(columns) if file else {}


def file_fields(columns: Columns) -> FileFields:
    return FileFields(
        state_column=list(columns.state),
        label_column=columns.label,
        header=columns.header,
        rows_key=columns.rows_key,
        truncate_state=columns.truncate,
        sheet=columns.sheet,
        encoding=columns.encoding,
        skip_bad_rows=columns.skip_bad_rows,
    )


def refuse_unrelated(
    client: Client, name: str, rows: Sequence[NewRow], question: str | None
) -> None:
    """Refuses rows that do not look like those that the task of this name was made from.

    Over half of the smaller set must be in the other, with the same labels. Under a new question
    no label may differ, because two questions about the same texts can agree on most of them.
    """
    try:
        task = client.task(name)
    except NotFound:
        return
    if not (task.rows or task.versions):
        return
    stored = {row.state: _meaning(row.label) for row in client.rows(name)}
    texts = {row.state for row in rows}
    agreeing = {row.state for row in rows if stored.get(row.state) == _meaning(row.label)}
    relabelled = (texts & stored.keys()) - agreeing
    asks_another = question not in (None, task.question) and relabelled
    if asks_another or 2 * len(agreeing) <= min(len(stored), len(texts)):
        raise Conflict(
            f"the server has a task {name} ({task.question!r}), and only {len(agreeing)} of its "
            f"{len(stored)} rows are in this file. Give --task with another name for a new task, "
            f"or --task {name} to add these rows to that one"
        )


def _meaning(label: str) -> str | int:
    """A yes-or-no task stores `yes` as `true`."""
    folded = fold_label(label)
    return BOOLEAN_LABELS.get(folded, folded)

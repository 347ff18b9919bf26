"""Checks a file of rows before it is sent, so that its faults show before a task is changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bicameral.cli.output import report_truncated
from bicameral.client import Client
from bicameral.client.requests import FileFields
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest, BicameralError, Conflict, NotFound
from bicameral.schemas.label_sets import join_labels
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label
from bicameral.schemas.settings import FileColumns
from bicameral.schemas.tasks import ShownLabel
from bicameral.tasks.rows.files import rows_in
from bicameral.tasks.rows.upload import NewRow


def for_task(columns: Columns, client: Client, name: str, kind: str | None = None) -> Columns:
    """As the server will read them. If it cannot say, a file's own faults still show first."""
    try:
        task = client.task(name)
    except BicameralError:
        return columns.for_kind(kind == "multilabel")
    remembered = FileColumns(**task.columns) if task.columns else None
    return replace(columns.for_kind((kind or task.kind) == "multilabel"), remembered=remembered)


def checked_rows(file: Path | None, columns: Columns, *, labelled: bool = True) -> list[NewRow]:
    """The rows that the server will read from the file."""
    if file is None:
        if replace(columns, is_multilabel=False, remembered=None) != Columns():
            raise BadRequest("the flags that say how to read a file need a file")
        return []
    upload = rows_in(
        file, replace(columns, is_multilabel=labelled and columns.is_multilabel), labelled=labelled
    )
    columns.refuse_unless_skipped(file, upload.faults, len(upload.rows))
    report_truncated(sum(row.truncated for row in upload.rows), len(upload.rows))
    return upload.rows


def file_fields(columns: Columns) -> FileFields:
    return FileFields(
        state_column=list(columns.state),
        label_column=list(columns.marks) or columns.label,
        label_separator=columns.label_separator,
        subject_column=columns.subject,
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


def _meaning(label: ShownLabel) -> str | int:
    """A yes-or-no task stores `yes` as `true`."""
    folded = fold_label(label if isinstance(label, str) else join_labels(label))
    return BOOLEAN_LABELS.get(folded, folded)

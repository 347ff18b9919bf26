"""Checks a file of rows before it is sent, so that its faults show before a task is changed."""

from pathlib import Path

from bicameral.cli.output import report_truncated
from bicameral.client.asynchronous import FileFields
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest
from bicameral.tasks.files import rows_in


def checked_upload(file: Path | None, columns: Columns) -> FileFields:
    """The fields with which the server reads the file in the same way."""
    if file is None:
        if columns != Columns():
            raise BadRequest("the flags that say how to read a file need a file")
        return {}
    rows = rows_in(file, columns)
    report_truncated(sum(row.truncated for row in rows), len(rows))
    return FileFields(
        state_column=list(columns.state),
        label_column=columns.label,
        header=columns.header,
        rows_key=columns.rows_key,
        truncate_state=columns.truncate,
    )

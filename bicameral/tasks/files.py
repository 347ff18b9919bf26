"""A user's file of labelled texts, as rows for a task."""

from pathlib import Path

from bicameral.data.questions import Columns
from bicameral.errors import BadFile, BadRequest
from bicameral.tasks.embeddings import task_text
from bicameral.tasks.settings import MAX_ROWS, NewRow


def rows_in(path: Path, columns: Columns) -> list[NewRow]:
    columns = columns.found_in(path, labelled=True)
    rows: list[NewRow] = []
    for row in columns.rows(path):
        if len(rows) == MAX_ROWS:
            raise BadFile(f"{path} is over the limit of {MAX_ROWS} rows")
        try:
            text = task_text([columns.state_of(row)], "the text")
        except BadRequest as error:
            raise row.fault(f"the text {error.message}") from None
        rows.append(NewRow(text, row.text(columns.label or ""), f"row {row.number}"))
    return rows

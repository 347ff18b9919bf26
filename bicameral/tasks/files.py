"""A user's file of labelled texts, as rows for a task."""

import math
from pathlib import Path

from bicameral.data.columns import Columns
from bicameral.errors import BadFile, BadRequest
from bicameral.tasks.embeddings import task_text
from bicameral.tasks.settings import MAX_ROWS
from bicameral.tasks.upload import NewRow


def rows_in(path: Path, columns: Columns, max_characters: float = math.inf) -> list[NewRow]:
    """A small Parquet file or workbook can repeat one long text in every row, hence the limit."""
    columns = columns.found_in(path, labelled=True)
    rows: list[NewRow] = []
    characters = 0
    for row in columns.rows(path):
        if len(rows) == MAX_ROWS:
            raise BadFile(f"{path} is over the limit of {MAX_ROWS} rows")
        try:
            text = task_text([columns.state_of(row)], "the text")
        except BadRequest as error:
            raise row.fault(f"the text {error.message}") from None
        label = row.text(columns.label or "")
        if (characters := characters + len(text) + len(label)) > max_characters:
            raise BadFile(f"{path} is over the limit of {max_characters} characters")
        rows.append(NewRow(text, label, f"row {row.number}", columns.is_truncated(row)))
    return rows

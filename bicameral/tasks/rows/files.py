"""A user's file of labelled texts, as rows for a task."""

import math
from dataclasses import replace
from pathlib import Path

from bicameral.data.columns import Columns
from bicameral.data.rows import Row
from bicameral.data.subjects import subjects_in
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.settings import MAX_ROWS, MAX_TEXTS
from bicameral.tasks.rows.export import exported_key, unmarked
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.text import task_text, text_key


def rows_in(
    path: Path, columns: Columns, max_characters: float = math.inf, *, labelled: bool = True
) -> Upload:
    """All its rows in order, with the bad ones set apart in `faults`.

    A small Parquet file or workbook can repeat one long text in every row, hence the limit.
    """
    encoding = columns.table(path).encoding
    columns = replace(columns, encoding=encoding).found_in(path, labelled=labelled)
    characters, limit = 0, MAX_ROWS if labelled else MAX_TEXTS
    subjects: list[tuple[str, str]] = []

    def read(row: Row) -> NewRow:
        nonlocal characters
        characters += sum(len(str(row.get(name) or "")) for name in columns.named)
        if characters > max_characters:
            raise BadFile(f"{path} is over the limit of {max_characters} characters")
        new = _new_row(row, columns, labelled)
        try:
            own = subjects_in(row.get(columns.subject)) if columns.subject else ()
        except ValueError as error:
            raise row.fault(str(error)) from None
        subjects.extend((new.state, subject) for subject in own)
        return new

    rows, faults = columns.read_each(path, read, limit + 1)
    if len(rows) + len(faults) > limit:
        raise BadFile(f"{path} is over the limit of {limit} rows")
    upload = Upload(rows, {"encoding": encoding}, faults, columns.skip_bad_rows, str(path))
    upload = replace(upload, columns=columns.to_remember, subjects=subjects)
    return upload.as_label_sets() if columns.is_multilabel else upload


def _new_row(row: Row, columns: Columns, labelled: bool) -> NewRow:
    try:
        text = task_text([columns.state_of(row)], "the text")
    except BadRequest as error:
        raise row.fault(f"the text {error.message}") from None
    label = columns.label_of(row) if labelled else ""
    key = exported_key(row) if list(columns.state) == ["state"] else None
    if key is not None:
        text = text if text_key(text) == key else unmarked(text)
        label = unmarked(label)
    origin, has_list = f"row {row.number}", columns.is_multilabel and columns.has_list(row)
    return NewRow(text, label, origin, columns.is_truncated(row), row.number, key, has_list)

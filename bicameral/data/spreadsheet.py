"""Writes lines of CSV or TSV that a spreadsheet opens as the text that they hold."""

import csv
import json
import re
from collections.abc import Iterable
from io import StringIO

BYTE_ORDER_MARK = "\ufeff".encode()
"""Without it, Excel reads UTF-8 as another encoding."""
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


def as_cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs and not _NUMBER.fullmatch(text) else text


def csv_line(values: Iterable[object], delimiter: str = ",") -> bytes:
    line = StringIO()
    # All text is quoted, so that a spreadsheet which expects semicolons cannot split it.
    cells = [value if isinstance(value, float) else as_cell(value) for value in values]
    csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue().encode()

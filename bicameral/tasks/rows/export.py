"""A task's rows as CSV for a spreadsheet, in a form that can be corrected and uploaded again."""

import re

from bicameral.data.rows import Row
from bicameral.data.spreadsheet import as_cell, csv_line
from bicameral.schemas.label_sets import join_labels
from bicameral.tasks.text import KEY_BYTES, text_key

HEADER = ("id", "state", "label", "row_key")
TEXT_HEADER = ("id", "state", "row_key")
_KEY = re.compile(rf"key-([0-9a-f]{{{2 * KEY_BYTES}}})")
"""The letters keep a spreadsheet from taking it for a number."""
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    "|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)([\W\d]|{_MONTHS}|[ap]m|e){{1,40}}", re.IGNORECASE)
_SMALL_INTEGER = re.compile(r"0|-?[1-9]\d{0,9}")
_CELL_LIMIT = 32_000
"""Excel cuts a cell a little above this many characters."""


def exported_line(row_id: int, state: str, label: str | list[str] | None) -> bytes:
    """With no label, it goes under TEXT_HEADER."""
    cells = (
        [] if label is None else [_marked(label) if isinstance(label, str) else join_labels(label)]
    )
    return csv_line([row_id, _marked(state), *cells, f"key-{text_key(state).hex()}"])


def exported_key(row: Row) -> bytes | None:
    """The key of the text that this row had when it was exported. None for any other row."""
    found = _KEY.fullmatch(str(row.get("row_key")))
    return bytes.fromhex(found[1]) if found else None


def unmarked(cell: str) -> str:
    """Without the apostrophe that an export put before it."""
    return cell[1:] if cell.startswith("'") and _marked(cell[1:]) == cell else cell


def is_unedited(cell: str, stored: str) -> bool:
    """Whether a cell differs from the stored text only by what a spreadsheet does on saving."""
    stored = re.sub(r"\r\n?", "\n", stored).replace("\0", "")
    cell = cell.replace("\0", "")
    if cell in (stored, unmarked(stored)):
        return True
    if stored.lower() in ("true", "false"):
        return cell.lower() == stored.lower()
    if as_cell(stored) != stored and cell in ("#NAME?", "#VALUE!", "#REF!", "#ERROR!"):
        return True
    if len(cell) >= _CELL_LIMIT and stored.startswith(cell):
        return True
    # Saved in an encoding that lacks a character, it has a question mark in its place.
    lost = cell.count("?") > stored.count("?") and _wide(cell) < _wide(stored)
    return lost and _plain(cell) == _plain(stored)


def _marked(text: str) -> str:
    """With an apostrophe if a spreadsheet would run it, or rewrite it as it does 007 and 1/2."""
    rewritten = _NUMBER_OR_DATE.fullmatch(text) and not _SMALL_INTEGER.fullmatch(text)
    return f"'{text}" if rewritten else as_cell(text)


def _wide(text: str) -> int:
    return sum(not character.isascii() for character in text)


def _plain(text: str) -> bytes:
    return text.encode("ascii", "ignore").replace(b"?", b"")

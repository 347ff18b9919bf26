"""A look at a user's file before its columns are chosen."""

import json
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from bicameral.data.columns import LABEL_COLUMNS, STATE_COLUMNS, Columns
from bicameral.data.labelling_tools import tool_columns
from bicameral.data.rows import Row, fold
from bicameral.data.tables import Table
from bicameral.errors import BadFile
from bicameral.schemas.settings import MAX_ROWS

_MAX_COLUMNS = 1000
_READ_ROWS = 200
_SHOWN_ROWS = 5
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    rows: list[list[str]]
    state_column: str
    """A guess, as the next one is."""
    label_column: str | None
    encoding: str | None
    """None for a workbook or Parquet."""


@dataclass(frozen=True)
class WholeFile:
    columns: list[str]
    rows: list[list[str]]
    states: list[str]
    """Empty for a row that has no text."""


def whole_file(path: Path, columns: Columns, max_characters: int) -> WholeFile:
    columns, headings = columns.found_in(path, labelled=False), dict[str, str]()
    rows, states, characters = list[dict[str, Any]](), [], 0
    for row in columns.rows(path):
        characters += sum(len(str(cell)) for cell in row.cells.values())
        if len(rows) == MAX_ROWS or characters > max_characters:
            limits = f"{MAX_ROWS} rows and {max_characters} characters"
            raise BadFile(f"{path} is over the limit of {limits}; split it")
        headings |= {key: row.headings.get(key, key) for key in row.cells}
        rows.append(row.cells)
        has_text = any(row.get(name) is not None for name in columns.state)
        states.append(columns.state_of(row) if has_text else "")
    if len(headings) > _MAX_COLUMNS:
        raise BadFile(f"{path} is over the limit of {_MAX_COLUMNS} columns")
    # As text, since a browser would round long numbers.
    cells = [[_as_text(row.get(key)) for key in headings] for row in rows]
    return WholeFile(list(headings.values()), cells, states)


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def preview_at(path: Path, **reading: Any) -> Preview:
    return preview(Table(path, **reading))


def preview(table: Table) -> Preview:
    if not (names := table.columns(STATE_COLUMNS)):
        raise BadFile(f"{table.path} has no rows")
    if len(names) > _MAX_COLUMNS:
        raise BadFile(f"{table.path} is over the limit of {_MAX_COLUMNS} columns")
    with closing(table.unchecked_rows(names)) as rows:
        first = list(islice(rows, _READ_ROWS))
    # Malformed rows are left for the upload to list, or to skip.
    good = [row for row in first if not row.problem] or [first[0].checked()]
    read = [[_shown(row, name) for name in names] for row in good]
    values = dict(zip(names, zip(*read, strict=True), strict=True))
    by_words = sorted(names, key=lambda name: -sum(len(one.split()) for one in values[name]))
    state = next((name for name in names if fold(name) in STATE_COLUMNS), by_words[0])
    others = [name for name in names if name != state]
    usual = [name for name in others if fold(name) in LABEL_COLUMNS]
    varied = [name for name in others if len(set(values[name]) - {""}) > 1]
    label = min(usual or varied, key=lambda name: len(set(values[name])), default=None)
    if not usual and (known := tool_columns(good)) and set(known) <= set(names):
        state, label = known
    return Preview(names, read[:_SHOWN_ROWS], state, label, table.encoding)


def _shown(row: Row, column: str) -> str:
    return "" if row.get(column) is None else row.text(column)[:_SHOWN_CHARACTERS]

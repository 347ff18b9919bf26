"""A look at a user's file before its columns are chosen."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from bicameral.data.columns import LABEL_COLUMNS, STATE_COLUMNS
from bicameral.data.labelling_tools import tool_columns
from bicameral.data.rows import Row, fold
from bicameral.data.tables import Table
from bicameral.errors import BadFile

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

"""Rows of an xlsx workbook."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from bicameral.data.headers import (
    Line,
    find_header,
    is_blank,
    likely_header,
    under_header,
    without_header,
)
from bicameral.data.rows import MissingColumns, Row
from bicameral.data.sources import Source
from bicameral.errors import BadFile


def workbook_rows(
    source: Source, columns: Sequence[str], header: bool, title: str | None
) -> Iterator[Row]:
    """From the sheet with this title, or else from the only one that has the columns."""
    from openpyxl import load_workbook

    path = source.path
    try:
        with source.binary() as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            if title is not None:
                sheets = [_titled(sheets, title, path)]
            fitting = [
                sheet
                for sheet in sheets
                if (find_header(_lines(sheet), columns) if header else _width(sheet))
            ]
            if not fitting:
                longest = sorted(sheets, key=lambda sheet: sum(1 for _ in _lines(sheet)))[-1:]
                raise MissingColumns(path, likely_header(map(_lines, longest)), header)
            if len(fitting) > 1:
                titles = " and ".join(repr(sheet.title) for sheet in fitting)
                raise BadFile(f"{path}: the sheets {titles} have such rows; choose with --sheet")
            if header:
                yield from under_header(path, columns, _lines(fitting[0]), delimited=False)
            else:
                yield from without_header(path, _lines(fitting[0]), _width(fitting[0]))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise BadFile(f"{path} is not an xlsx workbook: {error}") from None


def _titled(sheets: Sequence[Any], title: str, path: Path) -> Any:
    for sheet in sheets:
        if sheet.title.strip().casefold() == title.strip().casefold():
            return sheet
    titles = ", ".join(repr(sheet.title) for sheet in sheets[:30])
    raise BadFile(
        f"{path} has no sheet {title[:100]!r}; its sheets are {titles}; choose with --sheet"
    )


def _width(sheet: Any) -> int:
    rows = (cells for _, cells in _lines(sheet))
    filled = (index for row in rows for index, cell in enumerate(row, 1) if not is_blank(cell))
    return max(filled, default=0)


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some writers state a size that leaves rows out.
    return enumerate(([_plain(value) for value in row] for row in sheet.values), 1)


def _plain(value: object) -> object:
    if isinstance(value, str):
        return value.replace("_x000D_", "\r").replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float | None) else str(value)

"""Rows of an xlsx workbook."""

from collections.abc import Iterator, Sequence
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


def workbook_rows(source: Source, columns: Sequence[str], header: bool) -> Iterator[Row]:
    from openpyxl import load_workbook

    path = source.path
    try:
        with source.binary() as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            fitting = [
                sheet
                for sheet in sheets
                if (find_header(_lines(sheet), columns) if header else _width(sheet))
            ]
            if not fitting:
                longest = sorted(sheets, key=lambda sheet: sum(1 for _ in _lines(sheet)))[-1:]
                raise MissingColumns(path, likely_header(map(_lines, longest)), header)
            if len(fitting) > 1:
                titles = " and ".join(sheet.title for sheet in fitting)
                raise BadFile(f"{path}: the sheets {titles} both have these columns; keep one")
            if header:
                yield from under_header(path, columns, _lines(fitting[0]))
            else:
                yield from without_header(path, _lines(fitting[0]), _width(fitting[0]))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise BadFile(f"{path} is not an xlsx workbook: {error}") from None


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

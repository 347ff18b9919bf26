"""Finds the header of a sheet or of delimited text, and names the cells under it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from bicameral.data.rows import RepeatedColumn, Row, fold

MAX_HEADER_ROW = 30
"""How many rows of titles and notes may stand above the header."""

TOO_MANY_CELLS = "it has more cells than the table has columns; quote its text"

_NOTE = re.compile(r":$|^\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")

Line = tuple[int, list[Any]]
"""A row's number and its cells."""


def is_blank(cell: object) -> bool:
    return cell is None or not str(cell).strip()


def find_header(lines: Iterable[Line], columns: Sequence[str]) -> Line | None:
    """Reads up to the header. A single column name also found in a data row does not count."""
    filled_above, wanted = 0, set(map(fold, columns))
    for number, cells in islice(lines, MAX_HEADER_ROW):
        filled = _filled(cells)
        named = filled and wanted <= set(map(fold, [*cells, *_keys(cells)]))
        if named and (len(columns) > 1 or not 1 < filled <= filled_above):
            return number, cells
        filled_above = filled
    return None


def likely_header(readings: Iterable[Iterable[Line]]) -> list[str]:
    """The first row that is as wide as most, in the reading where most rows have its length."""
    found: list[tuple[int, list[str]]] = [(0, [])]
    for lines in readings:
        rows = [cells for _, cells in islice(lines, MAX_HEADER_ROW) if _filled(cells)]
        widths = [len(_keys(cells)) for cells in rows]
        for usual, _ in Counter(widths).most_common(1):
            wide = [row for row, width in zip(rows, widths, strict=True) if width >= usual]
            header = next((row for row in wide if not _is_note(row)), wide[0])
            alike = sum(len(cells) == len(header) for cells in rows)
            found.append((alike if usual > 1 else 0, _keys(header)))
    return max(found, key=lambda one: (one[0], len(one[1])))[1]


def under_header(
    path: Path, columns: Sequence[str], lines: Iterator[Line], *, delimited: bool
) -> Iterator[Row]:
    """For lines in which `find_header` finds one. An unnamed column goes by its number."""
    _, header = find_header(lines, columns) or (0, [])
    keys = _keys(header)
    headings = {
        key: text
        for key, cell in zip(keys, header, strict=False)
        if not is_blank(cell) and (text := str(cell).strip()) != key
    }
    for column in columns:
        if rivals := [repr(key) for key, text in headings.items() if fold(text) == fold(column)]:
            raise RepeatedColumn(f"{path} repeats the column {column!r}; use {' or '.join(rivals)}")
    folded = [fold(cell) for cell in header if not is_blank(cell)]
    for number, cells in lines:
        filled = [fold(cell) for cell in cells if not is_blank(cell)]
        # Files that were joined have the header again.
        if filled and not (filled == folded and len(folded) > 1):
            width = len(header) if delimited else len(cells)
            spills = _filled(cells[len(keys) : width]) > 0
            unnamed = [f"column {index + 1}" for index in range(len(keys), width) if spills]
            row = _row(path, (number, cells), [*keys, *unnamed], headings)
            yield replace(row, spills_from=keys[-1]) if spills and delimited else row


def without_header(path: Path, lines: Iterator[Line], width: int) -> Iterator[Row]:
    """The columns are `column 1`, `column 2` and so on."""
    keys = [f"column {index + 1}" for index in range(width)]
    return (_row(path, line, keys, {}) for line in lines if _filled(line[1]))


def _is_note(cells: Iterable[object]) -> bool:
    """Such as the date of an export. A column's name is no date, and ends in no colon."""
    return any(_NOTE.search(str(cell).strip()) for cell in cells)


def _filled(cells: Iterable[object]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def _keys(header: Sequence[object]) -> list[str]:
    names = ["" if is_blank(cell) else str(cell).strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    names = [name or f"column {index}" for index, name in enumerate(names, 1)]
    totals, counts = Counter(map(fold, names)), Counter[str]()
    keys = []
    for name in names:
        key = name
        while totals[fold(name)] > 1 and fold(key) in totals:
            counts[fold(name)] += 1
            key = f"{name} ({counts[fold(name)]})"
        keys.append(key)
    return keys


def _row(path: Path, line: Line, keys: Sequence[str], headings: dict[str, str]) -> Row:
    number, cells = line
    problem = TOO_MANY_CELLS if _filled(cells[len(keys) :]) else None
    named = dict(zip_longest(keys, cells[: len(keys)]))
    return Row(path, number, named, headings, problem, in_table=True)

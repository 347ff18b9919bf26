"""Rows of CSV and TSV."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from bicameral.data.headers import (
    MAX_HEADER_ROW,
    Line,
    find_header,
    is_blank,
    likely_header,
    under_header,
    without_header,
)
from bicameral.data.rows import MissingColumns, Row
from bicameral.data.sources import FENCE, Source
from bicameral.errors import BadFile

_MAX_CELL_CHARACTERS = 1 << 24


def delimited_rows(source: Source, columns: Sequence[str], header: bool) -> Iterator[Row]:
    # A single column fits any delimiter, and gets the first.
    delimiters = ",;\t|" if source.suffix == ".csv" else "\t,;|"
    if not header:
        delimiter, width = _even_split(source, delimiters)
        lines = _checked_lines(source, delimiter, 1, width)
        return without_header(source.path, _never_shorter(source, lines, width), width)
    found = {one: line for one in delimiters if (line := find_header(_lines(source, one), columns))}
    if not found:
        names = likely_header(_lines(source, one) for one in delimiters)
        if not names:
            raise BadFile(f"{source.path} has no rows")
        raise MissingColumns(source.path, names, may_lack_header=True)
    # Under the wrong delimiter a data row may look like a header, but never an earlier one.
    delimiter = min(found, key=lambda one: found[one][0])
    start, cells = found[delimiter]
    lines = _checked_lines(source, delimiter, start, len(cells))
    return under_header(source.path, columns, lines, delimited=True)


def _even_split(source: Source, delimiters: str) -> tuple[str, int]:
    """The delimiter that gives the first rows one width, and that width."""
    widths = {
        one: [len(cells) for _, cells in islice(_lines(source, one), MAX_HEADER_ROW) if cells]
        for one in ("\t" if source.suffix in (".tsv", ".txt") else delimiters)
    }
    even = [one for one, found in widths.items() if len(set(found)) == 1 and found[0] > 1]
    if len(even) > 1 and "\t" not in even:
        both = " and ".join(map(repr, even))
        raise BadFile(f"{source.path} splits evenly at both {both}; give it a header row")
    # Where none does, the first row decides, and a longer row is refused by its number.
    first = {one: found[0] if found else 0 for one, found in widths.items()}
    usual = delimiters[0] if source.suffix != ".csv" else max(first, key=first.__getitem__)
    delimiter = "\t" if "\t" in even else next(iter(even), usual)
    return delimiter, first[delimiter]


def _never_shorter(source: Source, lines: Iterator[Line], width: int) -> Iterator[Line]:
    """With no header, a short row suggests that the other rows' commas are part of their text."""
    for number, cells in lines:
        if len(cells) < width and not all(map(is_blank, cells)):
            raise BadFile(
                f"{source.path}, row {number}: it has {len(cells)} of the first row's {width} "
                "cells. If each line is one text, name the file .txt"
            )
        yield number, cells


def _checked_lines(source: Source, delimiter: str, start: int, width: int) -> Iterator[Line]:
    if delimiter == "\t" and _quotes_are_text(source, start, width):
        return _lines(source, delimiter, quoted=False)
    return _lines(source, delimiter, strict=True)


def _quotes_are_text(source: Source, start: int, width: int) -> bool:
    """Spreadsheets quote a TSV's cells, and most other programs write quotation marks as text.

    They are text if every line is a whole row, and reading them as quotes fails or joins rows.
    """
    whole, blank, bare_quote = set(), set(), False
    last = 0
    for last, cells in _lines(source, "\t", quoted=False):
        if not cells:
            blank.add(last)
        elif len(cells) == width:
            whole.add(last)
        bare_quote |= any('"' in cell.strip().replace('""', "").strip('"') for cell in cells)
    all_whole = all(number in whole or number in blank for number in range(start, last + 1))
    try:
        rows = [
            (number, [cell for cell in cells if "\n" in cell])
            for number, cells in _lines(source, "\t", strict=True)
        ]
    except BadFile:
        return all_whole
    for (first, long_cells), (following, _) in pairwise([*rows, (last + 1, [])]):
        spanned = set(range(first, following)) - blank
        joins_whole_rows = len(spanned) > 1 and spanned <= whole
        if joins_whole_rows and all_whole and bare_quote:
            return True
        swallows_a_tab = any("\t" in cell.partition("\n")[0] for cell in long_cells)
        # Only a program that quotes cells doubles the marks inside them.
        escaped = not bare_quote and any('"' in cell for cell in long_cells)
        if (joins_whole_rows or swallows_a_tab) and width > 1 and not escaped:
            raise BadFile(
                f"{source.path}, row {first}: its quotation mark may be text, or may open a "
                f"cell that ends on row {following - 1}; save the file as CSV or xlsx"
            )
    return False


def _lines(
    source: Source, delimiter: str, *, strict: bool = False, quoted: bool = True
) -> Iterator[Line]:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    with source.text() as file:
        reader = csv.reader(
            file,
            delimiter=delimiter,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        number, is_fenced = 1, False
        try:
            for cells in reader:
                is_fence = len(cells) == 1 and bool(FENCE.fullmatch(cells[0]))
                is_fenced |= is_fence and number == 1
                yield number, [] if is_fence and is_fenced else cells
                number = reader.line_num + 1
        except csv.Error as error:
            cause = f"its quotes do not match ({error})"
            raise BadFile(f"{source.path}, row {number}: {cause}") from None

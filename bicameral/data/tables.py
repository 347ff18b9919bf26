"""Reads rows from CSV, TSV, JSON Lines and xlsx files, as people really save them."""

import codecs
import csv
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice, product, zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from bicameral.errors import BadFile

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 30
"""How many rows of titles and notes may stand above the header."""
_MAX_CELL_CHARACTERS = 1 << 24

Cells = Iterator[tuple[int, list[Any]]]


class _NoHeader(BadFile):
    pass


@dataclass(frozen=True)
class Row:
    path: Path
    number: int
    """As an editor or a spreadsheet counts it."""
    cells: dict[str, Any]
    """Keyed by the header as it is written."""

    def get(self, column: str) -> Any:
        """None for a cell that is absent or blank."""
        value = next((v for key, v in self.cells.items() if fold(key) == fold(column)), None)
        return (value.strip() or None) if isinstance(value, str) else value

    def need(self, column: str) -> Any:
        if (value := self.get(column)) is None:
            raise self.fault(f"{column} is empty")
        return value

    def text(self, column: str) -> str:
        value = self.need(column)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def fault(self, cause: str) -> BadFile:
        return BadFile(f"{self.path}, row {self.number}: {cause}")


def fold(name: object) -> str:
    """The form in which headers and labels are compared."""
    return " ".join(str(name).replace("_", " ").replace("-", " ").casefold().split())


def read_rows(path: Path, columns: Sequence[str]) -> Generator[Row, None, None]:
    """Streams the rows that are not blank. The header is the first row with all of `columns`."""
    try:
        rows = _open(path, columns)
        first = next(rows, None)
        if first is None:
            raise BadFile(f"{path} has no rows")
        yield first
        yield from rows
    except OSError as error:
        raise BadFile(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadFile(f"{path} is not text in UTF-8, UTF-16 or Windows-1252") from None


def find_columns(path: Path, wanted: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """For each list of names, the one that the file has."""
    found = []
    for columns in product(*wanted):
        with suppress(_NoHeader), closing(read_rows(path, columns)) as rows:
            if _is_header(list(next(rows).cells), columns):
                found.append(columns)
    if len(found) > 1:
        rivals = sorted(set(found[0]) ^ set(found[1]))
        raise BadFile(f"{path} has both {' and '.join(rivals[:2])}; say which column to use")
    if not found:
        names = "; ".join(" or ".join(names) for names in wanted)
        raise BadFile(f"{path} has no header with these columns: {names}")
    return found[0]


def _open(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(b"PK\x03\x04"):
        return _under_header(path, columns, _sheet_cells(path, columns))
    encoding = _encoding(path, start)
    with path.open(encoding=encoding) as lines:
        opening = next((line.strip() for line in lines if line.strip()), "")
    if opening.startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson"):
        return _json_rows(path, encoding)
    headers = {d: _header(_text_cells(path, encoding, d, False), columns) for d in _DELIMITERS}
    # Under the wrong delimiter a data row may look like a header, but never an earlier one.
    found = {delimiter: header[0] for delimiter, header in headers.items() if header}
    delimiter = min(found, key=found.__getitem__, default=None)
    cells = _text_cells(path, encoding, delimiter, strict=True) if delimiter else iter(())
    return _under_header(path, columns, cells)


def _encoding(path: Path, start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    first_of: dict[str, int] = {}
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.isascii():
                is_utf8 = line.decode(errors="ignore").encode() == line
                first_of.setdefault("utf-8-sig" if is_utf8 else "cp1252", number)
    if len(first_of) > 1:
        raise BadFile(
            f"{path} mixes encodings: row {first_of['utf-8-sig']} is UTF-8, "
            f"and row {first_of['cp1252']} is not"
        )
    return next(iter(first_of), "utf-8-sig")


def _json_rows(path: Path, encoding: str) -> Iterator[Row]:
    with path.open(encoding=encoding) as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                cells = json.loads(line.lstrip("\ufeff"))
                json.dumps(cells, ensure_ascii=False).encode()  # Half of an escaped emoji fails.
            except ValueError as error:
                raise BadFile(f"{path}, row {number}: not one JSON object: {error}") from None
            if not isinstance(cells, dict):
                raise BadFile(f"{path}, row {number}: not a JSON object")
            yield Row(path, number, cells)


def _text_cells(path: Path, encoding: str, delimiter: str, strict: bool) -> Cells:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    # Newlines are translated, so that one inside quotes is the same from every system.
    with path.open(encoding=encoding) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise BadFile(f"{path}, row {number}: its quotes do not match ({error})") from None


def _sheet_cells(path: Path, columns: Sequence[str]) -> Cells:
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            fitting = [sheet for sheet in sheets if _header(_cells_of(sheet), columns)]
            if len(fitting) > 1:
                titles = " and ".join(sheet.title for sheet in fitting)
                raise BadFile(f"{path}: the sheets {titles} both have these columns; keep one")
            yield from _cells_of(fitting[0]) if fitting else ()
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise BadFile(f"{path} is not an xlsx workbook: {error}") from None


def _cells_of(sheet: Any) -> Cells:
    sheet.reset_dimensions()  # Some writers state a size that leaves rows out.
    return enumerate(([_plain(value) for value in row] for row in sheet.values), 1)


def _plain(value: object) -> object:
    if isinstance(value, str):
        return value.replace("_x000D_", "\r").replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float | None) else str(value)


def _header(rows: Cells, columns: Sequence[str]) -> tuple[int, list[Any]] | None:
    """Reads up to the header. A single column name also found in a data row does not count."""
    filled_above = 0
    for number, cells in islice(rows, _MAX_HEADER_ROW):
        filled = sum(not _is_blank(cell) for cell in cells)
        if _is_header(cells, columns) and (len(columns) > 1 or not 1 < filled <= filled_above):
            return number, cells
        filled_above = filled
    return None


def _is_header(cells: Sequence[Any], columns: Sequence[str]) -> bool:
    return set(map(fold, columns)) <= set(map(fold, cells))


def _is_blank(cell: object) -> bool:
    return cell is None or not str(cell).strip()


def _under_header(path: Path, columns: Sequence[str], rows: Cells) -> Iterator[Row]:
    if (header := _header(rows, columns)) is None:
        raise _NoHeader(f"{path} has no header row with the columns {', '.join(columns)}")
    names = ["" if _is_blank(cell) else str(cell).strip() for cell in header[1]]
    while not names[-1]:
        names.pop()
    folded = [fold(name) for name in names if name]
    if repeated := [name for name in folded if folded.count(name) > 1]:
        raise BadFile(f"{path} has two columns named {repeated[0]!r}")
    for number, cells in rows:
        filled = [fold(cell) for cell in cells if not _is_blank(cell)]
        if not filled or (filled == folded and len(folded) > 1):
            continue  # A blank row, or the header again, as in files that were joined.
        if not all(map(_is_blank, cells[len(names) :])):
            raise BadFile(
                f"{path}, row {number}: it has more cells than the header; quote its text"
            )
        pairs = enumerate(zip_longest(names, cells[: len(names)]), 1)
        yield Row(path, number, {name or f"column {i}": cell for i, (name, cell) in pairs})

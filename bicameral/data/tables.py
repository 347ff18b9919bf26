"""Reads the rows of a user's file, in whichever format it has."""

import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from bicameral.data.delimited import delimited_rows
from bicameral.data.fasttext import fasttext_rows, is_fasttext
from bicameral.data.json_rows import is_json, json_rows
from bicameral.data.parquet import inflated_size, parquet_rows
from bicameral.data.rasa import is_rasa, rasa_rows
from bicameral.data.rows import SPARSE_ROWS, MissingColumns, RepeatedColumn, Row, column_names
from bicameral.data.sources import PARQUET, ZIP, Source
from bicameral.data.workbooks import workbook_rows
from bicameral.errors import BadFile

_XLS = b"\xd0\xcf\x11\xe0"
_NO_SUCH_COLUMN = "\0"
_DAMAGED_ARCHIVE = (EOFError, zlib.error, BadZipFile)


@dataclass(frozen=True)
class Table:
    path: Path
    header: bool = True
    rows_key: str | None = None
    sheet: str | None = None
    stated_encoding: str | None = None

    @cached_property
    def _source(self) -> Source:
        return Source(self.path, self.stated_encoding)

    @property
    def encoding(self) -> str | None:
        """The encoding in which it is read. None for a workbook or Parquet."""
        source = self._source
        with self._reading():
            if source.starts_with(_XLS):
                what = "an .xls workbook, or has a password"
                raise BadFile(f"{self.path} is {what}; save it as .xlsx, with no password")
            if not (source.starts_with(ZIP) or source.starts_with(PARQUET)):
                return source.encoding
        if self.stated_encoding is not None:
            raise BadFile(f"{self.path} is not a text file, so --encoding does not apply")
        return None

    def key(self, name: str) -> str:
        """With no header, a column goes by its number or by its letter in a spreadsheet."""
        if self.header or not re.fullmatch(r"[0-9]+|[a-zA-Z]{1,2}", name):
            return name
        from openpyxl.utils import column_index_from_string

        return f"column {name if name.isdecimal() else column_index_from_string(name)}"

    def rows(self, columns: Sequence[str]) -> Generator[Row, None, None]:
        """Streams the rows that are not blank. A header is the first row with all of `columns`."""
        return (row.checked() for row in self.unchecked_rows(columns))

    def unchecked_rows(self, columns: Sequence[str]) -> Generator[Row, None, None]:
        """As `rows`, but a malformed row comes with its `problem`, and the next is still read."""
        path = self.path
        try:
            with self._reading():
                rows = self._open(columns)
                if not (first := list(islice(rows, SPARSE_ROWS))):
                    raise BadFile(f"{path} has no rows")
                if not all(any(row.has(column) for row in first) for column in columns):
                    example = next((row for row in first if row.cells), None) or first[0].checked()
                    raise MissingColumns(path, list(column_names(example.cells)))
                yield from first
                yield from rows
        except MissingColumns as error:
            raise error.lacking([[column] for column in columns]) from None

    def first_rows(self, usual: Sequence[str]) -> list[Row]:
        """A sample, under the header that `columns` finds."""
        with closing(self.unchecked_rows(self.columns(usual))) as rows:
            return list(islice(rows, SPARSE_ROWS))

    def columns(self, usual: Sequence[str]) -> list[str]:
        """Of the header that has one of the `usual` names, or else of the likeliest."""
        for name in usual:
            with suppress(MissingColumns, RepeatedColumn):
                rows = self.unchecked_rows([name])
                return list(column_names(next(row for row in rows if row.cells).cells))
        try:  # Each reader lists the columns when one is missing.
            next(self.rows([_NO_SUCH_COLUMN]))
        except MissingColumns as error:
            return list(error.found)
        raise BadFile(f"{self.path} has a column whose name is not text")

    def find(self, wanted: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
        """Every way to take one name from each list that the file allows; at least one."""
        found, failures, repeats = [], [], []
        for columns in product(*wanted):
            try:
                with closing(self.unchecked_rows(columns)) as rows:
                    next(rows)
                found.append(columns)
            except MissingColumns as error:
                failures.append(error.lacking(wanted))  # A copy, whose frames hold no document.
            except RepeatedColumn as error:
                repeats.append(error)
        if not found:
            raise repeats[0] if repeats else failures[0]
        return found

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadFile(f"cannot read {self.path}: {error.strerror or error}") from None
        except _DAMAGED_ARCHIVE as error:
            raise BadFile(f"cannot read {self.path}: {error}") from None
        except UnicodeError:
            problem = f"{self.path} is not text in {self._source.encoding}"
            raise BadFile(f"{problem}; give --encoding") from None

    def _open(self, columns: Sequence[str]) -> Iterator[Row]:
        source = self._source
        json = self.encoding is not None and is_json(source)
        workbook, parquet = source.starts_with(ZIP), source.starts_with(PARQUET)
        if self.rows_key is not None and not json:
            raise BadFile(f"{source.path} is not JSON, so --rows-key does not apply")
        if self.sheet is not None and not workbook:
            raise BadFile(f"{source.path} is not a workbook, so --sheet does not apply")
        if not self.header and (json or parquet):
            raise BadFile(f"{source.path} names its columns, so --no-header does not apply")
        if parquet:
            return parquet_rows(source)
        if workbook:
            return workbook_rows(source, columns, self.header, self.sheet)
        if json:
            return json_rows(source, columns, self.rows_key)
        if self.header and is_rasa(source):
            return rasa_rows(source)
        if self.header and is_fasttext(source):
            return fasttext_rows(source)
        return delimited_rows(source, columns, self.header)


def inflates_past(source: Source, limit: int) -> bool:
    """False for a damaged file, which is refused with its cause when it is read."""
    with suppress(OSError, BadFile, *_DAMAGED_ARCHIVE), source.binary() as file:
        if file.seek(limit) == limit and file.read(1):
            return True
        if source.starts_with(ZIP):
            return sum(part.file_size for part in ZipFile(file).infolist()) > limit
        return source.starts_with(PARQUET) and inflated_size(source) > limit
    return False

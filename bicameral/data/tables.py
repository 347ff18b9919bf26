"""Reads the rows of a user's file, in whichever format it has."""

import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from bicameral.data.delimited import delimited_rows
from bicameral.data.json_rows import is_json, json_rows
from bicameral.data.parquet import inflated_size, parquet_rows
from bicameral.data.rows import SPARSE_ROWS, MissingColumns, RepeatedColumn, Row, column_names
from bicameral.data.sources import Source
from bicameral.data.workbooks import workbook_rows
from bicameral.errors import BadFile

_ZIP, _PARQUET = "PK\x03\x04", "PAR1"
_NO_SUCH_COLUMN = "\0"
_DAMAGED_GZIP = (EOFError, zlib.error)


@dataclass(frozen=True)
class Table:
    path: Path
    header: bool = True
    rows_key: str | None = None
    sparse: bool = False
    """Whether the first row may lack a column that later rows have."""

    @cached_property
    def _source(self) -> Source:
        return Source(self.path)

    def key(self, name: str) -> str:
        """With no header, a column goes by its number or by its letter in a spreadsheet."""
        if self.header or not re.fullmatch(r"[0-9]+|[a-zA-Z]{1,2}", name):
            return name
        from openpyxl.utils import column_index_from_string

        return f"column {name if name.isdecimal() else column_index_from_string(name)}"

    def rows(self, columns: Sequence[str]) -> Generator[Row, None, None]:
        """Streams the rows that are not blank. A header is the first row with all of `columns`."""
        path = self.path
        try:
            rows = self._open(columns)
            if not (first := list(islice(rows, SPARSE_ROWS if self.sparse else 1))):
                raise BadFile(f"{path} has no rows")
            if not all(any(row.has(column) for row in first) for column in columns):
                raise MissingColumns(path, list(column_names(first[0].cells)))
            yield from first
            yield from rows
        except MissingColumns as error:
            raise error.lacking([[column] for column in columns]) from None
        except OSError as error:
            raise BadFile(f"cannot read {path}: {error.strerror or error}") from None
        except _DAMAGED_GZIP as error:
            raise BadFile(f"cannot read {path}: {error}") from None
        except UnicodeError:
            raise BadFile(f"{path} is not text in UTF-8, UTF-16 or Windows-1252") from None

    def columns(self, usual: Sequence[str]) -> list[str]:
        """Of the header that has one of the `usual` names, or else of the likeliest."""
        for name in usual:
            with suppress(MissingColumns, RepeatedColumn):
                return list(column_names(next(self.rows([name])).cells))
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
                with closing(self.rows(columns)) as rows:
                    next(rows)
                found.append(columns)
            except MissingColumns as error:
                failures.append(error)
            except RepeatedColumn as error:
                repeats.append(error)
        if not found:
            raise repeats[0] if repeats else failures[0].lacking(wanted)
        return found

    def _open(self, columns: Sequence[str]) -> Iterator[Row]:
        source = self._source
        workbook, parquet = source.starts_with(_ZIP), source.starts_with(_PARQUET)
        json = not (workbook or parquet) and is_json(source)
        if self.rows_key is not None and not json:
            raise BadFile(f"{source.path} is not JSON, so --rows-key does not apply")
        if not self.header and (json or parquet):
            raise BadFile(f"{source.path} names its columns, so --no-header does not apply")
        if parquet:
            return parquet_rows(source)
        if json:
            return json_rows(source, columns, self.rows_key)
        return (workbook_rows if workbook else delimited_rows)(source, columns, self.header)


def inflates_past(source: Source, limit: int) -> bool:
    """False for a damaged file, which is refused with its cause when it is read."""
    with suppress(OSError, BadZipFile, *_DAMAGED_GZIP), source.binary() as file:
        if file.seek(limit) == limit and file.read(1):
            return True
        if source.starts_with(_ZIP):
            return sum(part.file_size for part in ZipFile(file).infolist()) > limit
        return source.starts_with(_PARQUET) and inflated_size(source) > limit
    return False

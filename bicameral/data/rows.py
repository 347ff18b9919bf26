"""One row of a user's file, and how its columns are named."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bicameral.errors import BadFile

_ABSENT = object()
_MAX_LISTED = 30
SPARSE_ROWS = 100
"""A JSON row may leave a column out, so this many rows are searched for one."""


class RepeatedColumn(BadFile):
    pass


class BadRow(BadFile):
    """One row that cannot be used. The rows after it can still be read."""

    cause = ""


class MissingColumns(BadFile):
    """A reader says what it found, and `lacking` adds what was asked for."""

    def __init__(
        self,
        path: Path,
        found: Sequence[str],
        may_lack_header: bool = False,
        missing: Sequence[Sequence[str]] = (),
    ) -> None:
        self._path, self.found = path, found
        self.may_lack_header, self.missing = may_lack_header, missing
        listed = ", ".join(repr(name[:60]) for name in found[:_MAX_LISTED]) or "none"
        more = ", ..." * (len(found) > _MAX_LISTED)
        names = ", and no ".join(" or ".join(names) for names in missing)
        super().__init__(f"{path} has no column {names}. Its columns are: {listed}{more}")

    def with_remedy(self, flags: str) -> BadFile:
        no_header = ". If it has no header row, add --no-header and give column numbers"
        return BadFile(f"{self.message}. Choose with {flags}{no_header * self.may_lack_header}")

    def lacking(self, wanted: Sequence[Sequence[str]]) -> "MissingColumns":
        """Each item of `wanted` lists the names that one column may have."""
        present = set(map(fold, self.found))
        missing = [names for names in wanted if present.isdisjoint(map(fold, names))]
        may_lack_header = self.may_lack_header and len(missing) == len(wanted)
        return MissingColumns(self._path, self.found, may_lack_header, missing or wanted)


@dataclass(frozen=True)
class Row:
    path: Path
    number: int
    """As an editor or a spreadsheet counts it."""
    cells: dict[str, Any]
    """Keyed by the header as it is written, and numbered where it repeats: `Comment (2)`."""
    headings: Mapping[str, str] = field(default_factory=dict)
    """The header's own text for each numbered key."""
    problem: str | None = None
    """Why its cells cannot be trusted."""
    in_table: bool = False
    """Whether it is from delimited text or a sheet, whose cells cannot hold a list."""
    spills_from: str | None = None
    """The last column with a name, if delimited text has filled cells in unnamed ones after it."""

    def has(self, column: str) -> bool:
        return _look_up(self.cells, column) is not _ABSENT

    def get(self, column: str) -> Any:
        """None for a cell that is absent or blank."""
        if (value := _look_up(self.cells, column)) is _ABSENT:
            return None
        return (value.strip() or None) if isinstance(value, str) else value

    def is_blank_text(self, column: str) -> bool:
        """Unlike a cell that is null or absent."""
        return self.get(column) is None and isinstance(_look_up(self.cells, column), str)

    def need(self, column: str) -> Any:
        if (value := self.get(column)) is None:
            raise self.fault(f"{column} is empty")
        return value

    def text(self, column: str) -> str:
        value = self.need(column)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def fault(self, cause: str) -> BadRow:
        error = BadRow(f"{self.path}, row {self.number}: {cause}")
        error.cause = cause
        return error

    def checked(self) -> "Row":
        if self.problem:
            raise self.fault(self.problem)
        return self


def fold(name: object) -> str:
    """The form in which headers are compared."""
    return " ".join(str(name).replace("_", " ").replace("-", " ").casefold().split())


def column_names(cells: Mapping[str, Any]) -> Iterator[str]:
    """With dots for the values of nested objects."""
    for key, value in cells.items():
        if isinstance(value, dict) and value:
            yield from (f"{key}.{inner}" for inner in column_names(value))
        else:
            yield key


def _look_up(value: Any, column: str) -> Any:
    """A key with a dot in it comes before the path that it spells."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return _ABSENT
    if column in value:
        return value[column]
    wanted = fold(column)
    found = next((cell for key, cell in value.items() if fold(key) == wanted), _ABSENT)
    outer, dot, inner = column.partition(".")
    return _look_up(_look_up(value, outer), inner) if found is _ABSENT and dot else found

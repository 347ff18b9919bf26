"""Which columns of a user's file hold the text, the label and the question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bicameral.data.rows import MissingColumns, Row
from bicameral.data.tables import Table
from bicameral.errors import BadFile

STATE_COLUMNS = ("text", "state")
LABEL_COLUMNS = ("label", "answer", "category")


@dataclass(frozen=True)
class Columns:
    state: Sequence[str] = ()
    label: str | None = None
    question: str | None = None
    header: bool = True
    rows_key: str | None = None
    truncate: int | None = None
    """The most characters of a text to keep."""

    def found_in(self, path: Path, *, labelled: bool) -> Self:
        """With the usual names tried for those that were not given."""
        table = self._table(path)
        wanted: list[tuple[str, Sequence[str]]] = [
            ("--state-column", [table.key(name)]) for name in self.state
        ] or [("--state-column", STATE_COLUMNS)]
        if labelled:
            labels = [table.key(self.label)] if self.label else LABEL_COLUMNS
            wanted.append(("--label-column", labels))
        if self.question:
            wanted.append(("--question-column", [table.key(self.question)]))
        try:
            first, *others = table.find([names for _, names in wanted])
        except MissingColumns as error:
            flags = dict.fromkeys(flag for flag, names in wanted if names in error.missing)
            raise error.with_remedy(" and ".join(flags)) from None
        for other in others:
            for (flag, _), *rivals in zip(wanted, first, other, strict=True):
                if len(set(rivals)) > 1:
                    both = " and ".join(sorted(rivals))
                    raise BadFile(f"{path} has both {both}; choose with {flag}")
        found = [(flag, name) for (flag, _), name in zip(wanted, first, strict=True)]
        return replace(
            self,
            state=tuple(name for flag, name in found if flag == "--state-column"),
            label=dict(found).get("--label-column", self.label),
            question=dict(found).get("--question-column"),
        )

    def rows(self, path: Path) -> Iterator[Row]:
        named = [name for name in (*self.state, self.label, self.question) if name]
        return self._table(path).rows(named)

    def _table(self, path: Path) -> Table:
        return Table(path, self.header, self.rows_key, sparse=len(self.state) > 1)

    def state_of(self, row: Row) -> str:
        return self._whole_state(row)[: self.truncate]

    def is_truncated(self, row: Row) -> bool:
        return self.truncate is not None and len(self._whole_state(row)) > self.truncate

    def _whole_state(self, row: Row) -> str:
        """Several columns are joined by an empty line, and those that are blank are left out."""
        filled = [name for name in self.state if row.get(name) is not None]
        if not filled:
            are = "is" if len(self.state) == 1 else "are"
            raise row.fault(f"{' and '.join(self.state)} {are} empty")
        return "\n\n".join(_as_lines(row, name) for name in filled)


def _as_lines(row: Row, column: str) -> str:
    value = row.get(column)
    lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "\n".join(value) if lines else row.text(column)

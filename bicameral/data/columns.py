"""Which columns of a user's file hold the text, the label and the question."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from bicameral.data.bad_rows import Fault, refusal
from bicameral.data.headers import TOO_MANY_CELLS
from bicameral.data.label_values import cell_value, one_label
from bicameral.data.labelling_tools import doccano_labels, tool_columns
from bicameral.data.rows import BadRow, MissingColumns, Row, fold
from bicameral.data.several_labels import is_list, label_set, marked_set
from bicameral.data.tables import Table
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.settings import FileColumns

T = TypeVar("T")

STATE_COLUMNS = ("text", "state")
LABEL_COLUMNS = ("label", "answer", "category")


class _NotFound(BadFile):
    """No column has a name that was looked for."""


@dataclass(frozen=True)
class Columns:
    state: Sequence[str] = ()
    label: str | None = None
    question: str | None = None
    header: bool = True
    rows_key: str | None = None
    truncate: int | None = None
    """The most characters of a text to keep."""
    sheet: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    marks: Sequence[str] = ()
    """In place of `label`: a column of 0 and 1 for each label."""
    label_separator: str | None = None
    is_multilabel: bool = False
    subject: str | None = None
    remembered: FileColumns | None = None
    """Those that the task was made with. They come before the usual names."""

    def with_labels(self, names: Sequence[str] | None, separator: str | None = None) -> Self:
        """`names` is the labels' column, or a column for each label."""
        names = tuple(dict.fromkeys(filter(None, names or ())))
        if separator == "" or (separator and len(names) > 1):
            raise BadRequest(
                "must not be empty, and is for one column of labels", "label_separator"
            )
        if len(names) > 1:
            return replace(self, marks=names)
        return replace(self, label=names[0] if names else None, label_separator=separator)

    def for_texts(self, rows: Path | None) -> Self:
        """For unlabelled texts. A sheet or an encoding is that of `rows`, if given."""
        if rows is None:
            return self
        return type(self)(
            self.state,
            header=self.header,
            truncate=self.truncate,
            skip_bad_rows=self.skip_bad_rows,
            subject=self.subject,
            remembered=self.remembered,
        )

    def for_kind(self, is_multilabel: bool) -> Self:
        if not is_multilabel and (self.marks or self.label_separator):
            field = "label_column" if self.marks else "label_separator"
            raise BadRequest("gives a text several labels, which needs the kind multilabel", field)
        return replace(self, is_multilabel=is_multilabel)

    @property
    def named(self) -> list[str]:
        return [
            name
            for name in (*self.state, self.label, *self.marks, self.question, self.subject)
            if name
        ]

    def table(self, path: Path) -> Table:
        return Table(path, self.header, self.rows_key, self.sheet, self.encoding)

    def found_in(self, path: Path, *, labelled: bool) -> Self:
        """With the usual names, or a labelling tool's, for those that were not given."""
        table = self.table(path)
        for columns in self._as_remembered(labelled):
            with suppress(_NotFound):
                return columns._found_by_name(table, labelled)
        try:
            return self._found_by_name(table, labelled)
        except _NotFound:
            with suppress(BadFile):
                if found := tool_columns(table.first_rows(STATE_COLUMNS)):
                    state = self.state or [found[0]]
                    label = self.label or (found[1] if labelled and not self.marks else None)
                    if fold(label) not in map(fold, state):
                        return replace(self, state=state, label=label)._found_by_name(
                            table, labelled
                        )
            raise

    def _as_remembered(self, labelled: bool) -> Iterator[Self]:
        """With those of the task for columns not given. The file may lack its subject."""
        if (known := self.remembered) is None or not self.header:
            return
        columns = replace(self, state=self.state or tuple(known.state_column))
        if labelled and not (self.label or self.marks):
            separator = self.label_separator or known.label_separator
            columns = columns.with_labels(known.label_column, separator)
        for subject in dict.fromkeys([self.subject or known.subject_column, self.subject]):
            yield replace(columns, subject=subject)

    @property
    def to_remember(self) -> FileColumns | None:
        """Numbers of columns say nothing about the next file."""
        if not (self.header and (labels := [self.label] if self.label else list(self.marks))):
            return None
        with suppress(ValueError):  # There are too many of them.
            return FileColumns(
                state_column=list(self.state),
                label_column=labels,
                label_separator=self.label_separator,
                subject_column=self.subject,
            )
        return None

    def _found_by_name(self, table: Table, labelled: bool) -> Self:
        wanted: list[tuple[str, Sequence[str]]] = [
            ("--state-column", [table.key(name)]) for name in self.state
        ] or [("--state-column", STATE_COLUMNS)]
        if labelled and self.marks:
            wanted += [("--label-column", [table.key(name)]) for name in self.marks]
        elif labelled:
            labels = [table.key(self.label)] if self.label else LABEL_COLUMNS
            wanted.append(("--label-column", labels))
        if self.question:
            wanted.append(("--question-column", [table.key(self.question)]))
        if self.subject:
            wanted.append(("--subject-column", [table.key(self.subject)]))
        try:
            first, *others = table.find([names for _, names in wanted])
        except MissingColumns as error:
            flags = dict.fromkeys(flag for flag, names in wanted if names in error.missing)
            raise _NotFound(error.with_remedy(" and ".join(flags)).message) from None
        for other in others:
            for (flag, _), *rivals in zip(wanted, first, other, strict=True):
                if len(set(rivals)) > 1:
                    both = " and ".join(sorted(rivals))
                    raise BadFile(f"{table.path} has both {both}; choose with {flag}")
        found = [(flag, name) for (flag, _), name in zip(wanted, first, strict=True)]
        labels_found = [name for flag, name in found if flag == "--label-column"]
        return replace(
            self.with_labels(labels_found, self.label_separator) if labelled else self,
            state=tuple(name for flag, name in found if flag == "--state-column"),
            question=dict(found).get("--question-column"),
            subject=dict(found).get("--subject-column"),
        )

    def rows(self, path: Path) -> Iterator[Row]:
        return map(self._checked, self.table(path).unchecked_rows(self.named))

    def read_each(
        self, path: Path, read: Callable[[Row], T], limit: int | None = None
    ) -> tuple[list[T], list[Fault]]:
        """What `read` gives for each good row, and the fault of each bad one."""
        results, faults = [], []
        with closing(self.table(path).unchecked_rows(self.named)) as rows:
            for row in islice(rows, limit):
                try:
                    results.append(read(self._checked(row)))
                except BadRow as error:
                    faults.append(Fault(row.number, f"row {row.number}", error.cause))
        return results, faults

    def refuse_unless_skipped(self, path: Path, faults: Sequence[Fault], good_rows: int) -> None:
        """A file with no good row is refused in any case."""
        if faults and not (self.skip_bad_rows and good_rows):
            raise BadFile(f"{path}, {refusal(faults, '--skip-bad-rows' if good_rows else None)}")

    def label_of(self, row: Row) -> str:
        """Under `multilabel`, its set as one label."""
        column = self.label or ""
        if self.is_multilabel:
            try:
                return self._label_set(row, row.get(column))
            except ValueError as error:
                raise row.fault(str(error)) from None
        if (value := row.get(column)) is None:
            raise row.fault(f"{column} is empty, so it has no label")
        try:
            label = one_label(doccano_labels(row, cell_value(value)) if row.in_table else value)
        except ValueError as error:
            raise row.fault(str(error)) from None
        if not label.strip():
            raise row.fault(f"{column} is empty, so it has no label")
        return label.strip()

    def has_list(self, row: Row) -> bool:
        """Whether the row gives all its labels at once, and not one of them."""
        return bool(self.marks) or is_list(row.get(self.label or ""))

    def _label_set(self, row: Row, value: Any) -> str:
        if self.marks:
            return marked_set({name: row.get(name) for name in self.marks})
        if row.in_table:  # A blank cell is how a table writes an empty list.
            value = [] if cell_value(value) is None else doccano_labels(row, value)
        elif value is None and row.is_blank_text(self.label or ""):
            value = []
        return label_set(value, self.label_separator)

    def _checked(self, row: Row) -> Row:
        # An unquoted comma in the text would have moved the named cells after it.
        if row.spills_from and fold(row.spills_from) not in map(fold, self.state):
            raise row.fault(f"{TOO_MANY_CELLS}, or name every column in the header")
        return row.checked()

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

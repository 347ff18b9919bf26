"""From the rows of a user's file to the questions that they ask, and their known answers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind
from bicameral.data.columns import Columns
from bicameral.data.rows import Row
from bicameral.data.several_labels import joined_label
from bicameral.errors import BadFile
from bicameral.schemas.label_sets import join_labels, split_labels
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label, is_none


def options_among(labels: Iterable[str], path: Path) -> tuple[str, ...]:
    """Each label once, in its commonest spelling."""
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(" ".join(label.split()) for label in labels).most_common():
        spellings.setdefault(fold_label(spelling), spelling)
    if not 2 <= len(spellings) <= MAX_OPTIONS:
        kept = list(spellings.values())
        found = f"only the label {kept[0]!r}" if len(kept) == 1 else f"{len(kept)} labels"
        raise BadFile(f"{path} has {found}; a choice needs 2 to {MAX_OPTIONS}")
    return tuple(spellings[key] for key in sorted(spellings))


@dataclass(frozen=True)
class RowQuery:
    """What is asked about every row."""

    kind: Kind
    question: str | None
    """None where a column has each row's own."""
    options: tuple[str, ...]
    columns: Columns
    task: str | None = None

    @property
    def shared(self) -> dict[str, Any]:
        """The fields of `/v1/decide` that all rows have in common."""
        if self.task:
            return {"task": self.task}
        return {"kind": self.kind, "question": self.question, "options": self.options}

    def is_asked_by(self, task: dict[str, Any]) -> bool:
        """For one of the tasks in `/v1/decide/info`."""
        theirs = task["kind"], task["question"].strip(), sorted(task["options"])
        return theirs == (self.kind, (self.question or "").strip(), sorted(self.options))

    def item(self, row: Row) -> dict[str, Any]:
        column = self.columns.question
        own = {"question": row.text(column)} if column else {}
        if self.columns.subject:
            own["subject"] = row.get(self.columns.subject)
        return {"state": self.columns.state_of(row), **own}

    def answer(self, row: Row) -> int:
        return self._index(self.columns.label_of(row), row)

    def answer_set(self, row: Row) -> str:
        """Under `multilabel`, spelled as the options are. A task's may lack one of the labels."""
        labels = []
        for label in split_labels(self.columns.label_of(row)):
            try:
                labels.append(self.options[self._index(label, row)])
            except BadFile:
                if not self.task:
                    raise
                labels.append(label)
        return join_labels(labels)

    def _index(self, label: str, row: Row) -> int:
        if label in self.options:
            return self.options.index(label)
        matches = self._by_folded.get(fold_label(label), [])
        if len(matches) != 1:
            listed = ", ".join(self.options[:8]) + (", ..." if len(self.options) > 8 else "")
            raise row.fault(
                f"the label {label[:100]!r} is not exactly one of the options: {listed}"
            )
        return matches[0]

    @cached_property
    def _by_folded(self) -> dict[str, list[int]]:
        if self.kind == "noul":
            return {spelling: [index] for spelling, index in BOOLEAN_LABELS.items()}
        found: dict[str, list[int]] = {}
        for index, option in enumerate(self.options):
            found.setdefault(fold_label(option), []).append(index)
        return found


def options_for(
    kind: Kind, given: Sequence[str], columns: Columns, path: Path, none_label: str | None = None
) -> tuple[str, ...]:
    """The kind's own, or those given, or else the file's labels."""
    if kind in FIXED_OPTIONS or given:
        return FIXED_OPTIONS.get(kind) or tuple(given)
    labels, faults = columns.read_each(path, columns.label_of)
    columns.refuse_unless_skipped(path, faults, len(labels))
    if kind == "multilabel":
        labels = [part for label in labels for part in split_labels(label)]
    if joined := joined_label(set(labels), ()):
        remedy = f"give --kind multilabel and --label-separator {joined[1]!r}"
        problem = f"{path} has the label {joined[0][:100]!r}, which looks like several"
        raise BadFile(f"{problem}. If it is, {remedy}. If it is one, give each --option")
    return options_among((label for label in labels if not is_none(label, none_label)), path)

"""Between today's labels and those of a version that was fitted before some were renamed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bicameral.schemas.label_sets import join_labels, split_labels
from bicameral.schemas.promise import Budget


class Rename(NamedTuple):
    old: str
    new: str
    merged: bool
    """Whether the task had the new label already."""
    last_version: int
    """The newest that there was."""


def with_labels(budget: Budget, change: Callable[[str], str]) -> Budget:
    limits = {
        field: {change(label): limit for label, limit in own.items()}
        for field, own in budget.model_dump(include=set(Budget.model_fields)).items()
        if isinstance(own, dict)
    }
    return budget.model_copy(update=limits)


@dataclass(frozen=True)
class Renames:
    since: Sequence[Rename]
    """Those since the version, in order."""
    is_multilabel: bool

    def today(self, label: str) -> str:
        """One of the version's answers, as the task now spells it."""
        return self._joined(list(map(self.one_today, self._parts(label)))) if self.since else label

    def then(self, label: str, answer: str | None = None) -> str:
        """Today's label as the version spells it. Of merged labels, the one in its `answer`."""
        if not self.since:
            return label
        answered, found = self._parts(answer) if answer else (), []
        for part in self._parts(label):
            found += [one for one in answered if self.one_today(one) == part] or [self._then(part)]
        return self._joined(found)

    def budget_then(self, budget: Budget) -> Budget:
        return with_labels(budget, self._then) if self.since else budget

    def one_today(self, label: str) -> str:
        for rename in self.since:
            label = rename.new if label == rename.old else label
        return label

    def _then(self, label: str) -> str:
        own = label
        for rename in reversed(self.since):
            own = rename.old if own == rename.new and not rename.merged else own
        # A name that was given up may have been taken again, and then means something else.
        return own if self.one_today(own) == label else f"{label} (added later)"

    def _parts(self, label: str) -> Sequence[str]:
        return split_labels(label) if self.is_multilabel else (label,)

    def _joined(self, parts: Sequence[str]) -> str:
        return join_labels(parts) if self.is_multilabel else parts[0]

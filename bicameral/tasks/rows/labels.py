"""How a task spells its labels."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS
from bicameral.data.bad_rows import Fault
from bicameral.data.conflicts import Vote, tally
from bicameral.data.several_labels import joined_label
from bicameral.errors import BadRequest, listed
from bicameral.schemas.label_sets import join_labels, split_labels
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label
from bicameral.schemas.settings import MAX_LABEL_LENGTH, MAX_SET_BYTES, TaskSettings
from bicameral.tasks.rows.upload import Upload


class Labels:
    """Spells labels as a task does. Without stated options, a new label becomes an option."""

    def __init__(self, settings: TaskSettings, stored: Iterable[str] = ()) -> None:
        self._stated, self._none = settings.stated_options, settings.none_label
        self._exact: set[str] = set()
        self._folded: dict[str, list[str]] = {}
        for label in (*filter(None, [self._none]), *(self._stated or settings.descriptions)):
            self._add(label)
        if settings.kind == "noul":
            options = FIXED_OPTIONS["noul"]
            self._folded = {key: [options[i]] for key, i in BOOLEAN_LABELS.items()} | self._folded
        self._is_multilabel = settings.is_multilabel
        for label in () if self._stated else (part for one in stored for part in self.parts(one)):
            if self.find_option(label) is None:
                self._add(label)

    @property
    def options(self) -> Sequence[str]:
        return self._stated or sorted(self._exact - {self._none}, key=lambda x: (fold_label(x), x))

    def parts(self, label: str) -> Sequence[str]:
        return split_labels(label) if self._is_multilabel else (label,)

    def joined(self, parts: Sequence[str]) -> str:
        return join_labels(parts) if self._is_multilabel else parts[0]

    def find(self, label: str) -> str | None:
        """A row's label, which under `multilabel` is a set."""
        found = [self.find_option(part) for part in self.parts(label)]
        return self.joined(list(filter(None, found))) if all(found) else None

    def lacking(self, label: str) -> list[str]:
        return [part for part in self.parts(label) if self.find_option(part) is None]

    def find_option(self, label: str) -> str | None:
        """An option, or the `none_label`."""
        matches = [label] if label in self._exact else self._folded.get(fold_label(label), [])
        return matches[0] if len(matches) == 1 else None

    def spell(self, label: str) -> str:
        """Raises ValueError, with the cause, for a label that the task cannot take."""
        spelled = self.joined(list(map(self._spell_option, self.parts(label))))
        if len(spelled.encode()) > MAX_SET_BYTES:
            raise ValueError(f"its labels together are over the limit of {MAX_SET_BYTES} bytes")
        return spelled

    def refuse_joined(self, labels: Iterable[str]) -> None:
        """Refuses new labels that look like several, since each would become an option."""
        if self._stated:
            return
        new = {part for one in labels for part in self.lacking(one)}
        if found := joined_label(new, self.options):
            problem = f"the label {found[0][:100]!r} looks like several. If it is"
            remedy = f"{problem}, {self._remedy(found[1])}. If it is one, set the task's options"
            raise BadRequest(remedy, "rows")

    def _remedy(self, separator: str) -> str:
        kind = "" if self._is_multilabel else "use the kind multilabel, and "
        return f"{kind}give the label separator {separator!r}"

    def _spell_option(self, label: str) -> str:
        if found := self.find_option(label):
            return found
        if self._stated:
            problem = f"the label {label[:100]!r} is not exactly one of the options"
            joined = joined_label([label], self._stated)
            remedy = f". If it is several, {self._remedy(joined[1])}" if joined else ""
            raise ValueError(f"{problem}: {listed(self._stated)}{remedy}")
        if not label.strip() or "\0" in label or len(label) > MAX_LABEL_LENGTH:
            raise ValueError(f"a label must be text of 1 to {MAX_LABEL_LENGTH} characters")
        if len(self._exact - {self._none}) >= MAX_OPTIONS:
            raise ValueError(
                f"the label {label[:100]!r} is over the limit of {MAX_OPTIONS} options"
            )
        self._add(label := " ".join(label.split()))
        return label

    def _add(self, label: str) -> None:
        self._exact.add(label)
        self._folded.setdefault(fold_label(label), []).append(label)


def labelled_texts(upload: Upload, labels: Labels) -> tuple[dict[str, str], dict[str, Any]]:
    """Each text with its commonest label, and what the reply says about the upload.

    Raises BadRequest for its bad rows, unless the upload may skip them.
    """
    labels.refuse_joined({row.label for row in upload.rows})
    votes, refused, spell = [], [], cache(labels.spell)
    for row in upload.rows:
        try:
            votes.append(Vote(row.state, spell(row.label), row.origin, row.number))
        except ValueError as error:
            refused.append(Fault(row.number, row.origin, str(error)))
    result = tally(votes)
    return result.labels, result.report | upload.checked([*refused, *result.ties]).report

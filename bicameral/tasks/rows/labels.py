"""How a task spells its labels."""

from collections.abc import Iterable, Sequence
from typing import Any

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS
from bicameral.data.bad_rows import Fault
from bicameral.data.conflicts import Vote, tally
from bicameral.errors import listed
from bicameral.schemas.labels import BOOLEAN_LABELS, fold_label
from bicameral.schemas.settings import MAX_LABEL_LENGTH, TaskSettings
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
        for label in () if self._stated else stored:
            if self.find(label) is None:
                self._add(label)

    @property
    def options(self) -> Sequence[str]:
        return self._stated or sorted(self._exact - {self._none}, key=lambda x: (fold_label(x), x))

    def find(self, label: str) -> str | None:
        matches = [label] if label in self._exact else self._folded.get(fold_label(label), [])
        return matches[0] if len(matches) == 1 else None

    def spell(self, label: str) -> str:
        """Raises ValueError, with the cause, for a label that the task cannot take."""
        if found := self.find(label):
            return found
        if self._stated:
            problem = f"the label {label[:100]!r} is not exactly one of the options"
            raise ValueError(f"{problem}: {listed(self._stated)}")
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
    votes, refused = [], []
    for row in upload.rows:
        try:
            votes.append(Vote(row.state, labels.spell(row.label), row.origin, row.number))
        except ValueError as error:
            refused.append(Fault(row.number, row.origin, str(error)))
    result = tally(votes)
    return result.labels, result.report | upload.checked([*refused, *result.ties]).report

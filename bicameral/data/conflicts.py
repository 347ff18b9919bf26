"""Gives one label to a text that comes with several."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bicameral.data.bad_rows import MAX_IN_REPLY, Fault

_SHOWN_CHARACTERS = 200
_SHOWN_ROWS = 20


class Vote(NamedTuple):
    state: str
    label: str
    """As its task spells it."""
    origin: str
    number: int


@dataclass
class Tally:
    labels: dict[str, str] = field(default_factory=dict)
    """By text, in the order in which the texts first came."""
    repeated: int = 0
    """The rows after the first of each text in `labels`."""
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    ties: list[Fault] = field(default_factory=list)
    """Every row of a text that has no commonest label."""

    @property
    def report(self) -> dict[str, Any]:
        return {
            "repeated": self.repeated,
            "conflicting_texts": len(self.conflicts),
            "conflicts": self.conflicts[:MAX_IN_REPLY],
        }


def tally(votes: Iterable[Vote]) -> Tally:
    """Each text gets its commonest label."""
    by_text: dict[str, list[Vote]] = {}
    for vote in votes:
        by_text.setdefault(vote.state, []).append(vote)
    result = Tally()
    for text, own in by_text.items():
        if len(own) == 1:  # Most are, and the database waits for this.
            result.labels[text] = own[0].label
            continue
        (label, most), *others = Counter(vote.label for vote in own).most_common()
        if others and others[0][1] == most:
            both = f"{label[:100]!r} as often as {others[0][0][:100]!r}"
            where = ", ".join(vote.origin for vote in own[:4]) + ", ..." * (len(own) > 4)
            cause = (
                f"its text is labelled {both} ({where}); keep one label, or use the kind multilabel"
            )
            result.ties += [Fault(vote.number, vote.origin, cause) for vote in own]
            continue
        result.labels[text] = label
        result.repeated += len(own) - 1
        if others:
            result.conflicts.append(_conflict(text, label, own))
    return result


def _conflict(text: str, label: str, votes: list[Vote]) -> dict[str, Any]:
    rows: dict[str, list[str]] = {}
    for vote in votes:
        rows.setdefault(vote.label, []).append(vote.origin)
    shown = {name: origins[:_SHOWN_ROWS] for name, origins in rows.items()}
    return {"state": text[:_SHOWN_CHARACTERS], "label": label, "rows": shown}

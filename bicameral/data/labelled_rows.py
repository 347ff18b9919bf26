"""Checks that labelled rows are enough to fit a task to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bicameral.data.tables import Row
from bicameral.errors import BadFile

MIN_PER_LABEL = 3
MIN_ROWS = 10


@dataclass(frozen=True)
class LabelledRow:
    row: Row
    state: str
    answer: int


def usable_rows(
    rows: Sequence[LabelledRow], options: Sequence[str], path: Path
) -> list[LabelledRow]:
    """Drops repeated rows, which cross-validation would both train and test on."""
    distinct = list({(one.state, one.answer): one for one in rows}.values())
    counts = Counter(options[one.answer] for one in distinct)
    if len(counts) < 2:
        raise BadFile(f"every row of {path} has the label {min(counts)!r}; two are needed")
    if rare := [f"{label!r} has {n}" for label, n in counts.items() if n < MIN_PER_LABEL]:
        raise BadFile(f"each label needs {MIN_PER_LABEL} different rows, but {', '.join(rare[:8])}")
    if len(distinct) < MIN_ROWS:
        raise BadFile(f"{path} has {len(distinct)} different rows; at least {MIN_ROWS} are needed")
    # Sorted, so that the fitted task does not depend on the order of the file's rows.
    return sorted(distinct, key=lambda one: (one.state, one.answer))

"""Checks that labelled rows are enough to fit a task to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bicameral.data.tables import Row
from bicameral.errors import BadFile

MIN_PER_OPTION = 3
MIN_ROWS = 10


@dataclass(frozen=True)
class LabelledRow:
    row: Row
    state: str
    answer: int


def usable_rows(
    rows: Sequence[LabelledRow], options: Sequence[str], path: Path
) -> list[LabelledRow]:
    """Without repeats, which would be in a fold and in its test at once."""
    distinct = list({(one.state, one.answer): one for one in rows}.values())
    counts = Counter(one.answer for one in distinct)
    if len(counts) < 2:
        raise BadFile(
            f"every row of {path} has the label {options[distinct[0].answer]!r}; two are needed"
        )
    if rare := [
        f"{options[answer]!r} has {n}" for answer, n in counts.items() if n < MIN_PER_OPTION
    ]:
        raise BadFile(
            f"each label needs {MIN_PER_OPTION} different rows, but {', '.join(rare[:8])}"
        )
    if len(distinct) < MIN_ROWS:
        raise BadFile(f"{path} has {len(distinct)} different rows; at least {MIN_ROWS} are needed")
    # The order of a file's rows has no say in the folds, and so none in the task.
    return sorted(distinct, key=lambda one: (one.state, one.answer))

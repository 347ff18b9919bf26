"""Checks that labelled rows are enough to fit a task to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MIN_PER_LABEL = 3
MIN_ROWS = 10


@dataclass(frozen=True)
class LabelledRow:
    origin: str
    """Names it in an error: a file and a row number, or a stored row's id."""
    state: str
    answer: int
    by_model: bool = False


def distinct_rows(rows: Iterable[LabelledRow]) -> list[LabelledRow]:
    """Without repeats, and sorted so that a fit does not depend on the order of its rows."""
    distinct = {(one.state, one.answer): one for one in rows}
    return [distinct[key] for key in sorted(distinct)]


def shortfall(counts: Mapping[str, int], source: str) -> str | None:
    """Why these numbers of rows for each label are too few to cross-validate, if they are."""
    if len(counts) == 1:
        return f"every row of {source} has the label {min(counts)!r}; two are needed"
    if rare := [f"{label!r} has {n}" for label, n in counts.items() if n < MIN_PER_LABEL]:
        return f"each label needs {MIN_PER_LABEL} different rows, but {', '.join(rare[:8])}"
    if (total := sum(counts.values())) < MIN_ROWS:
        return f"{source} has {total} different rows; at least {MIN_ROWS} are needed"
    return None

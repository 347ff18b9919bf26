"""What the commands share: progress on standard error, results on standard output."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

T = TypeVar("T")
SCORE_HEADER = ("rows", "accuracy", "log-loss", "Brier", "calibration error", "decidable")


def progress_bar() -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True)


def tracked(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*map(Text, row))
    # Where there is no terminal to fit, no cell is wrapped.
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_scores(title: str, scores: Mapping[str, Mapping[str, Any]]) -> None:
    print_table([title, *SCORE_HEADER], [[name, *score_cells(one)] for name, one in scores.items()])


def score_cells(scores: Mapping[str, Any]) -> list[str]:
    """The cells under SCORE_HEADER."""
    with_intervals = (
        "{:.3f} ({:.3f} to {:.3f})".format(scores[key], *scores[f"{key}_interval"])
        for key in ("accuracy", "log_loss")
    )
    others = (f"{scores[key]:.3f}" for key in ("brier", "calibration_error", "decidable"))
    return [str(scores["rows"]), *with_intervals, *others]

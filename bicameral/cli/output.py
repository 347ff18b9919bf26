"""What the commands share: progress on standard error, results on standard output."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from bicameral.errors import BadFile

T = TypeVar("T")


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
    Console().print(table)


def check_writable(path: Path) -> None:
    """Called before the work, so that hours of it are not lost to a mistyped path."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadFile(f"cannot write {path}")

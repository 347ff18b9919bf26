"""What the benchmarks' pages are made of: templates, tables and the machine's name."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def filled(folder: Path, name: str, /, **figures: object) -> str:
    return (folder / f"{name}.md").read_text().format(**figures)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores ({processor[1] if processor else 'unnamed'})"

"""From the rounds' figures to a table of medians, and of ratios with their intervals."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.pages import filled, table
from benchmarks.speed.intervals import ratio

section = partial(filled, Path(__file__).with_name("page"))
_UNITS = {"rate": " a second", "share": "", "memory": " GB"}


class Rounds:
    """A figure's name ends in its kind: `rate`, `share`, `memory`, or else it is in seconds."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, side: str, work: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._values[side, f"{work} {name}"].append(value)

    def cell(self, side: str, figure: str) -> str:
        value, unit = median(self._values[side, figure]), _UNITS.get(figure.split()[-1])
        if unit is None:
            value, unit = (value * 1000, " ms") if value < 1 else (value, " s")
        return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"

    def ratio(self, ours: tuple[str, str], other: tuple[str, str]) -> str:
        found = ratio(self._values[ours], self._values[other])
        return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})"

    def compared(self, ours: str, other: str, figures: dict[str, str]) -> str:
        """`figures` has each row's figure by the row's title."""
        rows = (
            [
                title,
                self.cell(ours, name),
                self.cell(other, name),
                self.ratio((ours, name), (other, name)),
            ]
            for title, name in figures.items()
        )
        return table(["", ours, other, "Ratio"], rows)

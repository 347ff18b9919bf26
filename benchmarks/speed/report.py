"""From the rounds' figures to a table of medians, ratios and targets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from benchmarks.speed.parts import FLAG_SETS
from benchmarks.speed.task_part import SETTINGS
from benchmarks.speed.workloads import Figures

_UNITS = {"rate": "/s", "share": "", "memory": " GB"}


@dataclass(frozen=True)
class Row:
    """`ours` and `other` each name a workload and, after a colon, one of its figures."""

    work: str
    ours: str
    other: str
    target: str
    """A sign and a bound on the ratio. With a unit, it bounds the difference."""


def _rows() -> Iterator[Row]:
    for side, name in (("plain", "the baseline"), ("peer", "the peer")):
        letters = f"{side} letters:rate"
        yield Row(f"77 options, fitted task, against {name}", "ours task:rate", letters, "≥ 15")
        yield Row(f"77 options, `names`, against {name}", "ours names:rate", letters, "≥ 1.2")
        yield Row(f"77 options, letters, against {name}", "ours letters:rate", letters, "≥ 5")
    yield Row("Nothing shared", "ours unshared:rate", "plain unshared:rate", "≥ 0.93")
    sixteen = "ours state:sixteen"
    yield Row("16 questions on a state, against one", sixteen, "ours state:one", "≤ 2.5")
    yield Row("The same, against the baseline", sixteen, "plain state:sixteen", "≤ 1")
    yield Row("The same, against the peer", sixteen, "peer state:sixteen", "≤ 1")
    yield Row("Chat tokens, 8 streams", "ours chat:rate", "plain chat:rate", "≥ 0.9")
    yield Row("First token, 8 streams", "ours chat:first", "plain chat:first", "≤ 25 ms")
    alone = ("ours chat:first alone", "plain chat:first alone")
    yield Row("First token, one stream", *alone, "≤ 25 ms")
    yield Row("Steered tokens, against no hooks", "steered:rate", "unsteered:rate", "≥ 0.93")
    for flags in FLAG_SETS:
        for figure, target in (("latency", "≤ 1.3"), ("rate", "≥ 0.7")):
            sides = (f"{side} {flags}:{figure}" for side in ("ours", "empty"))
            yield Row(f"Graph {figure}, {flags}", next(sides), next(sides), target)
    shares = ("two replica:share", "one replica:share")
    yield Row("Cached share, two replicas against one", *shares, "≥ 0.9")
    thoughts = ("ours thoughts:busy", "ours thoughts:idle")
    yield Row("A decision beside four thoughts, against idle", *thoughts, "≤ 3")
    yield Row("Start", "ours server:start", "plain server:start", "≤ 1.4")
    yield Row("Memory", "ours server:memory", "plain server:memory", "≤ 2 GB")
    for name, setting in SETTINGS.items():
        yield Row(
            f"Encoder task against model task, {setting}",
            f"{name}:rate",
            f"{name} model:rate",
            "≥ 10",
        )
        batch = f"{name} batch:rate", f"{name} bare:rate"
        yield Row(f"Batch route against the bare encoder, {setting}", *batch, "≥ 0.7")
        # The model's fit has 770 rows in each.
        target = "≤ 1" if name == "large" else "≤ 0.1"
        yield Row(
            f"Encoder fit against model fit, {setting}", f"{name}:fit", "model task:fit", target
        )
        yield Row(
            f"Refit with ten more rows against the fit, {setting}",
            f"{name}:refit",
            f"{name}:fit",
            "≤ 1",
        )
    yield Row("Decisions with the log on, against off", "logged:rate", "unlogged:rate", "≥ 0.9")


class Report:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, workload: str, figures: Figures) -> None:
        for name, value in figures.items():
            self._values[f"{workload}:{name}"].append(value)

    def table(self) -> str:
        lines = ["| Work | Bicameral | Other | Result | Target | Met |", "|---" * 6 + "|"]
        for row in _rows():
            if row.ours in self._values and row.other in self._values:
                result, met = self._judge(row)
                cells = [row.work, self._cell(row.ours), self._cell(row.other), result, row.target]
                lines.append(f"| {' | '.join(cells)} | {'yes' if met else '**no**'} |")
        return "\n".join(lines)

    def _judge(self, row: Row) -> tuple[str, bool]:
        ours, other = median(self._values[row.ours]), median(self._values[row.other])
        sign, bound, *unit = row.target.split()
        if unit:
            found = (ours - other) * (1000 if unit == ["ms"] else 1)
            shown = f"{found:+.3g} {unit[0]}"
        else:
            found = ours / other
            shown = f"{found:.2f} times"
        return shown, found >= float(bound) if sign == "≥" else found <= float(bound)

    def _cell(self, key: str) -> str:
        workload, figure = key.split(":")
        value, unit = median(self._values[key]), _UNITS.get(figure)
        if unit is None:
            value, unit = (value * 1000, " ms") if value < 1 else (value, " s")
        shown = f"{value:.3g}{unit}"
        if asked := sum(self._values.get(f"{workload}:asked", ())):
            right = sum(self._values[f"{workload}:right"])
            shown += f", accuracy {right / asked:.2f} of {asked:.0f}"
        return shown

"""From the rounds' figures to a table of medians, ratios with their intervals, and targets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from benchmarks.speed.intervals import difference, ratio
from benchmarks.speed.parts import FLAG_SETS
from benchmarks.speed.task_part import SETTINGS
from benchmarks.speed.workloads import Figures

_UNITS = {"rate": "/s", "rate alone": "/s", "share": "", "memory": " GB"}
_VERDICTS = {True: "yes", False: "**no**", None: "**undecided**"}


@dataclass(frozen=True)
class Row:
    """`ours` and `other` each name a workload and, after a colon, one of its figures."""

    work: str
    ours: str
    other: str
    target: str = ""
    """A sign and a bound on the ratio. With a unit, it bounds the difference."""


def _rows() -> Iterator[Row]:
    def against_plain(work: str, figure: str, target: str = "") -> Row:
        return Row(work, f"ours {figure}", f"plain {figure}", target)

    yield against_plain("Chat tokens, 8 streams", "chat:rate", "≥ 1.1")
    yield against_plain("Chat tokens, one stream", "chat:rate alone", "≥ 1.35")
    yield Row("Chat tokens, 8 streams, same kernels", "ours chat:rate", "same chat:rate", "≥ 0.9")
    yield against_plain("First token, one stream", "chat:first alone", "≤ 1.1")
    yield against_plain("First token, 8 streams", "chat:first")
    yield against_plain("Nothing shared", "unshared:rate", "≥ 0.95")
    yield against_plain("16 questions on a state", "state:sixteen", "≤ 1")
    yield Row("The same, against one question", "ours state:sixteen", "ours state:one", "≤ 2.5")
    yield Row("77 options, `names`", "ours names:rate", "plain letters:rate", "≥ 4")
    yield against_plain("77 options, letters", "letters:rate", "≥ 5")
    for work, figure in (("A short decision", "short"), ("A stream's longest pause", "pause")):
        work += ", against the long prompt beside it"
        yield Row(work, f"ours long:{figure}", "ours long:long", "≤ 0.2")
    yield against_plain("Start", "server:start", "≤ 1.3")
    yield against_plain("CPU time of the start", "server:cpu")
    yield against_plain("Memory", "server:memory", "≤ 2 GB")
    for flags in FLAG_SETS:
        latency = "≤ 1.15" if flags == "the default flags" else "≤ 1.3"
        for figure, target in (("latency", latency), ("rate", "≥ 0.7")):
            sides = (f"{side} {flags}:{figure}" for side in ("ours", "empty"))
            yield Row(f"Graph {figure}, {flags}", next(sides), next(sides), target)
    for name, way in (("single", "one text a call"), ("batch", "1,000 texts a call")):
        rates = f"encoder {name}:rate", f"script {name}:rate"
        yield Row(f"Encoder task against the script, {way}", *rates)
    task, theirs = "beside task:rate", "peer letters:rate"
    yield Row("77 options, model task", task, "beside plain:rate", "≥ 15")
    yield Row("77 options, model task, against the peer", task, theirs, "≥ 15")
    yield Row("77 options, `names`, against the peer", "beside names:rate", theirs, "≥ 1.2")
    yield Row("77 options, letters, against the peer", "beside letters:rate", theirs, "≥ 5")
    yield Row("16 questions, against the peer", "beside state:sixteen", "peer state:sixteen", "≤ 1")
    thoughts = ("ours thoughts:busy", "ours thoughts:idle")
    yield Row("A decision beside four thoughts, against idle", *thoughts, "≤ 3")
    yield Row("Steered tokens, against no hooks", "steered:rate", "unsteered:rate", "≥ 0.93")
    shares = ("two replica:share", "one replica:share")
    yield Row("Cached share, two replicas against one", *shares, "≥ 0.9")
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
                lines.append(f"| {' | '.join(cells)} | {met} |")
        return "\n".join(lines)

    def _judge(self, row: Row) -> tuple[str, str]:
        ours, other = self._values[row.ours], self._values[row.other]
        sign, bound, *unit = row.target.split() or ("", "")
        found = (difference if unit else ratio)(ours, other)
        shown = f"{found.value:+.2f} {unit[0]}" if unit else f"{found.value:.2f}"
        if len(ours) > 1:
            shown += f" ({found.low:.2f} to {found.high:.2f})"
        return shown, sign and _VERDICTS[found.meets(float(bound), at_least=sign == "≥")]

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

"""What the commands share: progress on standard error, results on standard output."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from bicameral.client import Version
from bicameral.errors import counted
from bicameral.schemas.tasks import ShownLabel

T = TypeVar("T")
_BAR_WIDTH = 30
SCORE_HEADER = ("rows", "accuracy", "log-loss", "Brier", "calibration error")


def progress_bar() -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True)


def tracked(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)


@contextmanager
def stage_bar() -> Iterator[Callable[[str, float], None]]:
    """Gives the call that takes a fit's stage, and the share of it that is done."""
    with Progress(console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("Starting", total=1)
        yield lambda stage, done: bar.update(line, description=stage, completed=done)


def print_version(version: Version, as_json: bool, more: Mapping[str, Any] = {}) -> None:
    """`more` is added to the JSON."""
    if as_json:
        print(version.model_copy(update=more).model_dump_json())
        return
    print(
        f"Version {version.version} of {version.task}: {'live' if version.live else version.status}"
    )
    if version.held_out:
        print_scores("held out", {version.method or "": version.held_out})
        confused = [
            [one["label"], one["choice"], str(one["rows"])]
            for one in version.held_out["confusions"]
        ]
        if confused:
            print_table(["label", "taken for", "rows"], confused)
    print_stages(version.model_dump())
    promotion, unused = version.promotion, version.unused_rows
    notes = [
        version.error,
        *baseline_notes(version.model_dump()),
        version.reason and f"It uses the {version.features}: {version.reason}.",
        unused and f"It left out {counted(unused, 'row')} whose label is not an option.",
        version.certificate and version.certificate.message,
        version.warning and f"Warning: {version.warning}.",
        version.calibrated is False and "Its probabilities are not calibrated.",
        promotion and not promotion.promoted and f"Not promoted: {promotion.reason}.",
    ]
    for note in filter(None, notes):
        print(note)


def baseline_notes(report: Mapping[str, Any]) -> list[str]:
    """What a fit learnt from, and what its accuracy is to be read against."""
    notes = []
    if (micro_f1 := (report.get("held_out") or {}).get("micro_f1")) is not None:
        notes.append(f"Accuracy is that of whole sets. Label by label, micro-F1 is {micro_f1:.3f}.")
    if report.get("held_out_by_model"):
        notes.append("Those figures are only its agreement with a model's labels.")
    if teacher := report.get("teacher"):
        sure = f"and was sure enough of {teacher['confident']}"
        notes.append(f"{teacher['model']} labelled {teacher['texts']} texts, {sure}.")
    if report.get("ngrams"):
        notes.append("It uses character n-grams beside the embedding.")
    if pool := report.get("pool"):
        verdict = "learnt from" if pool["used"] else "did not keep"
        notes.append(f"It {verdict} the pool of {pool['texts']} texts: {pool['reason']}.")
    if (accuracy := report.get("constant_accuracy")) is not None:
        notes.append(f"Always answering {report['constant_answer']!r} would score {accuracy:.3f}.")
    if labels := report.get("never_given"):
        notes.append(f"It never gave these labels: {one_line(', '.join(labels))}.")
    if count := report.get("unreadable_rows"):
        notes.append(f"It left out {counted(count, 'row')} that the encoder cannot read.")
    if count := report.get("certifying_rows"):
        notes.append(f"It left out {counted(count, 'row')}, held out to certify on.")
    return notes


def one_line(text: str, limit: int | None = None) -> str:
    """Without the control characters by which a stranger's text could drive a terminal."""
    plain = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return plain if limit is None or len(plain) <= limit else plain[: limit - 1] + "…"


def label_text(label: ShownLabel | None) -> str:
    if isinstance(label, list):
        return one_line(json.dumps(label, ensure_ascii=False))
    return "-" if label is None else one_line(label)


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
    others = (f"{scores[key]:.3f}" for key in ("brier", "calibration_error"))
    return [str(scores["rows"]), *with_intervals, *others]


def report_reading(report: Mapping[str, Any]) -> None:
    """Says in which encoding a file was read, and which of its rows were skipped or outvoted."""
    notes = [f"The file was read as {report['encoding']}."] if report.get("encoding") else []
    if report.get("bad_rows"):
        notes.append(f"Bad rows skipped: {report['bad_rows']}.")
        notes += [f"{one['row']}: {one['reason']}" for one in report["skipped_rows"]]
    if report.get("conflicts"):
        notes.append(f"Texts with conflicting labels: {report['conflicting_texts']}.")
        for one in report["conflicts"]:
            votes = (f"{label} in {', '.join(rows)}" for label, rows in one["rows"].items())
            notes.append(f"{one['label']} was kept, of {'; '.join(votes)}")
    for note in notes:
        print(one_line(note), file=sys.stderr)


def report_truncated(count: int, total: int) -> None:
    if count:
        print(f"--truncate-state cut {count} of {total} texts.", file=sys.stderr)


def print_stages(report: Mapping[str, Any]) -> None:
    """What each stage of a fit adds and costs, and the error at other thresholds."""
    if not (stages := report.get("stages")):
        return
    keys = ["stage", "model", "kept", "threshold", "share", "tokens", "accuracy", "fixed", "broken"]
    print_figures(keys, stages)
    for one in stages:
        if one["reason"]:
            verdict = "may not pay" if one["kept"] else "was dropped"
            print(f"The {one['stage']} stage {verdict}: {one_line(one['reason'])}.")
    if len(points := report["error_by_cost"]) > 1:
        print("Error against cost. To choose another point, give a stage that threshold.")
        worst = max(one["error"] for one in points) or 1
        bars = [{**one, "": "#" * round(_BAR_WIDTH * one["error"] / worst)} for one in points]
        print_figures(["stage", "threshold", "share", "tokens", "error", ""], bars)


def print_figures(keys: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    print_table(keys, [[cell(row[key]) for key in keys] for row in rows])


def cell(value: object, digits: int = 4, limit: int | None = None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "-" if value is None else one_line(str(value), limit)

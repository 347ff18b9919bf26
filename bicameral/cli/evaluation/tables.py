"""The tables of `bicameral eval`, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from bicameral.cli.output import SCORE_HEADER, cell, score_cells

Table = tuple[Sequence[str], Sequence[Sequence[str]]]

_cell = partial(cell, digits=3, limit=120)

_ACCEPTANCE = (
    "",
    "seen on this file",
    "can certify",
    "rows it was fitted to",
    "repeats",
    "rows out of scope",
    "their AUROC",
)
_ACCEPTANCE_KEYS = (
    "decidable",
    "certifiable",
    "fitted_rows",
    "repeated_rows",
    "out_of_scope_rows",
    "out_of_scope_auroc",
)
_PROMPT = ("", "median label mass", "choices changed by reversing", "mean shift by reversing")
_PROMPT_KEYS = ("median_label_mass", "reversed_choices_changed", "reversed_mean_shift")
_THINKING = ("threshold", "share that thinks", "mean tokens", "accuracy", "log-loss")
_DETAILS = {
    "stages": ("Stages", ("stage", "rows", "accuracy", "median seconds")),
    "labels": ("Labels", ("label", "rows", "precision", "recall")),
    "confusions": ("Commonest confusions", ("label", "taken for", "rows")),
    "mistakes": ("Most confident mistakes", ("row", "text", "label", "taken for", "probability")),
}


def evaluation_tables(results: Mapping[str, Any], thinking: bool, mix: float) -> dict[str, Table]:
    seconds = f"seconds{' with thinking' * thinking}, median / p95"
    scores = [
        [name, *score_cells(one), f"{one['median_seconds']:.2f} / {one['p95_seconds']:.2f}"]
        for name, one in results.items()
    ]

    def columns(keys: Sequence[str]) -> list[list[str]]:
        return [[name, *(_cell(one[key]) for key in keys)] for name, one in results.items()]

    tables: dict[str, Table] = {
        "System 1": (["", *SCORE_HEADER, seconds], scores),
        "Decidable at 5% error": (_ACCEPTANCE, columns(_ACCEPTANCE_KEYS)),
    }
    if all("micro_f1" in one for one in results.values()):
        tables["Label by label, where accuracy is of whole sets"] = (
            ("", "micro-F1"),
            columns(["micro_f1"]),
        )
    if any(one[key] is not None for one in results.values() for key in _PROMPT_KEYS):
        tables["Prompt"] = _PROMPT, columns(_PROMPT_KEYS)
    sections = {"thresholds": (f"Thinking at mix {mix:g}", _THINKING), **_DETAILS}
    for name, result in results.items():
        for key, (title, header) in sections.items():
            if rows := [list(map(_cell, one.values())) for one in result[key]]:
                tables[f"{title}: {name}"] = header, rows
    return tables

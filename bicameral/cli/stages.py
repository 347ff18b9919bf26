"""The commands' side of stages and teachers: their flags, and the plot."""

import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bicameral.data.files import check_writable
from bicameral.errors import BadRequest
from bicameral.schemas.stages import STAGES


def parse_stages(text: str) -> Any:
    """`auto`, names with commas between them, or the JSON list that the API takes."""
    if not text.lstrip().startswith("["):
        return "auto" if text == "auto" else [name.strip() for name in text.split(",")]
    return _parsed(text, "--stages")


def parse_teacher(text: str) -> Any:
    """A model's name, or the JSON object that the API takes."""
    return _parsed(text, "--teacher") if text.lstrip().startswith("{") else {"model": text}


def _parsed(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise BadRequest(f"is not JSON: {error}", flag) from None


def check_plot(path: Path) -> None:
    """Before a fit, which may take hours."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadRequest("must end in .png, .svg or .pdf", "--plot")
    if find_spec("matplotlib") is None:
        raise BadRequest("needs Matplotlib; install bicameral[eval]", "--plot")
    check_writable(path)


def plot_costs(points: Sequence[Mapping[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for stage in STAGES:
        if own := [(one["tokens"], one["error"]) for one in points if one["stage"] == stage]:
            axes.plot(*zip(*own, strict=True), "o-", label=stage)
    axes.set(xlabel="tokens for each decision", ylabel="held-out error", ylim=(0, None))
    axes.legend(title="last stage")
    figure.savefig(path, dpi=120)

"""The HTML report of an evaluation: one file, with nothing from another host."""

import base64
from collections.abc import Mapping, Sequence
from io import BytesIO

from jinja2 import Template
from matplotlib.figure import Figure

from bicameral.cli.evaluation.figures import Evaluation
from bicameral.cli.evaluation.thresholds import ThresholdPoint
from bicameral.tasks.fitting.metrics import BINS, TOLERATED_ERROR, Bin

Table = tuple[Sequence[str], Sequence[Sequence[str]]]

_PAGE: Template = Template(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Evaluation of {{ file }}</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: auto; padding: 1rem }
  table { border-collapse: collapse; display: block; overflow-x: auto }
  th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: right }
  th:first-child, td:first-child { text-align: left }
  img { max-width: 100% }
</style>
<h1>Evaluation of {{ file }}</h1>
<p>{{ subject }}</p>
{% for title, (header, rows) in tables.items() %}
<h2>{{ title }}</h2>
<table>
<tr>{% for cell in header %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
{% endfor %}
<p>Intervals are at 95%. Calibration error is the mean gap between confidence and accuracy over
{{ bins }} bins. Those figures leave out the rows that are out of scope.</p>
<p>"Seen on this file" is the largest share of its rows, surest first, of which at most 5% were
wrong. It is no promise: on other rows, that threshold fails about half the time. "Can certify" is
the share that holds with 90% confidence on traffic like this file. In both, an accepted row that is
out of scope is an error, and a repeat or a row that the task was fitted to counts only if it is
wrong.</p>
{% for title, picture in pictures.items() %}
<h2>{{ title }}</h2>
<img alt="{{ title }}" src="data:image/svg+xml;base64,{{ picture }}">
{% endfor %}
</html>
""",
    autoescape=True,
)


def html_report(
    file: str,
    subject: str,
    tables: Mapping[str, Table],
    evaluations: Mapping[str, Evaluation],
) -> bytes:
    pictures = {
        "Reliability": _reliability({name: one.bins for name, one in evaluations.items()}),
        "Error against coverage": _coverage(evaluations),
    }
    if curves := {name: one.thinking for name, one in evaluations.items() if one.thinking}:
        pictures["Accuracy against thinking tokens"] = _thinking(curves)
    page = _PAGE.render(file=file, subject=subject, tables=tables, pictures=pictures, bins=BINS)
    return page.encode()


def _reliability(reliabilities: Mapping[str, list[Bin]]) -> str:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="calibrated")
    for name, bins in reliabilities.items():
        confidence, accuracy = [one.confidence for one in bins], [one.accuracy for one in bins]
        (line,) = axes.plot(confidence, accuracy, label=name.replace("$", r"\$"))
        sizes = [8 + 400 * one.rows / sum(each.rows for each in bins) for one in bins]
        axes.scatter(confidence, accuracy, sizes, color=line.get_color())
    axes.set(xlabel="top probability (a dot's area is its share of the rows)", ylabel="accuracy")
    axes.legend()
    return _encoded(figure)


def _coverage(evaluations: Mapping[str, Evaluation]) -> str:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(TOLERATED_ERROR, linestyle=":", color="grey", label="5% error")
    for name, evaluation in evaluations.items():
        axes.plot(*evaluation.coverage_curve, label=name.replace("$", r"\$"))
    axes.set(xlabel="share of rows accepted, surest first", ylabel="error among them", xlim=(0, 1))
    axes.legend()
    return _encoded(figure)


def _thinking(curves: Mapping[str, list[ThresholdPoint]]) -> str:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        tokens, accuracy = [p.mean_tokens for p in points], [p.accuracy for p in points]
        axes.plot(tokens, accuracy, "o-", label=name.replace("$", r"\$"))
    axes.set(xlabel="mean thinking tokens for a row", ylabel="accuracy")
    axes.legend()
    return _encoded(figure)


def _encoded(figure: Figure) -> str:
    picture = BytesIO()
    figure.savefig(picture, format="svg")
    return base64.b64encode(picture.getvalue()).decode()

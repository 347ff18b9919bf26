"""`bicameral eval`. SciPy is imported only once it runs."""

import asyncio
import json
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from bicameral.api.dialects.decision_fields import DecisionControls
from bicameral.cli import options as opt
from bicameral.cli.labelled_run import LabelledRun, Thinks
from bicameral.cli.output import SCORE_HEADER, print_table, score_cells
from bicameral.cli.question_flags import QuestionFlags
from bicameral.config.validation import validate
from bicameral.data.files import check_writable, replace_file
from bicameral.data.questions import Columns

_CURVE_HEADER = ("threshold", "share that thinks", "mean tokens", "accuracy", "log-loss")

Several = Annotated[str | None, typer.Option(help="Several, separated by commas, are compared.")]


def evaluate(
    file: opt.File,
    question: opt.QuestionText = None,
    kind: opt.KindName = None,
    options: opt.Options = None,
    task: opt.TaskName = None,
    readout: Several = None,
    layout: Several = None,
    strategy: Several = None,
    examples: Annotated[
        Path | None, typer.Option(help="A file of rows to show as examples.")
    ] = None,
    thinking: Thinks = False,
    think_budget: opt.ThinkBudget = None,
    report: Path = Path("report.html"),
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
    question_column: opt.QuestionColumn = None,
    limit: opt.Limit = None,
    url: str = opt.DEFAULT_URL,
    model: opt.ModelName = None,
    concurrency: opt.Concurrency = 16,
    as_json: opt.AsJson = False,
) -> None:
    """Measure a running server's accuracy and calibration on labelled rows."""
    import numpy as np

    from bicameral.jobs.report import Table, html_report
    from bicameral.training.metrics import reliability, score
    from bicameral.training.thresholds import threshold_curve

    check_writable(report)
    listed = {"readout": readout, "layout": layout, "strategy": strategy}
    axes = {k: dict.fromkeys(map(str.strip, text.split(","))) for k, text in listed.items() if text}
    variants = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for variant in variants:
        validate(DecisionControls, variant)
    columns = Columns(state_column, label_column, question_column)
    flags = QuestionFlags(question, kind, options, columns, task)
    job = LabelledRun(file, flags, limit, url, model, concurrency, thinking, think_budget, examples)
    query, info, answers, found = asyncio.run(job.ask(variants))

    names = [
        ", ".join(one.values()) or (f"task {run.task}" if run.task else "defaults")
        for one, run in zip(variants, found, strict=True)
    ]
    runs = dict(zip(names, found, strict=True))
    mix = info["defaults"]["mix"]
    curves = {
        name: threshold_curve(r.system1, r.thoughts, answers, mix)
        for name, r in runs.items()
        if r.thoughts
    }
    results = {
        name: {
            **asdict(score(run.system1, answers)),
            "median_seconds": float(np.median(run.seconds)),
            "p95_seconds": float(np.quantile(run.seconds, 0.95)),
            "thresholds": [asdict(point) for point in curves.get(name, [])],
        }
        for name, run in runs.items()
    }
    cells = [
        [name, *score_cells(r), f"{r['median_seconds']:.2f} / {r['p95_seconds']:.2f}"]
        for name, r in results.items()
    ]
    header = ["", *SCORE_HEADER, f"seconds{' with thinking' * thinking}, median / p95"]
    tables: dict[str, Table] = {"System 1": (header, cells)}
    for name, points in curves.items():
        rows = [[f"{value:.3g}" for value in asdict(point).values()] for point in points]
        tables[f"Thinking at mix {mix:g}: {name}"] = (_CURVE_HEADER, rows)
    asked = query.question or "Each row has its own question."
    subject = f"{asked} ({info['model']}, {len(answers)} rows)"
    bins = {name: reliability(run.system1, answers) for name, run in runs.items()}
    replace_file(report, html_report(file.name, subject, tables, bins, curves))
    if as_json:
        print(json.dumps({"model": info["model"], "report": str(report), "results": results}))
        return
    for title, table in tables.items():
        print(title)
        print_table(*table)
    print(f"Report: {report}")

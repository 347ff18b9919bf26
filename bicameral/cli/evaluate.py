"""`bicameral eval`. SciPy is imported only once it runs."""

import asyncio
import json
import sys
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli import options as opt
from bicameral.cli.evaluation.label_mass import LABEL_MASS_REMEDY, label_mass_problem
from bicameral.cli.evaluation.labelled_run import LabelledRun, Thinks
from bicameral.cli.evaluation.tables import evaluation_tables
from bicameral.cli.output import print_table
from bicameral.cli.question_flags import QuestionFlags
from bicameral.config.validation import validate
from bicameral.data.columns import Columns
from bicameral.data.files import check_writable, replace_file

Several = Annotated[str | None, typer.Option(help="Several, separated by commas, are compared.")]


def evaluate(
    file: opt.File,
    question: opt.QuestionText = None,
    kind: opt.KindName = None,
    options: opt.OptionsOrLabels = None,
    task: opt.TaskName = None,
    readout: Several = None,
    layout: Several = None,
    strategy: Several = None,
    shortlist: opt.Shortlist = None,
    examples: Annotated[
        Path | None, typer.Option(help="A file of rows to show as examples.")
    ] = None,
    thinking: Thinks = False,
    think_budget: opt.ThinkBudget = None,
    reverse: Annotated[
        bool, typer.Option(help="Ask a choice again with its options reversed, for order bias.")
    ] = True,
    report: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
    label_separator: opt.LabelSeparator = None,
    question_column: opt.QuestionColumn = None,
    header: opt.Header = True,
    rows_key: opt.RowsKey = None,
    truncate_state: opt.TruncateState = None,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    skip_bad_rows: opt.SkipBadRows = False,
    none_label: opt.NoneLabel = None,
    limit: opt.Limit = None,
    url: opt.Url = opt.DEFAULT_URL,
    model: opt.ModelName = None,
    concurrency: opt.Concurrency = 16,
    as_json: opt.AsJson = False,
) -> None:
    """Measure a running server's accuracy and calibration on labelled rows."""
    from bicameral.api.dialects.decision_fields import DecisionControls
    from bicameral.cli.evaluation.figures import ChoiceEvaluation, SetEvaluation
    from bicameral.cli.evaluation.report import html_report

    check_writable(report)
    listed = {"readout": readout, "layout": layout, "strategy": strategy}
    axes = {k: dict.fromkeys(map(str.strip, text.split(","))) for k, text in listed.items() if text}
    variants = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for variant in variants:
        validate(DecisionControls, variant)
    columns = Columns(
        state=state_column or (),
        question=question_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    ).with_labels(label_column, label_separator)
    flags = QuestionFlags(question, kind, options, columns, task, none_label)
    asking = url, model, concurrency, thinking, think_budget, examples, reverse, shortlist
    job = LabelledRun(file, flags, limit, *asking)
    query, info, answers, found, reading = asyncio.run(job.ask(variants))

    names = [
        ", ".join(one.values()) or (f"task {run.task}" if run.task else "defaults")
        for one, run in zip(variants, found, strict=True)
    ]
    runs = dict(zip(names, found, strict=True))
    mix = info["defaults"]["mix"]
    kind_of = SetEvaluation if query.kind == "multilabel" else ChoiceEvaluation
    evaluations = {name: kind_of(run, query, answers, mix) for name, run in runs.items()}
    results = {name: one.figures for name, one in evaluations.items()}
    tables = evaluation_tables(results, thinking, mix)
    asked = query.question or "Each row has its own question."
    subject = f"{asked} ({info['model']}, {len(answers)} rows)"
    replace_file(report, html_report(file.name, subject, tables, evaluations))
    for name, result in results.items():
        if fitted := result["fitted_rows"]:
            flatters = "which flatter its accuracy, and cannot certify it"
            print(f"The task was fitted to {fitted} of these rows, {flatters}.", file=sys.stderr)
        if problem := label_mass_problem(result["median_label_mass"]):
            print(f"Warning ({name}): {problem}. {LABEL_MASS_REMEDY}.", file=sys.stderr)
    if as_json:
        summary = {"model": info["model"], "report": str(report), "results": results}
        print(json.dumps(summary | reading))
        return
    for title, table in tables.items():
        print(title)
        print_table(*table)
    print(f"Report: {report}")

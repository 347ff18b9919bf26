"""`bicameral calibrate`. SciPy is imported only once it runs."""

import asyncio
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from bicameral.cli import options as opt
from bicameral.cli.evaluation.calibration_file import (
    check_same_prompts,
    existing_calibration,
    with_temperature,
)
from bicameral.cli.evaluation.labelled_run import LabelledRun, Thinks
from bicameral.cli.output import print_scores
from bicameral.cli.question_flags import QuestionFlags
from bicameral.data.columns import Columns
from bicameral.data.files import check_writable, replace_file


def calibrate(
    file: opt.File,
    question: opt.QuestionText = None,
    kind: opt.SingleKindName = None,
    options: opt.OptionsOrLabels = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("calibration.json"),
    thinking: Thinks = False,
    think_budget: opt.ThinkBudget = None,
    state_column: opt.StateColumn = None,
    label_column: Annotated[
        str | None, typer.Option(help="Default: label, answer or category.")
    ] = None,
    question_column: opt.QuestionColumn = None,
    header: opt.Header = True,
    rows_key: opt.RowsKey = None,
    truncate_state: opt.TruncateState = None,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    skip_bad_rows: opt.SkipBadRows = False,
    limit: opt.Limit = None,
    url: opt.Url = opt.DEFAULT_URL,
    model: opt.ModelName = None,
    concurrency: opt.Concurrency = 16,
    as_json: opt.AsJson = False,
) -> None:
    """Fit one kind's temperature on a running server. With --thinking, advise threshold and mix."""
    from bicameral.cli.evaluation.thresholds import recommend
    from bicameral.tasks.fitting import calibration
    from bicameral.tasks.fitting.metrics import score

    check_writable(out)
    existing = existing_calibration(out)
    columns = Columns(
        state=state_column or (),
        label=label_column,
        question=question_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    flags = QuestionFlags(question, kind, options, columns)
    job = LabelledRun(file, flags, limit, url, model, concurrency, thinking, think_budget)
    query, info, answers, (run,), reading = asyncio.run(
        job.ask(None, partial(check_same_prompts, existing))
    )
    fitted = calibration.calibrate(run.system1, answers)
    temperature = info["temperatures"][query.kind] * fitted.factor
    replace_file(out, with_temperature(existing, info, query.kind, temperature, query.options))

    compared = {"before": run.system1, "held_out": fitted.held_out}
    scores = {name: asdict(score(one, answers)) for name, one in compared.items()}
    advice: dict[str, Any] = {}
    if run.thoughts:
        threshold, mix = recommend(fitted.held_out, run.thoughts, answers)
        auto = {"thinking": "auto", "threshold": threshold, "mix": mix}
        advice = auto if threshold else {"thinking": "off"}
    if as_json:
        result = {"out": str(out), "kind": query.kind, "temperature": temperature}
        print(json.dumps({**result, **scores, "advice": advice, **reading}))
        return
    print_scores("", {name.replace("_", " "): one for name, one in scores.items()})
    print(f"The temperature of {query.kind} is {temperature:.3g}. Under the model's decide, set:")
    print("\n".join(f"  {key}: {value}" for key, value in {"calibration": out, **advice}.items()))
    if query.kind == "choice" and (default := info["defaults"]["strategy"]) not in (
        "single",
        "rotate",
    ):
        print(f"It was fitted to single passes: where {default} makes more, calibrated is false.")
    if advice and query.kind == "score":
        print("A score thinks only if its request says so: send these as request fields too.")

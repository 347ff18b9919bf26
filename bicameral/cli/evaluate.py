"""`bicameral eval` and `bicameral calibrate`. SciPy is imported only once a command runs."""

import asyncio
import json
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.api.additions import DecisionControls
from bicameral.cli import questions as q
from bicameral.cli.output import (
    SCORE_HEADER,
    check_writable,
    print_table,
    progress_bar,
    score_cells,
)
from bicameral.errors import BadFile, BadRequest
from bicameral.offline.cases import Asking, Columns
from bicameral.offline.client import Client
from bicameral.saving import replace_file
from bicameral.validation import validate

if TYPE_CHECKING:
    from bicameral.offline.evaluate import Run
    from bicameral.offline.metrics import Ints

_LEAST_TO_CALIBRATE = 20
_CURVE_HEADER = ("threshold", "share that thinks", "mean tokens", "accuracy", "log-loss")

Several = Annotated[str | None, typer.Option(help="Several, separated by commas, are compared.")]
Thinks = Annotated[bool, typer.Option("--thinking", help="Let every row think too.")]


@dataclass(frozen=True)
class _Job:
    file: Path
    wish: q.Wish
    limit: int | None
    url: str
    model: str | None
    concurrency: int
    thinking: bool
    think_budget: int | None
    examples: Path | None = None

    async def ask(
        self, variants: list[dict[str, str]] | None
    ) -> tuple[Asking, dict[str, Any], "Ints", list["Run"]]:
        """With no variants, single passes without a task: those are what a temperature divides."""
        import numpy as np

        from bicameral.offline.evaluate import run

        if self.think_budget is not None and not self.thinking:
            raise BadRequest("needs --thinking", "--think-budget")
        async with Client(self.url, self.concurrency) as client:
            asking, info = await self.wish.on_server(client, self.file, self.model, labelled=True)
            rows = list(islice(asking.columns.rows(self.file), self.limit))
            answers = np.array([asking.answer(row) for row in rows])
            for row in rows:
                asking.body(row)
            if variants is None:
                _check_enough(self.file, answers)
                variants = [{"strategy": "single"}]
            shown = [
                {
                    "state": asking.columns.state_of(row),
                    "answer": asking.options[asking.answer(row)],
                }
                for row in (asking.columns.rows(self.examples) if self.examples else ())
            ]
            mode = "on" if self.thinking else "off"
            fields = {
                "model": self.model,
                "thinking": mode,
                "think_budget": self.think_budget,
                "examples": shown,
            }
            with progress_bar() as bar:
                advance = partial(
                    bar.advance, bar.add_task("Asking", total=len(rows) * len(variants))
                )
                runs = [await run(client, asking, rows, fields | one, advance) for one in variants]
        return asking, info, answers, runs


def evaluate(
    file: q.File,
    question: q.QuestionText = None,
    kind: q.KindName = None,
    options: q.Options = None,
    task: q.TaskName = None,
    readout: Several = None,
    layout: Several = None,
    strategy: Several = None,
    examples: Annotated[
        Path | None, typer.Option(help="A file of rows to show as examples.")
    ] = None,
    thinking: Thinks = False,
    think_budget: q.ThinkBudget = None,
    report: Path = Path("report.html"),
    state_column: q.StateColumn = None,
    label_column: q.LabelColumn = None,
    question_column: q.QuestionColumn = None,
    limit: q.Limit = None,
    url: str = q.USUAL_URL,
    model: q.ModelName = None,
    concurrency: q.Concurrency = 16,
    as_json: q.AsJson = False,
) -> None:
    """Measure a running server's accuracy and calibration on labelled rows."""
    import numpy as np

    from bicameral.offline.evaluate import threshold_curve
    from bicameral.offline.metrics import reliability, score
    from bicameral.offline.report import Table, html_report

    check_writable(report)
    listed = {"readout": readout, "layout": layout, "strategy": strategy}
    axes = {
        key: list(dict.fromkeys(map(str.strip, text.split(","))))
        for key, text in listed.items()
        if text
    }
    variants = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for variant in variants:
        validate(DecisionControls, variant)
    wish = q.Wish(
        question, kind, options, Columns(state_column, label_column, question_column), task
    )
    job = _Job(file, wish, limit, url, model, concurrency, thinking, think_budget, examples)
    asking, info, answers, found = asyncio.run(job.ask(variants))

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
    tables: dict[str, Table] = {
        "System 1": (
            ["", *SCORE_HEADER, f"seconds{' with thinking' * thinking}, median / p95"],
            cells,
        )
    }
    for name, points in curves.items():
        rows = [[f"{value:.3g}" for value in asdict(point).values()] for point in points]
        tables[f"Thinking at mix {mix:g}: {name}"] = (_CURVE_HEADER, rows)
    asked = asking.question or "Each row has its own question."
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


def calibrate(
    file: q.File,
    question: q.QuestionText = None,
    kind: q.KindName = None,
    options: q.Options = None,
    out: Path = Path("calibration.json"),
    thinking: Thinks = False,
    think_budget: q.ThinkBudget = None,
    state_column: q.StateColumn = None,
    label_column: q.LabelColumn = None,
    question_column: q.QuestionColumn = None,
    limit: q.Limit = None,
    url: str = q.USUAL_URL,
    model: q.ModelName = None,
    concurrency: q.Concurrency = 16,
    as_json: q.AsJson = False,
) -> None:
    """Fit one kind's temperature on a running server. With --thinking, advise threshold and mix."""
    from bicameral.offline import calibrate as fitting
    from bicameral.offline.evaluate import recommend
    from bicameral.offline.metrics import score

    check_writable(out)
    existing = fitting.existing_calibration(out)
    wish = q.Wish(question, kind, options, Columns(state_column, label_column, question_column))
    job = _Job(file, wish, limit, url, model, concurrency, thinking, think_budget)
    asking, info, answers, (run,) = asyncio.run(job.ask(None))
    fitted = fitting.calibrate(run.system1, answers)
    temperature = info["temperatures"][asking.kind] * fitted.factor
    served = {name: value for name, value in info["temperatures"].items() if value != 1}
    replace_file(out, fitting.with_temperature(existing, served, asking.kind, temperature))

    scores = {
        "before": asdict(score(run.system1, answers)),
        "held_out": asdict(score(fitted.held_out, answers)),
    }
    advice: dict[str, Any] = {}
    if run.thoughts:
        threshold, mix = recommend(fitted.held_out, run.thoughts, answers)
        advice = (
            {"thinking": "auto", "threshold": threshold, "mix": mix}
            if threshold
            else {"thinking": "off"}
        )
    if as_json:
        print(
            json.dumps(
                {
                    "out": str(out),
                    "kind": asking.kind,
                    "temperature": temperature,
                    **scores,
                    "advice": advice,
                }
            )
        )
        return
    print_table(
        ["", *SCORE_HEADER],
        [[name.replace("_", " "), *score_cells(one)] for name, one in scores.items()],
    )
    print(f"The temperature of {asking.kind} is {temperature:.3g}. Under the model's decide, set:")
    print("\n".join(f"  {key}: {value}" for key, value in {"calibration": out, **advice}.items()))
    if advice and asking.kind == "score":
        print(
            "A score thinks only if its request says so: send these as fields of the request too."
        )


def _check_enough(file: Path, answers: "Ints") -> None:
    if len(answers) < _LEAST_TO_CALIBRATE or len(Counter(answers.tolist())) < 2:
        raise BadFile(f"{file} needs at least {_LEAST_TO_CALIBRATE} rows, with more than one label")

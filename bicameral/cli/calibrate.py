"""`bicameral calibrate`. SciPy is imported only once it runs."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bicameral.cli import questions as q
from bicameral.cli.labelled_run import LabelledRun, Thinks
from bicameral.cli.output import (
    SCORE_HEADER,
    check_writable,
    print_table,
    score_cells,
)
from bicameral.offline.cases import Columns
from bicameral.saving import replace_file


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
    job = LabelledRun(file, wish, limit, url, model, concurrency, thinking, think_budget)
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

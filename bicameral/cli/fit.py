"""`bicameral fit`. It runs an engine of its own, so its features are those that are served."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bicameral.backend.output_capture import captured_output
from bicameral.cli import options as opt
from bicameral.cli.output import print_scores, progress_bar
from bicameral.cli.question_flags import QuestionFlags
from bicameral.config.environment import set_local_environment
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import Config, parse_config
from bicameral.data.labelled_rows import LabelledRow, usable_rows
from bicameral.data.questions import Columns
from bicameral.decision.readouts import find_readout
from bicameral.decision.types import Question
from bicameral.errors import BadRequest
from bicameral.tasks.folder import check_task_folder, write_task
from bicameral.tasks.task import Task

# Hidden states come from one engine, which must compute all of them.
_NOT_FOR_FITTING = ("data_parallel_size", "kv_sharing_fast_prefill")


def fit(
    file: opt.File,
    question: Annotated[str, typer.Option(help="What the labels answer.")],
    out: Annotated[Path, typer.Option(help="The task's folder. Its name is the task's.")],
    kind: opt.KindName = None,
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
    config: Annotated[
        Path | None, typer.Option(help="The config that will serve the task. As for `serve`.")
    ] = None,
    model: opt.ModelName = None,
    compare: Annotated[bool, typer.Option(help="Try a corrected prior and examples too.")] = True,
    overwrite: Annotated[bool, typer.Option(help="Replace the task in --out.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Fit a task to labelled rows. No server is needed."""
    flags = QuestionFlags(question, kind, None, Columns(state_column, label_column))
    query = flags.query(file, {}, labelled=True)
    rows = [
        LabelledRow(row, query.columns.state_of(row), query.answer(row))
        for row in query.columns.rows(file)
    ]
    rows = usable_rows(rows, query.options, file)
    out = out.resolve()
    check_task_folder(out, overwrite)
    settings = parse_config(application_args(choose_config(config))[0])
    chosen = settings.find_model(model)
    find_readout(chosen.decide.readout)
    if not chosen.decide.enabled:
        raise BadRequest(f"decisions are turned off for {chosen.name}", "--model")
    # The tasks that exist are not needed, and their folder may not be there yet.
    decide = chosen.decide.model_copy(update={"tasks": None})
    engine = {key: value for key, value in chosen.engine.items() if key not in _NOT_FOR_FITTING}
    chosen = chosen.model_copy(update={"decide": decide, "engine": engine})

    set_local_environment()
    # Without this, SIGTERM would leave the engine's process running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    asked = Question(query.kind, question, query.options)
    task, classifier = asyncio.run(_fit(settings, chosen, asked, rows, compare))
    write_task(out, task, classifier)
    report = task.report
    if as_json:
        print(json.dumps({"out": str(out), **report}))
        return
    scores = {**report["compared"], f"kept: {report['chosen']}": report["held_out"]}
    print_scores("held out", scores)
    for method, cause in report["skipped"].items():
        print(f"Not tried: {method}, because {cause}")
    print(f"A server takes every subfolder of {out.parent} for a task.")
    print(f"To serve it, set this under the model's decide, and restart:\n  tasks: {out.parent}")


async def _fit(
    settings: Config, model: ModelConfig, question: Question, rows: list[LabelledRow], compare: bool
) -> tuple[Task, bytes | None]:
    from bicameral.jobs.fit_task import TaskFitter

    print(f"Loading {model.source}", file=sys.stderr)
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with captured_output(lambda _: None, show=False):
        from bicameral.backend.engine import VllmEngine

        engine = VllmEngine(model, settings.media)
        if engine.spec is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "--model")
        await engine.start()
    try:
        with progress_bar() as bars:

            def bar(title: str, total: int) -> Callable[[], None]:
                return partial(bars.advance, bars.add_task(title, total=total))

            fitter = TaskFitter(engine.reader, model, engine.spec, question, rows, bar)
            return await fitter.fit(compare)
    finally:
        await engine.stop()

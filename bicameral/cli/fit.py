"""`bicameral fit`. It runs an engine of its own, so its features are those that are served."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bicameral.cli import questions as q
from bicameral.cli.config_file import application_args, chosen_config
from bicameral.cli.output import (
    SCORE_HEADER,
    check_writable,
    print_table,
    progress_bar,
    score_cells,
)
from bicameral.config import Config, ModelConfig, parse_config
from bicameral.decision.tasks import HEAD_FILE, TASK_FILE, Task
from bicameral.decision.types import Question
from bicameral.environment import stay_local
from bicameral.errors import BadFile, BadRequest
from bicameral.offline.cases import Columns
from bicameral.output_capture import captured_output

if TYPE_CHECKING:
    from bicameral.offline.fit import Labelled

# Hidden states come from one engine, which must compute all of them.
_NOT_FOR_FITTING = ("data_parallel_size", "kv_sharing_fast_prefill")


def fit(
    file: q.File,
    question: Annotated[str, typer.Option(help="What the labels answer.")],
    out: Annotated[Path, typer.Option(help="The task's folder. Its name is the task's.")],
    kind: q.KindName = None,
    state_column: q.StateColumn = None,
    label_column: q.LabelColumn = None,
    config: Annotated[
        Path | None, typer.Option(help="The config that will serve the task. As for `serve`.")
    ] = None,
    model: q.ModelName = None,
    compare: Annotated[bool, typer.Option(help="Try a corrected prior and examples too.")] = True,
    overwrite: Annotated[bool, typer.Option(help="Replace the task in --out.")] = False,
    as_json: q.AsJson = False,
) -> None:
    """Fit a task to labelled rows. No server is needed."""
    from bicameral.offline.fit import Labelled, usable_rows, write_task

    wish = q.Wish(question, kind, None, Columns(state_column, label_column))
    asking = wish.asking(file, {}, labelled=True)
    rows = [
        Labelled(row, asking.columns.state_of(row), asking.answer(row))
        for row in asking.columns.rows(file)
    ]
    rows = usable_rows(rows, asking.options, file)
    out = out.resolve()
    _check_free(out, overwrite)
    settings = parse_config(application_args(chosen_config(config))[0])
    chosen = settings.find_model(model)
    if not chosen.decide.enabled:
        raise BadRequest(f"decisions are turned off for {chosen.name}", "--model")
    # The tasks that exist are not needed, and their folder may not be there yet.
    decide = chosen.decide.model_copy(update={"tasks": None})
    flags = {key: value for key, value in chosen.engine.items() if key not in _NOT_FOR_FITTING}
    chosen = chosen.model_copy(update={"decide": decide, "engine": flags})

    stay_local()
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # Or the engine would be left running.
    task, head = asyncio.run(
        _fit(settings, chosen, Question(asking.kind, question, asking.options), rows, compare)
    )
    write_task(out, task, head)
    report = task.report
    if as_json:
        print(json.dumps({"out": str(out), **report}))
        return
    scores = {**report["compared"], f"kept: {report['chosen']}": report["held_out"]}
    print_table(
        ["held out", *SCORE_HEADER], [[name, *score_cells(one)] for name, one in scores.items()]
    )
    for method, cause in report["skipped"].items():
        print(f"Not tried: {method}, because {cause}")
    print(f"A server takes every subfolder of {out.parent} for a task.")
    print(f"To serve it, set this under the model's decide, and restart:\n  tasks: {out.parent}")


async def _fit(
    settings: Config, model: ModelConfig, question: Question, rows: list["Labelled"], compare: bool
) -> tuple[Task, bytes | None]:
    from bicameral.offline.fit import Fitter

    print(f"Loading {model.source}", file=sys.stderr)
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with captured_output(lambda _: None, show=False):
        from bicameral.backend.engine import VllmEngine

        engine = VllmEngine(model, settings.media)
        if engine.card is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "--model")
        await engine.start()
    try:
        with progress_bar() as bars:

            def bar(title: str, total: int) -> Callable[[], None]:
                return partial(bars.advance, bars.add_task(title, total=total))

            return await Fitter(engine.reader, model, engine.card, question, rows, bar).fit(compare)
    finally:
        await engine.stop()


def _check_free(out: Path, overwrite: bool) -> None:
    check_writable(out.with_name(f".{out.name}.probe"))
    if out.name.startswith((".", "__")):
        raise BadFile(f"a server skips a folder named {out.name}")
    held = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_file() or held - {TASK_FILE, HEAD_FILE}:
        raise BadFile(f"{out} is not a task's folder; name a new one")
    if held and not overwrite:
        raise BadFile(f"{out} holds a task; pass --overwrite to replace it")

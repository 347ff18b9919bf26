"""`bicameral fit`: on a running server, or into a folder with models of its own."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import print_scores, print_version, report_truncated, stage_bar
from bicameral.cli.question_flags import QuestionFlags
from bicameral.cli.uploads import checked_upload
from bicameral.client import Client, Version
from bicameral.client.asynchronous import Settings
from bicameral.config.environment import set_local_environment
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import Config, parse_config
from bicameral.data.columns import Columns
from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.data.questions import is_none
from bicameral.data.sources import Source
from bicameral.decision.readouts import find_readout
from bicameral.errors import BadFile, BadRequest
from bicameral.tasks.folder import check_task_folder, write_task
from bicameral.tasks.settings import Features, FitRequest
from bicameral.tasks.version import TaskVersion

if TYPE_CHECKING:
    from bicameral.jobs.fitting.training_set import TrainingSet

Promote = Literal["true", "false", "if_better"]
_PROMOTE: dict[Promote, bool | Literal["if_better"]] = {
    "true": True,
    "false": False,
    "if_better": "if_better",
}


def fit(
    file: Annotated[Path | None, typer.Argument(help=opt.FILE_FORMATS)] = None,
    question: Annotated[str | None, typer.Option(help="What the labels answer.")] = None,
    url: Annotated[str | None, typer.Option(help="The running server to fit on.")] = None,
    task: Annotated[str | None, typer.Option(help="Its name there. Default: the file's.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="With no server: the task's folder, and so its name.")
    ] = None,
    features: Features = "auto",
    promote: Annotated[
        Promote | None, typer.Option(help="With --url: make the version live. Default: true.")
    ] = None,
    kind: opt.KindName = None,
    options: opt.OptionsOrLabels = None,
    none_label: opt.NoneLabel = None,
    use_model_labels: Annotated[
        bool, typer.Option("--use-model-labels", help="With --url: learn from System 2 too.")
    ] = False,
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
    header: opt.Header = True,
    rows_key: opt.RowsKey = None,
    truncate_state: opt.TruncateState = None,
    config: Annotated[
        Path | None, typer.Option(help="With --out: the config that will serve the task.")
    ] = None,
    model: opt.ModelName = None,
    compare: Annotated[
        bool, typer.Option(help="With --out: try a corrected prior and examples too.")
    ] = True,
    overwrite: Annotated[bool, typer.Option(help="Replace the task in --out.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Fit a task to labelled rows, on a running server (--url) or into a folder (--out)."""
    if (url is None) == (out is None):
        raise BadRequest("give exactly one of --url and --out")
    columns = Columns(state_column or (), label_column, None, header, rows_key, truncate_state)
    if url is not None:
        _refuse(
            {"--config": config, "--no-compare": not compare, "--overwrite": overwrite}, "--out"
        )
        given = {
            "question": question,
            "kind": kind,
            "options": options,
            "model": model,
            "none_label": none_label,
        }
        settings = Settings(**{key: value for key, value in given.items() if value})  # type: ignore[typeddict-item]
        request = FitRequest(
            features=features,
            promote=_PROMOTE[promote or "true"],
            use_model_labels=use_model_labels,
        )
        print_version(_fit_on_server(url, task, file, columns, settings, request), as_json)
        return
    _refuse({"--task": task, "--promote": promote, "--use-model-labels": use_model_labels}, "--url")
    if file is None or question is None or out is None:
        raise BadRequest("needs a file and --question", "--out")
    data = _read(file, QuestionFlags(question, kind, options, columns, none_label=none_label))
    check_task_folder(out := out.resolve(), overwrite)
    served = parse_config(application_args(choose_config(config))[0])
    chosen = served.find_model(model)
    find_readout(chosen.decide.readout)
    if not chosen.decide.enabled:
        raise BadRequest(f"decisions are turned off for {chosen.name}", "--model")
    has_names = served.encoder and features != "model" and data.kind == "choice"
    if data.shortfall and not has_names:
        raise BadFile(data.shortfall)

    set_local_environment()
    # Without this, SIGTERM would leave the engine's process running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    version = asyncio.run(_fit_here(served, chosen, data, features, compare))
    write_task(out, version)
    _print_report(out, version, as_json)


def _refuse(flags: dict[str, object], needed: str) -> None:
    for flag in filter(flags.get, flags):
        raise BadRequest(f"applies only with {needed}", flag)


def _fit_on_server(
    url: str,
    name: str | None,
    file: Path | None,
    columns: Columns,
    settings: Settings,
    request: FitRequest,
) -> Version:
    if (name := name or (Source(file).name.stem if file else None)) is None:
        raise BadRequest("give a file of rows, or --task to fit the rows that the server has")
    reading = checked_upload(file, columns)
    with Client(url) as client, stage_bar() as report:
        client.put_task(name, **settings)
        if file:
            client.add_rows(name, file, **reading)
        return client.fit(
            name,
            features=request.features,
            promote=request.promote,
            use_model_labels=request.use_model_labels,
            on_progress=lambda one: report(one.stage or "Starting", one.progress),
        )


def _read(file: Path, flags: QuestionFlags) -> "TrainingSet":
    from bicameral.jobs.fitting.training_set import TrainingSet

    flags.check(labelled=True)
    query = flags.query(file, {}, labelled=True)
    rows, outside, truncated = [], set(), []
    for row in query.columns.rows(file):
        truncated.append(query.columns.is_truncated(row))
        if is_none(row.text(query.columns.label or ""), flags.none_label):
            outside.add(query.columns.state_of(row))
        else:
            origin = f"{file}, row {row.number}"
            rows.append(LabelledRow(origin, query.columns.state_of(row), query.answer(row)))
    report_truncated(sum(truncated), len(truncated))
    asks = query.kind, flags.question or "", query.options, distinct_rows(rows)
    return TrainingSet(*asks, {}, flags.none_label, str(file), sorted(outside))


async def _fit_here(
    config: Config, model: ModelConfig, data: "TrainingSet", features: Features, compare: bool
) -> TaskVersion:
    from bicameral.jobs.fitting.fit import fit_task
    from bicameral.jobs.fitting.resources import Resources
    from bicameral.jobs.local_models import LocalModels

    async with AsyncExitStack() as cleanup:
        models, report = LocalModels(config, cleanup), cleanup.enter_context(stage_bar())
        resources = Resources(config, model, models, progress=report)
        return await fit_task(data, features, resources, compare)


def _print_report(out: Path, version: TaskVersion, as_json: bool) -> None:
    report = version.task.report
    if as_json:
        print(json.dumps({"out": str(out), **report}))
        return
    if report["held_out"]:
        kept = {f"kept: {report['chosen']}": report["held_out"]}
        print_scores("held out", report["compared"] | kept)
    if reason := report.get("reason"):
        print(f"It uses the {'encoder' if report['chosen'] == 'encoder' else 'model'}: {reason}.")
    for method, cause in report["skipped"].items():
        print(f"Not tried: {method}, because {cause}")
    print(f"A server takes every subfolder of {out.parent} for a task.")
    print(f"To serve it, set this under the model's decide:\n  tasks: {out.parent}")
    print(f"Or send it to a running server: bicameral tasks push {out}")

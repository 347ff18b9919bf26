"""`bicameral fit`: on a running server, or into a folder with models of its own."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import (
    baseline_notes,
    print_scores,
    print_version,
    report_reading,
    report_truncated,
    stage_bar,
)
from bicameral.cli.question_flags import QuestionFlags
from bicameral.cli.uploads import checked_rows, file_fields, refuse_unrelated
from bicameral.client import Client, Version
from bicameral.client.asynchronous import Settings
from bicameral.config.environment import set_local_environment
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import Config, parse_config
from bicameral.data.bad_rows import skipped_report
from bicameral.data.columns import Columns
from bicameral.data.conflicts import Vote, tally
from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.data.questions import options_among
from bicameral.data.rows import Row
from bicameral.data.sources import Source
from bicameral.decision.readouts import find_readout
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.labels import is_none
from bicameral.schemas.settings import Features, FitRequest
from bicameral.tasks.folder import check_task_folder, write_task
from bicameral.tasks.version import TaskVersion

if TYPE_CHECKING:
    from bicameral.tasks.fitting.training_set import TrainingSet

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
    force: opt.Force = False,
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
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    skip_bad_rows: opt.SkipBadRows = False,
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
    columns = Columns(
        state_column or (),
        label_column,
        None,
        header,
        rows_key,
        truncate_state,
        sheet,
        encoding,
        skip_bad_rows,
    )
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
            force=force,
            use_model_labels=use_model_labels,
        )
        fitted, reading = _fit_on_server(url, task, file, columns, settings, request)
        print_version(fitted, as_json, reading)
        return
    _refuse(
        {
            "--task": task,
            "--promote": promote,
            "--force": force,
            "--use-model-labels": use_model_labels,
        },
        "--url",
    )
    if file is None or question is None or out is None:
        raise BadRequest("needs a file and --question", "--out")
    data, reading = _read(
        file, QuestionFlags(question, kind, options, columns, none_label=none_label)
    )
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
    _print_report(out, version, reading, as_json)


def _refuse(flags: dict[str, object], needed: str) -> None:
    for flag in filter(flags.get, flags):
        raise BadRequest(f"applies only with {needed}", flag)


def _fit_on_server(
    url: str,
    task: str | None,
    file: Path | None,
    columns: Columns,
    settings: Settings,
    request: FitRequest,
) -> tuple[Version, dict[str, Any]]:
    """The version, and what --json says about the file."""
    if (name := task or (Source(file).name.stem if file else None)) is None:
        raise BadRequest("give a file of rows, or --task to fit the rows that the server has")
    rows, reading = checked_rows(file, columns), {}
    with Client(url) as client, stage_bar() as report:
        if not task:
            refuse_unrelated(client, name, rows, settings.get("question"))
        client.put_task(name, **settings)
        if file:
            upload = client.add_rows(name, file, **file_fields(columns)).model_dump()
            report_reading(upload)
            reading = {"encoding": upload["encoding"], "upload": upload}
        version = client.fit(
            name,
            features=request.features,
            promote=request.promote,
            force=request.force,
            use_model_labels=request.use_model_labels,
            on_progress=lambda one: report(one.stage or "Starting", one.progress),
        )
    return version, reading


def _read(file: Path, flags: QuestionFlags) -> tuple["TrainingSet", dict[str, Any]]:
    """The rows, with each text's commonest label, and what --json says about the file."""
    from bicameral.tasks.fitting.training_set import TrainingSet

    flags.check(labelled=True)
    query = flags.query(file, {}, labelled=True)
    columns, none_label = query.columns, flags.none_label
    truncated = []

    def vote(row: Row) -> Vote:
        outside = is_none(columns.label_of(row), none_label)
        label = none_label if none_label and outside else query.options[query.answer(row)]
        state = columns.state_of(row)
        truncated.append(columns.is_truncated(row))
        return Vote(state, label, f"row {row.number}", row.number)

    votes, faults = columns.read_each(file, vote)
    result = tally(votes)
    faults += result.ties
    columns.refuse_unless_skipped(file, faults, len(result.labels))
    upload = {"encoding": columns.table(file).encoding, **result.report, **skipped_report(faults)}
    report_truncated(sum(truncated), len(truncated))
    report_reading(upload)
    origins = {one.state: f"{file}, {one.origin}" for one in votes}
    rows = [
        LabelledRow(origins[state], state, query.options.index(label))
        for state, label in result.labels.items()
        if label != none_label
    ]
    outside = sorted(state for state, label in result.labels.items() if label == none_label)
    # A label that only outvoted or skipped rows had is no option.
    options = query.options
    if query.kind == "choice" and not flags.options:
        options = options_among((options[row.answer] for row in rows), file)
        rows = [replace(row, answer=options.index(query.options[row.answer])) for row in rows]
    asks = query.kind, flags.question or "", options, distinct_rows(rows)
    data = TrainingSet(*asks, {}, none_label, str(file), outside)
    return data, {"encoding": upload["encoding"], "upload": upload}


async def _fit_here(
    config: Config, model: ModelConfig, data: "TrainingSet", features: Features, compare: bool
) -> TaskVersion:
    from bicameral.backend.local_models import LocalModels
    from bicameral.tasks.fitting.fit import fit_task
    from bicameral.tasks.fitting.resources import Resources

    async with AsyncExitStack() as cleanup:
        models, report = LocalModels(config, cleanup), cleanup.enter_context(stage_bar())
        resources = Resources(config, model, models, progress=report)
        return await fit_task(data, features, resources, compare)


def _print_report(out: Path, version: TaskVersion, reading: dict[str, Any], as_json: bool) -> None:
    report = version.task.report
    if as_json:
        print(json.dumps({"out": str(out), **report, **reading}))
        return
    if report["held_out"]:
        kept = {f"kept: {report['chosen']}": report["held_out"]}
        print_scores("held out", report["compared"] | kept)
    for note in baseline_notes(report):
        print(note)
    if reason := report.get("reason"):
        print(f"It uses the {'encoder' if report['chosen'] == 'encoder' else 'model'}: {reason}.")
    for method, cause in report["skipped"].items():
        print(f"Not tried: {method}, because {cause}")
    print(f"A server takes every subfolder of {out.parent} for a task.")
    print(f"To serve it, set this under the model's decide:\n  tasks: {out.parent}")
    print(f"Or send it to a running server: bicameral tasks push {out}")

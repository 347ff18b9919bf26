"""`bicameral fit --out`: the server's fit, in this process and into a folder."""

import asyncio
import json
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from bicameral.backend.local_models import LocalModels
from bicameral.cli.output import (
    baseline_notes,
    print_scores,
    print_stages,
    report_reading,
    report_truncated,
    stage_bar,
)
from bicameral.cli.uploads import checked_rows
from bicameral.config.environment import set_local_environment
from bicameral.config.model import ModelConfig
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import Config, parse_config
from bicameral.data.columns import Columns
from bicameral.decision.readouts import find_readout
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.settings import FitRequest, TaskSettings
from bicameral.tasks.catalog import default_model
from bicameral.tasks.files import check_task_folder, write_files
from bicameral.tasks.fitting.as_asked import fit_as_asked
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import Example, TrainingSet
from bicameral.tasks.rows.files import rows_in
from bicameral.tasks.rows.labels import Labels, labelled_texts
from bicameral.tasks.rows.upload import NewRow
from bicameral.tasks.text import plain_text, text_key
from bicameral.tasks.version import TaskVersion


def fit_folder(
    file: Path | None,
    texts: Path | None,
    columns: Columns,
    settings: TaskSettings,
    request: FitRequest,
    *,
    config_file: Path | None,
    out: Path,
    overwrite: bool,
    as_json: bool,
) -> dict[str, Any]:
    """Returns the version's report."""
    request.check_for(settings)
    data, reading = (
        read_training_set(file, columns, settings) if file else (TrainingSet.of(settings, []), {})
    )
    if texts:
        data = _with_pool(data, checked_rows(texts, columns.for_texts(file), labelled=False))
    elif request.teacher:
        raise BadRequest("has nothing to label; give --texts", "--teacher")
    check_task_folder(out, overwrite)
    config = parse_config(application_args(choose_config(config_file))[0])
    model = config.find_model(settings.model) if settings.model else default_model(config)
    if model:
        find_readout(model.decide.readout)
        if not model.decide.enabled:
            raise BadRequest(f"decisions are turned off for {model.name}", "--model")
    if settings.encoder:
        config.find_encoder(settings.encoder)
    has_names = config.encoder and request.features != "model" and data.kind == "choice"
    if data.shortfall and not (has_names or request.is_slow):
        raise BadFile(data.shortfall)

    set_local_environment()
    # Without this, SIGTERM would leave the engine's process running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    version = asyncio.run(_fit(config, model, data, request, settings.encoder))
    write_files(out, version.document, version.weights)
    _print_report(out, version, reading, as_json)
    return version.task.report


def read_training_set(
    file: Path, columns: Columns, settings: TaskSettings
) -> tuple[TrainingSet, dict[str, Any]]:
    """The rows that an upload of the file would store, and what --json says about the file."""
    upload = rows_in(file, columns.for_kind(settings.is_multilabel))
    try:
        by_text, report = labelled_texts(upload, Labels(settings))
    except BadRequest as error:
        raise BadFile(error.message.replace("?skip_bad_rows=true", "--skip-bad-rows")) from None
    report_truncated(sum(row.truncated for row in upload.rows), len(upload.rows))
    report_reading(report)
    origins = {row.state: f"{file}, {row.origin}" for row in upload.rows}
    examples = [Example(origins[text], text, label) for text, label in by_text.items()]
    data = TrainingSet.of(settings, examples, str(file))
    return data, {"encoding": report["encoding"], "upload": report}


def _with_pool(data: TrainingSet, rows: Sequence[NewRow]) -> TrainingSet:
    """The texts that have no label, in the random order in which a server would read them."""
    labelled = set(map(plain_text, (*data.texts, *data.outside)))
    texts = {row.state for row in rows if plain_text(row.state) not in labelled}
    return replace(data, pool=sorted(texts, key=text_key))


async def _fit(
    config: Config,
    model: ModelConfig | None,
    data: TrainingSet,
    request: FitRequest,
    encoder: str | None,
) -> TaskVersion:
    async with AsyncExitStack() as cleanup:
        models, report = LocalModels(config, cleanup), cleanup.enter_context(stage_bar())
        resources = Resources(config, model, models, progress=report, encoder_name=encoder)
        return await fit_as_asked(data, request, resources)


def _print_report(out: Path, version: TaskVersion, reading: dict[str, Any], as_json: bool) -> None:
    report = version.task.report
    if as_json:
        print(json.dumps({"out": str(out), **report, **reading}))
        return
    if report["held_out"]:
        kept = {f"kept: {report['chosen']}": report["held_out"]}
        print_scores("held out", report["compared"] | kept)
    print_stages(report)
    for note in baseline_notes(report):
        print(note)
    if reason := report.get("reason"):
        print(f"It uses the {version.classifier.features}: {reason}.")
    for method, cause in report["skipped"].items():
        print(f"Not tried: {method}, because {cause}")
    print(f"A server takes every subfolder of {out.parent} for a task.")
    where = "the model's decide" if version.classifier.features == "model" else "args"
    print(f"To serve it, set this under {where}:\n  tasks: {out.parent}")
    print(f"Or send it to a running server: bicameral tasks push {out}")

"""`bicameral tasks`: the tasks of a running server."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import from_json

from bicameral.cli import options as opt
from bicameral.cli.output import one_line, print_table, print_version
from bicameral.client import Client, Job, StoredRow, StoredText, Task
from bicameral.config.validation import load_file, validate
from bicameral.data.columns import Columns
from bicameral.data.tables import Table
from bicameral.errors import BadRequest, Conflict, counted
from bicameral.schemas.settings import SavedSettings, TaskSettings
from bicameral.schemas.tasks import VersionSummary
from bicameral.tasks.files import (
    ROWS_FILE,
    SETTINGS_FILE,
    TEST_ROWS_FILE,
    TEXTS_FILE,
    check_task_folder,
    document_of,
    read_files,
    write_files,
)
from bicameral.tasks.rows.files import rows_in

app = typer.Typer(no_args_is_help=True, help="Manage the tasks of a running server.")

Name = Annotated[str, typer.Argument(help="The task.")]


@app.command("list")
def list_tasks(url: opt.Url = opt.DEFAULT_URL, as_json: opt.AsJson = False) -> None:
    """List the tasks."""
    with Client(url) as client:
        tasks = client.tasks()
    if as_json:
        print(json.dumps({"tasks": [task.model_dump() for task in tasks]}))
        return
    cells = [(t.name, t.source, t.live, len(t.versions), t.rows, t.question) for t in tasks]
    header = ["task", "source", "live", "versions", "rows", "question"]
    print_table(header, [["-" if cell is None else str(cell) for cell in row] for row in cells])


@app.command()
def show(
    name: Name,
    version: Annotated[int | None, typer.Argument(help="Show this version's figures.")] = None,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Show a task and its versions, or one version."""
    with Client(url) as client:
        if version is None:
            _print_task(client.task(name), as_json)
        else:
            print_version(client.version(name, version), as_json)


@app.command("set")
def set_task(
    name: Name,
    settings: Annotated[str, typer.Argument(help='As JSON, such as {"log": {"days": 30}}.')],
    force: opt.Force = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Create a task, or change the given settings."""
    try:
        fields = from_json(settings, allow_inf_nan=False)
    except ValueError as error:
        raise BadRequest(f"is not JSON: {error}", "settings") from None
    if not isinstance(fields, dict):
        raise BadRequest("must be a JSON object", "settings")
    with Client(url) as client:
        _print_task(client.put_task(name, **{"force": force, **fields}), as_json)


@app.command()
def promote(
    name: Name,
    version: Annotated[
        int | None, typer.Argument(help="Default: the newest that is ready.")
    ] = None,
    force: opt.Force = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Make a version live."""
    with Client(url) as client:
        if version is None:
            version = _newest_ready(client.task(name))
        _print_task(client.promote(name, version, force=force), as_json)


@app.command()
def rollback(
    name: Name,
    force: opt.Force = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Go back to the version that was live before this one."""
    with Client(url) as client:
        _print_task(client.rollback(name, force=force), as_json)


@app.command()
def push(
    folder: Annotated[Path, typer.Argument(help="A task's folder, from `fit --out` or `pull`.")],
    name: Annotated[str | None, typer.Option(help="Default: the folder's.")] = None,
    live: Annotated[bool, typer.Option("--promote/--no-promote", help="Make it live.")] = True,
    force: opt.Force = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Store a folder's task on the server as a new version, with its rows, test set and pool."""
    task, weights = read_files(folder)
    name = name or folder.resolve().name
    test_file, test_rows = folder / TEST_ROWS_FILE, []
    if test_file.exists():
        columns = Columns(encoding="utf-8", subject=_subject_column(test_file))
        upload = rows_in(test_file, columns.for_kind(task.get("kind") == "multilabel"))
        columns.refuse_unless_skipped(test_file, upload.faults, len(upload.rows))
        subjects = defaultdict(list)
        for text, subject in upload.subjects:
            subjects[text].append(subject)
        test_rows = [
            {"state": row.state, "label": row.label, "subject": subjects.get(row.state)}
            for row in upload.rows
        ]

    def add_rows() -> None:
        if (file := folder / ROWS_FILE).exists():
            client.add_rows(name, file, encoding="utf-8", subject_column=_subject_column(file))
        if (file := folder / TEXTS_FILE).exists():
            client.add_texts(name, file, encoding="utf-8", subject_column=_subject_column(file))

    with Client(url) as client:
        if (folder / SETTINGS_FILE).exists() and name not in (one.name for one in client.tasks()):
            settings = load_file(SavedSettings, folder / SETTINGS_FILE, "folder").settings
            client.put_task(name, **settings.model_dump(exclude_defaults=True))
        try:
            version = client.upload(
                name,
                task,
                weights,
                test_rows=test_rows,
                promote=live,
                force=force,
            )
        except Conflict as error:
            if error.param == "promote":  # The version is stored all the same.
                add_rows()
            raise
        add_rows()
    print_version(version, as_json)


@app.command()
def pull(
    name: Name,
    out: Annotated[Path | None, typer.Option(help="The folder. Default: tasks/NAME.")] = None,
    version: Annotated[int | None, typer.Option(help="Default: the live one.")] = None,
    rows: Annotated[
        bool, typer.Option(help="Write the task's rows, test set and pool too.")
    ] = True,
    overwrite: Annotated[bool, typer.Option(help="Replace the task in --out.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Write a version to a folder, which `push` or a config's decide.tasks can take."""
    with Client(url) as client:
        held = client.task(name)
        if (number := held.live if version is None else version) is None:
            raise BadRequest(f"is needed, because {name} has no live version", "--version")
        out = (out or Path("tasks", name)).resolve()
        check_task_folder(out, overwrite, ROWS_FILE, TEST_ROWS_FILE, TEXTS_FILE, SETTINGS_FILE)
        task, weights = client.download(name, number)
        stored = client.rows(name) if rows else []
        # On another server, stale rows would pass for today's traffic.
        test_rows = [row for row in client.test_rows(name) if not row.stale] if rows else []
        texts = client.texts(name) if rows else []
    more = {ROWS_FILE: _lines(stored), TEST_ROWS_FILE: _lines(test_rows), TEXTS_FILE: _lines(texts)}
    if held.source == "registry":
        more[SETTINGS_FILE] = _saved_settings(held)
    write_files(out, document_of(task), weights, more)
    result = {"out": str(out), "version": number, "rows": len(stored), "test_rows": len(test_rows)}
    said = f"{out}: version {number}, {len(stored)} rows and {len(test_rows)} test rows"
    print(json.dumps(result) if as_json else said)


@app.command()
def jobs(name: Name, url: opt.Url = opt.DEFAULT_URL, as_json: opt.AsJson = False) -> None:
    """List a task's latest fits and certifications."""
    with Client(url) as client:
        _print_jobs(client.jobs(name), as_json)


@app.command()
def cancel(
    name: Name,
    job: Annotated[int, typer.Argument(help="The job's id.")],
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Cancel a fit or a certification."""
    with Client(url) as client:
        _print_jobs([client.cancel(name, job)], as_json)


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Delete a task with all that the server has stored for it."""
    with Client(url) as client:
        if not yes:
            task = client.task(name)
            held = f"{counted(task.rows, 'row')} and {counted(len(task.versions), 'version')}"
            typer.confirm(f"Delete {name}, with its {held}?", abort=True, err=True)
        client.delete_task(name)
    print(json.dumps({"name": name, "deleted": True}) if as_json else f"Deleted {name}.")


def _lines(rows: Sequence[StoredRow | StoredText]) -> bytes:
    keys = {"state", "label", *["subject"] * any(row.subject for row in rows)}
    return "".join(row.model_dump_json(include=keys) + "\n" for row in rows).encode()


def _subject_column(file: Path) -> str | None:
    columns = Table(file, stated_encoding="utf-8").columns(["state"])
    return "subject" if "subject" in columns else None


def _saved_settings(task: Task) -> bytes:
    """Without the models, whose names are one server's, and options that the rows gave."""
    left_out = {"model", "encoder", "options"}
    fields = task.model_dump(include=set(TaskSettings.model_fields) - left_out)
    fields["options"] = task.options if task.options_fixed else None
    return SavedSettings(settings=validate(TaskSettings, fields)).model_dump_json(indent=2).encode()


def _newest_ready(task: Task) -> int:
    if not (ready := [one.version for one in task.versions if one.status == "ready"]):
        raise Conflict(f"{task.name} has no version that is ready")
    return max(ready)


def _certified(version: VersionSummary) -> str:
    if (certificate := version.certificate) is None:
        return "-"
    if not version.accepts:
        return "accepts nothing"
    limits = certificate.model_dump(include={"max_error", "min_recall"}, exclude_none=True)
    return f"accepts {certificate.coverage:.0%} at {json.dumps(limits, ensure_ascii=False)}"


def _print_task(task: Task, as_json: bool) -> None:
    if as_json:
        print(task.model_dump_json())
        return
    print(f"{task.name} ({task.source}): {task.question}")
    held = f"{task.rows} rows, {task.test_rows} test rows, {task.texts} texts"
    print(f"{len(task.options)} options, {held}")
    if task.drift:
        print(f"Drift: {task.drift_reason}.")
    rows = [
        [
            str(one.version),
            one.status,
            one.method or "-",
            _certified(one),
            "live" * (one.version == task.live),
        ]
        for one in task.versions
    ]
    print_table(["version", "status", "method", "certificate", ""], rows)


def _print_jobs(found: Sequence[Job], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"jobs": [job.model_dump() for job in found]}))
        return
    rows = []
    for job in found:
        note = f"{job.stage}: {job.progress:.0%}" if job.stage else one_line(job.error or "")
        rows.append([str(job.id), job.kind, str(job.version), job.status, note])
    print_table(["job", "kind", "version", "status", ""], rows)

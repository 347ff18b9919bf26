"""`bicameral fit`: on a running server, or into a folder with models of its own."""

from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import (
    print_version,
    report_reading,
    stage_bar,
)
from bicameral.cli.stages import check_plot, parse_stages, parse_teacher, plot_costs
from bicameral.cli.uploads import checked_rows, file_fields, for_task, refuse_unrelated
from bicameral.client import Client, Version
from bicameral.client.asynchronous import Settings
from bicameral.config.validation import validate
from bicameral.data.columns import Columns
from bicameral.data.sources import Source
from bicameral.errors import BadRequest
from bicameral.schemas.settings import Features, FitRequest, TaskSettings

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
    stages: Annotated[
        str | None,
        typer.Option(help="auto; or any of encoder,model,thinking; or a JSON list with settings."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="With --stages: a .png, .svg or .pdf of error against cost.")
    ] = None,
    promote: Annotated[
        Promote | None, typer.Option(help="With --url: make the version live. Default: true.")
    ] = None,
    force: opt.Force = False,
    kind: opt.KindName = None,
    options: opt.OptionsOrLabels = None,
    none_label: opt.NoneLabel = None,
    texts: Annotated[
        Path | None, typer.Option(help="A file of unlabelled texts, with the same text column.")
    ] = None,
    pool: Annotated[bool, typer.Option(help="Learn from the unlabelled texts and the log.")] = True,
    teacher: Annotated[
        str | None,
        typer.Option(help="A model to label the pool first; or a JSON object with its settings."),
    ] = None,
    use_model_labels: Annotated[
        bool, typer.Option("--use-model-labels", help="With --url: learn from suggestions too.")
    ] = False,
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
    label_separator: opt.LabelSeparator = None,
    subject_column: opt.SubjectColumn = None,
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
    encoder: Annotated[
        str | None, typer.Option(help="A configured encoder. Default: the first.")
    ] = None,
    overwrite: Annotated[bool, typer.Option(help="Replace the task in --out.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Fit a task to labelled rows, on a running server (--url) or into a folder (--out)."""
    if (url is None) == (out is None):
        raise BadRequest("give exactly one of --url and --out")
    columns = Columns(
        state=state_column or (),
        subject=subject_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    ).with_labels(label_column, label_separator)
    given = {
        "question": question,
        "kind": kind,
        "options": options,
        "model": model,
        "encoder": encoder,
        "none_label": none_label,
    }
    settings = {key: value for key, value in given.items() if value}
    how = {"features": features, "stages": None if stages is None else parse_stages(stages)}
    how |= {"use_pool": pool, "teacher": None if teacher is None else parse_teacher(teacher)}
    if texts and not pool:
        raise BadRequest("would not be used with --no-pool", "--texts")
    if texts and features == "model" and teacher is None:
        raise BadRequest("only the encoder learns from these, or a teacher", "--texts")
    if plot:
        _refuse({"--plot": stages is None}, "--stages")
        check_plot(plot)
    if url is not None:
        _refuse({"--config": config, "--overwrite": overwrite}, "--out")
        how |= {"promote": _PROMOTE[promote or "true"], "force": force}
        how |= {"use_model_labels": use_model_labels}
        validate(FitRequest, how)
        fitted, reading = _fit_on_server(
            url, task, (file, texts), columns, cast(Settings, settings), how
        )
        print_version(fitted, as_json, reading)
        report = fitted.model_dump()
    else:
        server_flags = {"--task": task, "--promote": promote, "--force": force}
        server_flags["--subject-column"] = subject_column
        _refuse({**server_flags, "--use-model-labels": use_model_labels}, "--url")
        if not (file or texts) or question is None or out is None:
            raise BadRequest("needs a file and --question", "--out")
        from bicameral.cli.fit_folder import fit_folder  # It needs the server's packages.

        report = fit_folder(
            file,
            texts,
            columns,
            validate(TaskSettings, settings),
            validate(FitRequest, how),
            config_file=config,
            out=out.resolve(),
            overwrite=overwrite,
            as_json=as_json,
        )
    if plot and not report.get("error_by_cost"):
        raise BadRequest("has nothing to show, since the fit tried only one stage", "--plot")
    if plot:
        plot_costs(report["error_by_cost"], plot)


def _refuse(flags: dict[str, object], needed: str) -> None:
    if given := [flag for flag, value in flags.items() if value]:
        raise BadRequest(f"applies only with {needed}", given[0])


def _fit_on_server(
    url: str,
    task: str | None,
    files: tuple[Path | None, Path | None],
    columns: Columns,
    settings: Settings,
    how: dict[str, Any],
) -> tuple[Version, dict[str, Any]]:
    """The version, and what --json says about the file. `files` are the rows and the texts."""
    file, texts = files
    if (name := task or (Source(file).name.stem if file else None)) is None:
        raise BadRequest("give a file of rows, or --task to fit the rows that the server has")
    reading: dict[str, Any] = {}
    with Client(url) as client, stage_bar() as report:
        columns = for_task(columns, client, name, settings.get("kind"))
        rows = checked_rows(file, columns) if file or not texts else []
        if texts:
            checked_rows(texts, columns.for_texts(file), labelled=False)
        if not task:
            refuse_unrelated(client, name, rows, settings.get("question"))
        client.put_task(name, **settings)
        if file:
            upload = client.add_rows(name, file, **file_fields(columns)).model_dump()
            report_reading(upload)
            reading = {"encoding": upload["encoding"], "upload": upload}
        if texts:
            added = client.add_texts(name, texts, **file_fields(columns.for_texts(file)))
            reading["texts"] = added.model_dump()
            report_reading(reading["texts"])
        version = client.fit(
            name,
            **how,
            on_progress=lambda one: report(one.stage or "Starting", one.progress),
        )
    return version, reading

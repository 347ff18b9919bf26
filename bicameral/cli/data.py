"""The commands that look after a task's data, and `bicameral erase`."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import label_text, one_line, print_table, report_reading
from bicameral.cli.tasks import Name
from bicameral.cli.uploads import checked_rows, file_fields, for_task
from bicameral.client import Client, StoredRow
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest, counted
from bicameral.schemas.data import Erased
from bicameral.schemas.reply import Reply

app = typer.Typer()

RowId = Annotated[int, typer.Argument(help="The row's id.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list.")]


def _say(reply: Reply, as_json: bool, sentence: str) -> None:
    print(reply.model_dump_json() if as_json else one_line(sentence))


def _print_rows(found: Sequence[StoredRow]) -> None:
    cells = (
        [str(row.id), label_text(row.label), label_text(row.predicted), one_line(row.state, 100)]
        for row in found
    )
    print_table(["id", "label", "predicted", "text"], cells)


@app.command()
def rows(
    name: Name,
    search: Annotated[str | None, typer.Option(help="Only texts that have these words.")] = None,
    label: Annotated[str | None, typer.Option(help="Only rows with this label.")] = None,
    predicted: Annotated[
        str | None, typer.Option(help="Only those that the latest fit took for this label.")
    ] = None,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """List or search a task's rows."""
    with Client(url) as client:
        found = client.rows(name, q=search, label=label, predicted=predicted)
    if as_json:
        print(json.dumps({"rows": [row.model_dump() for row in found]}))
    else:
        _print_rows(found)


@app.command()
def add(
    name: Name,
    file: opt.File,
    new_labels: Annotated[bool, typer.Option(help="Let the rows add labels to the task.")] = True,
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
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Add labelled rows to a task, without fitting it."""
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
    with Client(url) as client:
        checked_rows(file, for_task(columns, client, name))
        added = client.add_rows(name, file, new_labels=new_labels, **file_fields(columns))
    report_reading(added.model_dump())
    new = f" New labels: {', '.join(added.new_labels)}." if added.new_labels else ""
    counts = f"added {counted(added.added, 'row')}, and relabelled {added.relabelled}"
    _say(added, as_json, f"Upload {added.import_id} {counts}.{new}")


@app.command()
def relabel(
    name: Name,
    row: RowId,
    label: Annotated[str, typer.Argument(help="Its label, or a multilabel's JSON list.")],
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Change a row's label, or confirm it."""
    with Client(url) as client:
        changed = client.relabel(name, row, label)
    _say(changed, as_json, f"Row {row} is labelled {label_text(changed.label)}.")


@app.command("delete-row")
def delete_row(
    name: Name, row: RowId, url: opt.Url = opt.DEFAULT_URL, as_json: opt.AsJson = False
) -> None:
    """Erase a row's text from the task."""
    with Client(url) as client:
        client.delete_row(name, row)
    print(json.dumps({"id": row, "deleted": True}) if as_json else f"Deleted row {row}.")


@app.command()
def rename(
    name: Name,
    old: Annotated[str, typer.Argument(help="The label.")],
    new: Annotated[str, typer.Argument(help="Its new name, or the label to merge it into.")],
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Rename a label, or merge it into another."""
    with Client(url) as client:
        done = client.rename_label(name, old, new)
    rows = counted(done.rows, "row")
    what = f"{'Merged into' if done.merged else 'Renamed to'} {done.label}, in {rows}"
    _say(done, as_json, f"{what}. The versions that you fit from now on will give that label.")


@app.command()
def suspects(
    name: Name, limit: Limit = 100, url: opt.Url = opt.DEFAULT_URL, as_json: opt.AsJson = False
) -> None:
    """List the rows whose label is probably wrong, the likeliest first."""
    with Client(url) as client:
        found = client.suspects(name, limit)
    if as_json:
        print(found.model_dump_json())
        return
    _print_rows(found.rows)
    if found.unjudged:
        print(f"Not judged yet: {counted(found.unjudged, 'row')}. A new fit may do that.")


@app.command()
def clusters(
    name: Name, limit: Limit = 10, url: opt.Url = opt.DEFAULT_URL, as_json: opt.AsJson = False
) -> None:
    """List groups of unlabelled texts that fit no label, and may need one of their own."""
    with Client(url) as client:
        found = client.clusters(name, limit)
    if as_json:
        print(found.model_dump_json())
        return
    print(f"{counted(len(found.clusters), 'group')}, among {counted(found.texts, 'text')}.")
    for one in found.clusters:
        print(f"\n{one.size} texts, nearest to {label_text(one.nearest_label)}")
        print("\n".join(f"    {one_line(text, 100)}" for text in one.examples[:5]))


@app.command()
def explain(
    name: Name,
    text: Annotated[str, typer.Argument(help="The text to ask about. It is not logged.")],
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Show the task's answer to a text, with the labelled rows that are nearest to it."""
    with Client(url) as client:
        reply = client.decide(text, task=name, explain=True, log_decision=False)
    answer = label_text(reply.choice if reply.choices is None else reply.choices)
    _say(reply, as_json, f"{answer}, at {reply.probability:.2f}")
    if not as_json:
        cells = (
            [str(one.id), f"{one.similarity:.2f}", label_text(one.label), one_line(one.state, 100)]
            for one in reply.neighbours or ()
        )
        print_table(["id", "similarity", "label", "text"], cells)


@app.command()
def imports(
    name: Name,
    undo: Annotated[int | None, typer.Option(help="Undo the upload with this id.")] = None,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """List a task's latest uploads, or undo one."""
    with Client(url) as client:
        if undo is not None:
            done = client.undo_import(name, undo)
            said = f"Deleted {done.deleted}, restored the labels of {done.restored}"
            _say(done, as_json, f"{said}, and kept {done.kept} that were set again since.")
            return
        found = client.imports(name)
    if as_json:
        print(json.dumps({"imports": [one.model_dump() for one in found]}))
        return
    cells = (
        [str(i.id), i.target, str(i.added), str(i.relabelled), one_line(i.file or "-")]
        for i in found
    )
    print_table(["id", "into", "added", "relabelled", "file"], cells)


@app.command("delete-version")
def delete_version(
    name: Name,
    version: Annotated[int, typer.Argument(help="One that is not live.")],
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Delete a version, or cancel its fit."""
    with Client(url) as client:
        client.delete_version(name, version)
    print(
        json.dumps({"id": version, "deleted": True}) if as_json else f"Deleted version {version}."
    )


def erase(
    subject: Annotated[str | None, typer.Option(help="All the texts of this subject.")] = None,
    contains: Annotated[str | None, typer.Option(help="All texts that have these words.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Erase texts from every task of a running server: its tables, features and versions."""
    if (subject is None) == (contains is None):
        raise BadRequest("give exactly one of --subject and --contains")
    with Client(url) as client:
        if not (yes or dry_run):
            found = client.erase(subject=subject, contains=contains, dry_run=True)
            typer.confirm(f"Erase {_counted(found)}? It cannot be undone", abort=True, err=True)
        done = client.erase(subject=subject, contains=contains, dry_run=dry_run)
    fitted = ", ".join(f"{one.task} {one.version}" for one in done.versions) or "none"
    said = f"{'Would erase' if dry_run else 'Erased'} {_counted(done)}"
    _say(done, as_json, f"{said}. The versions that were fitted to them: {fitted}.")


def _counted(found: Erased) -> str:
    held = f"{found.rows} rows, {found.test_rows} test rows, {found.texts} unlabelled texts"
    return f"{held} and {found.decisions} logged decisions"

"""`bicameral tasks certify`, `test-rows`, `texts`, `review` and `feedback`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import (
    label_text,
    one_line,
    print_figures,
    print_table,
    report_reading,
    stage_bar,
)
from bicameral.cli.tasks import Name
from bicameral.cli.uploads import checked_rows, file_fields, for_task
from bicameral.client import Certificate, Client
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest, counted
from bicameral.schemas.promise import OTHER_LABELS
from bicameral.schemas.stages import StageFigures

app = typer.Typer()


@app.command()
def certify(
    name: Name,
    file: Annotated[
        Path | None, typer.Argument(help="Labelled rows of real traffic, to add to the test set.")
    ] = None,
    version: Annotated[int | None, typer.Option(help="Default: the live one.")] = None,
    max_error: Annotated[
        list[str] | None,
        typer.Option(help="Change the budget: 0.05, or LABEL=0.2. Repeat it for several labels."),
    ] = None,
    min_recall: Annotated[
        list[str] | None, typer.Option(help="Change the budget: LABEL=0.9. It can be repeated.")
    ] = None,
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
    """Find what a version can accept within the task's error budget. Exits with 1 if nothing."""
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
    errors, recalls = _limits(max_error, "--max-error"), _limits(min_recall, "--min-recall")
    if recalls and OTHER_LABELS in recalls:
        raise BadRequest("needs a label, as in true=0.9", "--min-recall")
    one_error = errors[OTHER_LABELS] if errors and errors.keys() == {OTHER_LABELS} else None
    with Client(url) as client, stage_bar() as report:
        checked_rows(file, for_task(columns, client, name))
        reading = file_fields(columns) if file else {}
        live = client.task(name).live
        if (number := live if version is None else version) is None:
            raise BadRequest(f"is needed, because {name} has no live version", "--version")
        found = client.certify(
            name,
            number,
            file,
            max_error=one_error or errors,
            min_recall=recalls,
            on_progress=lambda job: report(job.stage or "Starting", job.progress),
            **reading,
        )
    report_reading(found.model_dump())
    if as_json:
        print(found.model_dump_json())
    else:
        _print_certificate(found)
    raise typer.Exit(found.threshold is None)


def _limits(given: list[str] | None, flag: str) -> dict[str, float] | None:
    limits: dict[str, float] = {}
    for text in given or ():
        label, _, number = text.rpartition("=")
        try:
            limit = float(number)
        except ValueError:
            raise BadRequest(f"{text!r} is not a number, or LABEL=NUMBER", flag) from None
        if limits.setdefault(label or OTHER_LABELS, limit) != limit:
            raise BadRequest("was given twice, with different values", flag)
    return limits or None


def _print_certificate(found: Certificate) -> None:
    print(one_line(found.message))
    if found.left_out:
        print(f"Left out {counted(found.left_out, 'row')}: repeats, training rows, or too early.")
    if found.labels and (found.apart or found.named_labels):
        header = ["label", "rows", "missed", "given", "accepted", "errors"]
        print_figures(header, map(dict, found.labels))
    if found.stages:
        print_figures(list(StageFigures.model_fields), map(dict, found.stages))


@app.command("test-rows")
def list_test_rows(
    name: Name,
    delete: Annotated[list[int] | None, typer.Option(help="Delete the row with this id.")] = None,
    delete_all: Annotated[bool, typer.Option("--delete-all", help="Delete them all.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """List a task's test set, or delete from it."""
    if delete and delete_all:
        raise BadRequest("give either --delete or --delete-all")
    with Client(url) as client:
        if delete or delete_all:
            _delete(partial(client.delete_test_rows, name), delete, "test rows", as_json)
            return
        rows = client.test_rows(name)
    if as_json:
        print(json.dumps({"rows": [row.model_dump() for row in rows]}))
        return
    cells = [
        [str(r.id), label_text(r.label), one_line(r.state, 100), "stale" * r.stale] for r in rows
    ]
    print_table(["id", "label", "text", ""], cells)


@app.command()
def texts(
    name: Name,
    file: Annotated[Path | None, typer.Argument(help="Unlabelled texts, to add.")] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="They are a random sample of traffic: draw audits.")
    ] = False,
    delete: Annotated[list[int] | None, typer.Option(help="Delete the text with this id.")] = None,
    delete_all: Annotated[bool, typer.Option("--delete-all", help="Delete them all.")] = False,
    state_column: opt.StateColumn = None,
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
    """Add to a task's pool of unlabelled texts, list it, or delete from it."""
    if sum(map(bool, (file, delete, delete_all))) > 1:
        raise BadRequest("give only one of a file, --delete and --delete-all")
    if sample and not file:
        raise BadRequest("needs a file", "--sample")
    columns = Columns(
        state=state_column or (),
        subject=subject_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    with Client(url) as client:
        checked_rows(file, for_task(columns, client, name), labelled=False)
        if file:
            added = client.add_texts(name, file, sample=sample, **file_fields(columns))
            report_reading(added.model_dump())
            said = (
                f"Added {counted(added.added, 'text')}, and drew {counted(added.audits, 'audit')}."
            )
            print(added.model_dump_json() if as_json else f"{said} The pool has {added.texts}.")
        elif delete or delete_all:
            _delete(partial(client.delete_texts, name), delete, "texts", as_json)
        elif as_json:
            print(json.dumps({"rows": [text.model_dump() for text in client.texts(name)]}))
        else:
            found = client.texts(name)
            cells = [[str(t.id), label_text(t.suggestion), one_line(t.state, 100)] for t in found]
            print_table(["id", "suggestion", "text"], cells)


def _delete(
    one: Callable[[int | None], int], ids: list[int] | None, noun: str, as_json: bool
) -> None:
    """With no ids, all of them."""
    count = sum(map(one, ids)) if ids else one(None)
    print(json.dumps({"deleted": count}) if as_json else f"Deleted {count} {noun}.")


@app.command()
def review(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 20,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """List decisions and texts that wait for a label. Label the audits in their order."""
    with Client(url) as client:
        waiting = client.review(name, limit)
    if as_json:
        print(json.dumps({"decisions": [one.model_dump() for one in waiting]}))
        return
    for one in waiting:
        notes = ["from the pool"] * (one.source == "pool") + ["audit"] * one.audit
        if one.choice is not None:
            notes.insert(0, f"{label_text(one.choice)} at {one.probability:.2f}")
        if one.suggestion is not None:
            notes.append(f"the model suggests {label_text(one.suggestion)}")
        print(f"{one.id}  {one_line(', '.join(notes))}\n    {one_line(one.state)}")
    if not waiting:
        print("No decision waits for a label.")


@app.command()
def feedback(
    decision: Annotated[str, typer.Argument(help="A decision's id.")],
    label: Annotated[
        str | None, typer.Argument(help="An option, the none_label, or a multilabel's JSON list.")
    ] = None,
    skip: Annotated[bool, typer.Option("--skip", help="An audit then counts as an error.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Label a logged decision, which becomes a row of its task."""
    if skip == (label is not None):
        raise BadRequest("give either a label or --skip")
    with Client(url) as client:
        reply = client.skip(decision) if label is None else client.feedback(decision, label)
    said = (
        "Skipped."
        if skip
        else f"It is a row of {reply.task}, labelled {label_text(reply.row_label)}."
    )
    print(reply.model_dump_json() if as_json else said)

"""`bicameral tasks certify`, `review` and `feedback`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli import options as opt
from bicameral.cli.output import one_line, report_reading
from bicameral.cli.tasks import Name
from bicameral.cli.uploads import checked_upload
from bicameral.client import Client
from bicameral.data.columns import Columns
from bicameral.errors import BadRequest

app = typer.Typer()


@app.command()
def certify(
    name: Name,
    file: Annotated[
        Path | None, typer.Argument(help="Labelled rows of real traffic. Default: the audits.")
    ] = None,
    version: Annotated[int | None, typer.Option(help="Default: the live one.")] = None,
    max_error: Annotated[float | None, typer.Option(help="Set the task's budget first.")] = None,
    state_column: opt.StateColumn = None,
    label_column: opt.LabelColumn = None,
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
    reading = checked_upload(file, columns)
    with Client(url) as client:
        live = client.task(name).live
        if (number := live if version is None else version) is None:
            raise BadRequest(f"is needed, because {name} has no live version", "--version")
        if max_error is not None:
            client.put_task(name, max_error=max_error)
        found = client.certify(name, number, file, **reading)
    report_reading(found.model_dump())
    left_out = f" {found.left_out} rows were left out, because of its fit." * bool(found.left_out)
    print(found.model_dump_json() if as_json else found.message + left_out)
    raise typer.Exit(found.threshold is None)


@app.command()
def review(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 20,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """List logged decisions that wait for a label. Label the audits in their order."""
    with Client(url) as client:
        waiting = client.review(name, limit)
    if as_json:
        print(json.dumps({"decisions": [one.model_dump() for one in waiting]}))
        return
    for one in waiting:
        notes = [f"{one.choice} at {one.probability:.2f}", *["audit"] * one.audit]
        notes += [f"the model suggests {one.suggestion}"] * bool(one.suggestion)
        print(f"{one.id}  {one_line(', '.join(notes))}\n    {one_line(one.state)}")
    if not waiting:
        print("No decision waits for a label.")


@app.command()
def feedback(
    decision: Annotated[str, typer.Argument(help="A decision's id.")],
    label: Annotated[str | None, typer.Argument(help="An option, or the none_label.")] = None,
    skip: Annotated[bool, typer.Option("--skip", help="An audit then counts as an error.")] = False,
    url: opt.Url = opt.DEFAULT_URL,
    as_json: opt.AsJson = False,
) -> None:
    """Label a logged decision, which becomes a row of its task."""
    if skip == (label is not None):
        raise BadRequest("give either a label or --skip")
    with Client(url) as client:
        reply = client.skip(decision) if label is None else client.feedback(decision, label)
    said = "Skipped." if skip else f"It is a row of {reply.task}, labelled {reply.label}."
    print(reply.model_dump_json() if as_json else said)

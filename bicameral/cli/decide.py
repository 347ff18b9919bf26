"""`bicameral decide`."""

import asyncio
import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from bicameral.cli import questions as q
from bicameral.cli.output import check_writable, progress_bar
from bicameral.config import Layout, Readout, Strategy, ThinkingMode
from bicameral.offline.cases import Columns
from bicameral.offline.client import Client
from bicameral.offline.decided_file import DecidedFile


def decide(
    file: q.File,
    question: q.QuestionText = None,
    kind: q.KindName = None,
    options: q.Options = None,
    task: q.TaskName = None,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv or .jsonl. Default: FILE.decided.csv.")
    ] = None,
    overwrite: Annotated[bool, typer.Option(help="Start again, replacing --out.")] = False,
    state_column: q.StateColumn = None,
    question_column: q.QuestionColumn = None,
    readout: Readout | None = None,
    layout: Layout | None = None,
    strategy: Strategy | None = None,
    thinking: ThinkingMode | None = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1)] = None,
    think_budget: q.ThinkBudget = None,
    url: str = q.USUAL_URL,
    model: q.ModelName = None,
    concurrency: q.Concurrency = 16,
    as_json: q.AsJson = False,
) -> None:
    """Ask a running server about every row, and write the rows back with the answers.

    Run it again to resume. It exits with 1 if any row was refused.
    """
    wish = q.Wish(question, kind, options, Columns(state_column, None, question_column), task)
    out = out or file.with_suffix(
        ".decided.jsonl" if file.suffix.lower() == ".jsonl" else ".decided.csv"
    )
    check_writable(out)
    fields = {"model": model, "readout": readout, "layout": layout, "strategy": strategy}
    thoughts = {"thinking": thinking, "threshold": threshold, "think_budget": think_budget}
    result = asyncio.run(
        _decide(file, out, wish, {**fields, **thoughts}, url, concurrency, overwrite)
    )
    refused = (
        f"; {result['failed']} were refused, as the error column says" if result["failed"] else ""
    )
    print(json.dumps(result) if as_json else f"{out}: {result['rows']} rows{refused}")
    raise typer.Exit(1 if result["failed"] else 0)


async def _decide(
    file: Path,
    out: Path,
    wish: q.Wish,
    fields: dict[str, Any],
    url: str,
    concurrency: int,
    overwrite: bool,
) -> dict[str, Any]:
    async with Client(url, concurrency) as client:
        asking, _ = await wish.on_server(client, file, fields["model"], labelled=False)
        decided = DecidedFile(file, out, asking, fields)
        progress = decided.resume(overwrite)
        resumed = progress.rows
        with progress_bar() as bar:
            line = bar.add_task("Deciding", total=decided.total, completed=resumed)
            await decided.write(client, progress, 2 * concurrency, partial(bar.advance, line))
    return {
        "out": str(out),
        "rows": progress.rows,
        "failed": progress.failed,
        "resumed_at": resumed,
    }

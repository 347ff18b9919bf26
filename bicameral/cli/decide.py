"""`bicameral decide`."""

import asyncio
import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli import options as opt
from bicameral.cli.batches import Batches
from bicameral.cli.decide_file import DecidedFile
from bicameral.cli.output import progress_bar, report_reading
from bicameral.cli.question_flags import QuestionFlags
from bicameral.client import AsyncClient
from bicameral.config.types import Layout, Strategy, ThinkingMode
from bicameral.data.columns import Columns
from bicameral.data.files import check_writable, locked
from bicameral.data.sources import Source
from bicameral.decision.readouts import ReadoutName


def decide(
    file: opt.File,
    question: opt.QuestionText = None,
    kind: opt.KindName = None,
    options: opt.Options = None,
    task: opt.TaskName = None,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv or .jsonl. Default: FILE.decided.csv.")
    ] = None,
    overwrite: Annotated[bool, typer.Option(help="Start again, replacing --out.")] = False,
    state_column: opt.StateColumn = None,
    question_column: opt.QuestionColumn = None,
    subject_column: opt.SubjectColumn = None,
    header: opt.Header = True,
    rows_key: opt.RowsKey = None,
    truncate_state: opt.TruncateState = None,
    sheet: opt.Sheet = None,
    encoding: opt.Encoding = None,
    readout: ReadoutName | None = None,
    layout: Layout | None = None,
    strategy: Strategy | None = None,
    shortlist: opt.Shortlist = None,
    thinking: ThinkingMode | None = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="With --thinking auto: think below this.")
    ] = None,
    think_budget: opt.ThinkBudget = None,
    url: opt.Url = opt.DEFAULT_URL,
    model: opt.ModelName = None,
    concurrency: opt.Concurrency = 16,
    as_json: opt.AsJson = False,
) -> None:
    """Ask a running server about every row, and write the rows back with the answers.

    Run it again to resume. It exits with 1 if any row was refused.
    """
    columns = Columns(
        state=state_column or (),
        question=question_column,
        subject=subject_column,
        header=header,
        rows_key=rows_key,
        truncate=truncate_state,
        sheet=sheet,
        encoding=encoding,
    )
    flags = QuestionFlags(question, kind, options, columns, task)
    name = Source(file).name
    suffix = ".jsonl" if name.suffix.lower() == ".jsonl" else ".csv"
    out = out or name.with_suffix(f".decided{suffix}")
    check_writable(out)
    fields: dict[str, object] = {
        "model": model,
        "readout": readout,
        "layout": layout,
        "strategy": strategy,
    }
    if shortlist is not None:  # So that a run which was begun without the flag can be resumed.
        fields["shortlist"] = shortlist
    thoughts = {"thinking": thinking, "threshold": threshold, "think_budget": think_budget}

    async def run() -> tuple[int, int, int]:
        async with AsyncClient(url, concurrency=concurrency) as client:
            query, info = await flags.on_server(client, file, model, labelled=False)
            decided = DecidedFile(file, out, query, {**fields, **thoughts})
            thinks = (thinking or info["defaults"]["thinking"]) != "off"
            batches = Batches.plan(concurrency, info["tasks"].get(task), thinks)
            answering = info["tasks"].get(task)
            if not (task or readout or layout or strategy):
                answering = next(filter(query.is_asked_by, info["tasks"].values()), None)
            with locked(out):
                progress = decided.resume(overwrite, answering)
                resumed = progress.rows
                with progress_bar() as bar:
                    line = bar.add_task("Deciding", total=decided.total, completed=resumed)
                    await decided.write(client, progress, batches, partial(bar.advance, line))
        return progress.rows, progress.failed, resumed

    flags.check(labelled=False)
    reading = {"encoding": columns.table(file).encoding}
    report_reading(reading)
    rows, failed, resumed = asyncio.run(run())
    result = {"out": str(out), "rows": rows, "failed": failed, "resumed_at": resumed, **reading}
    refused = f"; {failed} were refused, as the error column says" if failed else ""
    print(json.dumps(result) if as_json else f"{out}: {rows} rows{refused}")
    raise typer.Exit(1 if failed else 0)

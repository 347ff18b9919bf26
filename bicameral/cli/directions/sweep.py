"""`bicameral directions sweep`."""

import asyncio
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.cli.directions import options as opt
from bicameral.cli.options import (
    DEFAULT_URL,
    AsJson,
    Concurrency,
    Encoding,
    File,
    Header,
    Limit,
    ModelName,
    RowsKey,
    Sheet,
    Url,
)
from bicameral.cli.output import print_table, progress_bar
from bicameral.cli.stages import check_plot
from bicameral.config.steering import SteeringFields
from bicameral.config.validation import validate
from bicameral.data.rows import Row
from bicameral.data.tables import Table
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BadRequest

if TYPE_CHECKING:
    from bicameral.cli.directions.sweep_run import Point


_HEADER = ("strength", "thinking tokens", "all tokens", "accuracy", "has a keyword", "cut short")
_AS_IN_REQUEST = "As in a request's `steering`."


def sweep(
    file: File,
    strengths: Annotated[str, typer.Option(help="Separated by commas.")] = "-1,-0.5,0,0.5,1",
    url: Url = DEFAULT_URL,
    model: ModelName = None,
    direction: Annotated[str | None, typer.Option(help=_AS_IN_REQUEST)] = None,
    kind: Annotated[str | None, typer.Option("--type", help=_AS_IN_REQUEST)] = None,
    layers: Annotated[str | None, typer.Option(help=_AS_IN_REQUEST)] = None,
    component: Annotated[str | None, typer.Option(help=_AS_IN_REQUEST)] = None,
    step_begin_only: Annotated[bool | None, typer.Option(help=_AS_IN_REQUEST)] = None,
    normalize: Annotated[bool | None, typer.Option(help=_AS_IN_REQUEST)] = None,
    keywords: opt.Keywords = opt.REFLECT_KEYWORDS,
    column: opt.Column = None,
    header: Header = True,
    rows_key: RowsKey = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    limit: Limit = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, max=2, help="For sampling.")] = None,
    concurrency: Concurrency = 16,
    plot: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("sweep.png"),
    as_json: AsJson = False,
) -> None:
    """Ask a running server each `question` at each strength. With `answer`, grade the replies."""
    shared: dict[str, Any] = {"direction": direction, "type": kind}
    shared |= {"layers": layers, "component": component}
    shared |= {"step_begin_only": step_begin_only, "normalize": normalize}
    steerings = [validate(SteeringFields, {**shared, "strength": w}) for w in _numbers(strengths)]
    request = {"model": model, "max_tokens": max_tokens, "temperature": temperature}
    rows = opt.read_first_rows(
        Table(file, header, rows_key, sheet, encoding), column, limit, ["question"], "answer"
    )
    check_plot(plot)
    requests = [{**request, "steering": one.model_dump(exclude_none=True)} for one in steerings]
    points = asyncio.run(_sweep(rows, requests, url, concurrency, opt.split_words(keywords)))
    if as_json:
        print(json.dumps([asdict(point) for point in points]))
    else:
        cells = ([f"{v:.4g}" if v is not None else "-" for v in asdict(p).values()] for p in points)
        print_table(_HEADER, cells)
    from bicameral.cli.directions.sweep_run import plot as draw

    draw(points, plot)


async def _sweep(
    rows: list[Row], requests: list[dict[str, Any]], url: str, concurrency: int, keywords: list[str]
) -> list["Point"]:
    from bicameral.cli.directions.sweep_run import Case, measure
    from bicameral.client import AsyncClient

    graded = any(row.get("answer") is not None for row in rows)
    cases = [Case(row.text("question"), row.text("answer") if graded else None) for row in rows]
    with progress_bar() as bar:
        task = bar.add_task("Asking", total=len(cases) * len(requests))
        async with AsyncClient(url, concurrency=concurrency) as client:
            # Together, so that a few questions still fill the engine's batch.
            advance = partial(bar.advance, task)
            return await fan_out(measure(client, cases, one, keywords, advance) for one in requests)


def _numbers(listed: str) -> list[float]:
    try:
        return sorted({float(word) for word in listed.split(",")})
    except ValueError:
        raise BadRequest("must be numbers separated by commas", "--strengths") from None

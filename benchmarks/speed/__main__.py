"""`make bench`. docs/performance.md describes each row."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.speed.bench import Bench
from benchmarks.speed.parts import PARTS
from benchmarks.speed.report import Report
from bicameral.config.environment import set_local_environment
from bicameral.config.serve_config import DEFAULT_CONFIG, application_args, read_config


async def run(bench: Bench, parts: list[str], rounds: int) -> Report:
    report = Report()
    for part in parts:
        async for workload, figures in PARTS[part](bench, rounds):
            report.add(workload, figures)
            print(workload, {k: round(v, 4) for k, v in figures.items()}, file=sys.stderr)
    return report


def main(
    config: Annotated[Path, typer.Option(help="Its first model is measured.")] = DEFAULT_CONFIG,
    part: Annotated[list[str] | None, typer.Option(help=f"Of: {', '.join(PARTS)}.")] = None,
    rounds: Annotated[int, typer.Option(min=2)] = 5,
    folder: Annotated[Path, typer.Option(help="For logs, the task and the peer.")] = Path(".bench"),
    uv: Annotated[str, typer.Option(help="Installs the peer.")] = "uv",
) -> None:
    if unknown := set(part or ()) - PARTS.keys():
        raise typer.BadParameter(f"there is no part {min(unknown)}")
    set_local_environment()
    folder.mkdir(exist_ok=True)
    args = application_args(read_config(config))[0]
    # One pass of the model and nothing else, as on the other side of each comparison.
    args["models"][0].setdefault("decide", {}).update(shortlist=0, strategy="single")
    bench = Bench(args, folder.resolve(), uv)
    report = asyncio.run(run(bench, part or list(PARTS), rounds))
    device = bench.described.gpu or "no GPU"
    print(f"{bench.name}, {os.cpu_count()} cores, {device}, {rounds} rounds\n\n{report.table()}")


if __name__ == "__main__":
    typer.run(main)

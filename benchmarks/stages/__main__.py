"""What stages gain and cost, through HTTP. docs/accuracy.md has the commands and the figures."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.in_process import Journal
from benchmarks.stages import intents, no_rows, reasoning, sentiment
from benchmarks.stages.bench import Bench, limited
from bicameral.cli.options import DEFAULT_URL, Url
from bicameral.client import AsyncClient

PARTS = {
    "sentiment": sentiment.run,
    "reasoning": reasoning.stages,
    "shorter": reasoning.shorter,
    "order": intents.order,
    "auto": intents.auto,
    "no-rows": no_rows.run,
}


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    journal: Annotated[Path, typer.Argument(help="Keep it with the server's state_dir.")],
    parts: Annotated[list[str], typer.Argument(help=", ".join(PARTS))],
    together: Annotated[
        bool, typer.Option(help="Run the parts at once. Rates then mean nothing.")
    ] = False,
    url: Url = DEFAULT_URL,
) -> None:
    if unknown := set(parts) - PARTS.keys():
        raise typer.BadParameter(f"there is no part {min(unknown)}")

    async def run() -> None:
        async with AsyncClient(url, concurrency=64) as client:
            bench = Bench(url, client, Journal(journal), data)
            await limited(len(parts) if together else 1, (PARTS[part](bench) for part in parts))

    asyncio.run(run())


if __name__ == "__main__":
    typer.run(main)

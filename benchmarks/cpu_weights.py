"""16-bit weights against float32 weights on a CPU. docs/performance.md has the method."""

import asyncio
import os
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from benchmarks.speed.servers import Server, running
from bicameral.config.environment import free_port
from bicameral.config.serve_config import application_args, read_config

_SIDES = ("auto", "float32")
_PREFILL_TOKENS = 256
_DECODED_TOKENS = 32
_REPEATS = 3


async def _seconds(server: Server, prompt_tokens: int, max_tokens: int) -> float:
    """A random prompt, so that the prefix cache has none of it."""
    prompt = [random.randrange(1000, 20_000) for _ in range(prompt_tokens)]
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0}
    began = time.perf_counter()
    await server.post("/v1/completions", body)
    return time.perf_counter() - began


async def _measure(server: Server) -> dict[str, list[float]]:
    await _seconds(server, _PREFILL_TOKENS, 4)
    decode, prefill = [], []
    for _ in range(_REPEATS):
        first = await _seconds(server, 4, 1)
        decode.append(_DECODED_TOKENS / (await _seconds(server, 4, 1 + _DECODED_TOKENS) - first))
        prefill.append(_PREFILL_TOKENS / await _seconds(server, _PREFILL_TOKENS, 1))
    return {
        "Tokens a second, one stream": decode,
        "Prefill tokens a second": prefill,
        "Memory of the whole server, GB": [server.gigabytes()],
    }


async def _run(document: dict[str, Any], side: str, folder: Path) -> dict[str, list[float]]:
    application_args(document)[0]["models"][0]["cpu_weights"] = side
    (config := folder / "cpu_weights.yaml").write_text(yaml.safe_dump(document))
    port, bicameral = free_port(), str(Path(sys.executable).with_name("bicameral"))
    command = [bicameral, "serve", str(config), "--port", str(port)]
    log = folder / f"cpu_weights-{side}.log"
    async with running(command, port, log, os.environ, "Bicameral is ready") as server:
        return await _measure(server)


def main(
    config: Annotated[Path, typer.Option(help="Its first model is measured.")] = Path(
        "examples/smollm3.yaml"
    ),
    rounds: Annotated[int, typer.Option(min=1)] = 2,
    folder: Annotated[Path, typer.Option(help="For logs.")] = Path(".bench"),
) -> None:
    folder.mkdir(exist_ok=True)
    figures: dict[str, dict[str, list[float]]] = {}
    for side in _SIDES * rounds:
        for name, values in asyncio.run(_run(read_config(config), side, folder)).items():
            figures.setdefault(name, {}).setdefault(side, []).extend(values)
            print(side, name, [round(value, 2) for value in values], file=sys.stderr)
    print("| | 16-bit weights | float32 weights | Ratio |\n|---|---|---|---|")
    for name, by_side in figures.items():
        half, full = (statistics.median(by_side[side]) for side in _SIDES)
        print(f"| {name} | {half:.2f} | {full:.2f} | {half / full:.2f} |")


if __name__ == "__main__":
    typer.run(main)

"""`make bench-accuracy`: writes the page that docs/accuracy.md is a copy of."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from shutil import rmtree
from typing import Annotated, Any

import typer

from benchmarks.accuracy.bench import Bench, limited
from benchmarks.accuracy.figures import section
from benchmarks.accuracy.labelling import labelling
from benchmarks.accuracy.no_rows import larger_model, no_rows
from benchmarks.accuracy.promises import promises
from benchmarks.accuracy.stages import stages, thinking
from benchmarks.accuracy.tasks import tasks
from benchmarks.accuracy.thoughts import thoughts
from benchmarks.banking77 import ENCODER
from benchmarks.pages import machine
from benchmarks.servers import graph
from bicameral.client import AsyncClient
from bicameral.config.environment import set_local_environment
from bicameral.config.serve_config import DEFAULT_CONFIG, application_args, read_config

Part = Callable[[Bench], Awaitable[str]]

_STARTER_PARTS: list[Part] = [tasks, promises, labelling, no_rows]
_LARGER_PARTS: list[Part] = [larger_model, stages, thinking, thoughts]
_ENCODERS = [
    {"name": "small", "source": ENCODER},
    {"name": "large", "source": "sentence-transformers/all-mpnet-base-v2"},
    {"name": "both", "combine": ["small", "large"]},
]
_LARGER_MODEL = {
    "source": "HuggingFaceTB/SmolLM3-3B",
    "engine": {
        "dtype": "bfloat16",
        "max_model_len": 2048,
        "kv_cache_memory_bytes": 4 * 2**30,
        "max_num_seqs": 128,
    },
    "max_wait_s": 3600,
    "decide": {"max_thoughts": 96},
    "steering": {"directions": {"reflect": "examples/steering/smollm3-reflect.safetensors"}},
}


async def _run(
    parts: list[Part], at_once: int, args: dict[str, Any], data: Path, folder: Path
) -> list[str]:
    """Each part's text. The server is started only for those that the folder lacks."""
    files = {part: folder / f"{part.__name__}.md" for part in parts}

    async def write(part: Part, bench: Bench) -> None:
        files[part].write_text(text := await part(bench))
        print(text, flush=True)

    if missing := [part for part, file in files.items() if not file.exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        async with (
            graph(args, folder) as server,
            AsyncClient(server.url, concurrency=256) as client,
        ):
            bench = Bench(client, data, folder / "journal")
            await limited(at_once, (write(part, bench) for part in missing))
    return [file.read_text() for file in files.values()]


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    folder: Annotated[Path, typer.Option(help="For the page and the logs.")] = Path(".bench"),
    resume: Annotated[bool, typer.Option(help="Go on with an interrupted run.")] = False,
) -> None:
    set_local_environment()
    work = folder.resolve() / "accuracy"
    if not resume:
        rmtree(work, ignore_errors=True)
    starter = application_args(read_config(DEFAULT_CONFIG))[0]
    larger = starter | {"models": [_LARGER_MODEL]}
    del starter["encoder"]
    starter["encoders"] = _ENCODERS
    *texts, table = asyncio.run(_run(_STARTER_PARTS, 1, starter, data, work / "starter"))
    # At once, so that the engine's batch stays full while one part waits for its last thoughts.
    rest, *more = asyncio.run(
        _run(_LARGER_PARTS, len(_LARGER_PARTS), larger, data, work / "larger")
    )
    texts = [section("opening", machine=machine()), *texts, table + rest, *more, section("data")]
    (page := folder / "accuracy.md").write_text("\n".join(texts))
    print(f"Wrote {page}")


if __name__ == "__main__":
    typer.run(main)

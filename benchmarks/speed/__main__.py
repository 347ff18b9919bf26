"""`make bench`: measures this machine, and writes the page that docs/speed.md is a copy of."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.pages import machine
from benchmarks.speed.bench import Bench
from benchmarks.speed.first_stage import tasks
from benchmarks.speed.models import bfloat16, engines, versus
from benchmarks.speed.report import section
from benchmarks.speed.stalls import stalls
from bicameral.config.environment import set_local_environment
from bicameral.config.serve_config import DEFAULT_CONFIG, application_args, read_config

PARTS = {part.__name__: part for part in (tasks, versus, bfloat16, engines, stalls)}


def main(
    config: Annotated[Path, typer.Option(help="Its first model is measured.")] = DEFAULT_CONFIG,
    part: Annotated[list[str] | None, typer.Option(help=f"Of: {', '.join(PARTS)}.")] = None,
    rounds: Annotated[int, typer.Option(min=2)] = 4,
    folder: Annotated[Path, typer.Option(help="For the page and the logs.")] = Path(".bench"),
    resume: Annotated[bool, typer.Option(help="Keep the parts that the folder has.")] = False,
    against: Annotated[str | None, typer.Option(help="Also time this commit's tasks.")] = None,
) -> None:
    if unknown := set(part or ()) - PARTS.keys():
        raise typer.BadParameter(f"there is no part {min(unknown)}")
    set_local_environment()
    folder.mkdir(exist_ok=True)
    args = application_args(read_config(config))[0]
    # One pass of the model and nothing else, as on the other side of each comparison.
    args["models"][0].setdefault("decide", {}).update(shortlist=0, strategy="single")
    bench = Bench(args, folder.resolve(), rounds, against)
    gpu = bench.described.gpu or "no GPU"
    sections = [section("opening", rounds=rounds, gpu=gpu, model=bench.name, machine=machine())]
    for name in part or PARTS:
        if not (file := folder / f"{name}.md").exists() or not resume:
            file.write_text(asyncio.run(PARTS[name](bench)))
        sections.append(file.read_text())
        print(sections[-1], flush=True)
    (page := folder / "speed.md").write_text("\n".join(filter(None, sections)))
    print(f"Wrote {page}", file=sys.stderr)


if __name__ == "__main__":
    typer.run(main)

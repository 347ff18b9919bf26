"""An encoder task's speed, against an earlier commit's and against a script behind uvicorn.

The commit fits the task, and this tree answers from the same database.
"""

import asyncio
import os
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import numpy as np
import typer

from benchmarks.banking77 import QUESTION
from benchmarks.speed.intervals import ratio
from benchmarks.speed.servers import Server, running
from benchmarks.speed.task_part import TRAIN
from benchmarks.speed.workloads import intent_cases, share_out, timed
from bicameral.cli.output import print_table
from bicameral.config.environment import free_port

_ROOT = Path(__file__).resolve().parents[2]
_TASK, _CLIENTS = "intents", 16
_SINGLES, _ALONE, _BATCH = 400, 100, 1000

Rounds = dict[str, list[float]]


async def _fit(server: Server) -> None:
    """With no client, since this tree's sends fields that an earlier server may refuse."""
    path = f"/v1/tasks/{_TASK}"
    (await server.session.put(server.url + path, json={"question": QUESTION})).raise_for_status()
    await server.post(f"{path}/rows", {"rows": [{"state": a, "label": b} for a, b in TRAIN]})
    fit = {"features": "encoder", "promote": True}
    (await server.session.post(f"{server.url}{path}/versions", json=fit)).raise_for_status()
    while (await (await server.session.get(server.url + path)).json())["live"] is None:
        await asyncio.sleep(1)


async def _measure(server: Server, rounds: int) -> tuple[Rounds, list[list[float]]]:
    """The figures of each round, and the last batch's probabilities."""
    found: Rounds = defaultdict(list)
    decide = partial(server.post, "/v1/decide")
    for turn in range(rounds + 1):
        items = [{"state": case.state} for case in intent_cases(_BATCH - 1, turn)]
        bodies = [{"task": _TASK, **item} for item in items]
        together = await share_out(bodies[:_SINGLES], decide, _CLIENTS)
        alone = await share_out(bodies[-_ALONE:], decide, 1)
        batch = server.post("/v1/decide/batch", {"task": _TASK, "items": items})
        seconds = await timed(reply := asyncio.create_task(batch))
        if turn:  # The first warms the server up.
            found[f"{_CLIENTS} clients, decisions a second"].append(_SINGLES / together)
            found["One client, milliseconds"].append(1000 * alone / _ALONE)
            found["The batch route, decisions a second"].append(_BATCH / seconds)
    return found, [one["probabilities"] for one in reply.result()["results"]]


async def _run(commit: str, rounds: int, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=_ROOT, capture_output=True, check=True)
    (earlier := folder / "earlier").mkdir()
    subprocess.run(["tar", "-xC", earlier], input=archive.stdout, check=True)
    os.chdir(folder)  # Both servers keep their state here.
    serve = [str(Path(sys.executable).with_name("bicameral")), "serve"]
    serve.append(str(earlier / "serve_config.yaml"))
    uvicorn = [sys.executable, "-m", "uvicorn", f"{__package__}.script_server:app"]
    sides = {
        commit: (serve, earlier, "is ready on"),
        "Now": (serve, _ROOT, "is ready on"),
        "The script": (uvicorn, _ROOT, "Uvicorn running"),
    }
    figures, answers = {}, {}
    for name, (command, tree, ready) in sides.items():
        port, log = free_port(), folder / f"{name}.log"
        environment = os.environ | {"PYTHONPATH": str(tree), "RAY_ADDRESS": "local"}
        async with running([*command, f"--port={port}"], port, log, environment, ready) as server:
            if name == commit:
                await _fit(server)
            figures[name], answers[name] = await _measure(server, rounds)

    table, ours = [], figures.pop("Now")
    for work, own in ours.items():
        table.append([work, f"{median(own):.3g}"])
        for other in (one[work] for one in figures.values()):
            found = ratio(own, other)
            table[-1] += [
                f"{median(other):.3g}",
                f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})",
            ]
    print_table(["", "Now", *(cell for name in figures for cell in (name, "Ratio"))], table)
    moved = np.abs(np.subtract(answers["Now"], answers[commit])).max()
    print(f"No probability has moved by more than {moved:.1e}")


def main(commit: str, rounds: int = 5) -> None:
    asyncio.run(_run(commit, rounds, Path(mkdtemp(prefix="bicameral-speed-"))))


if __name__ == "__main__":
    typer.run(main)

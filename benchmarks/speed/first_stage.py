"""An encoder task, against a script behind uvicorn and against its own runtime with no server."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from shutil import rmtree

import numpy as np

from benchmarks.banking77 import ENCODER, QUESTION, TEST, TRAIN
from benchmarks.servers import Server, running
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import Rounds, section
from benchmarks.speed.workloads import share_out, timed
from bicameral.config.encoder import EncoderConfig
from bicameral.config.environment import free_port

_ROOT = Path(__file__).resolve().parents[2]
_TASK, _CLIENTS, _ALONE = "intents", 16, 200
_TEXTS = list(dict.fromkeys(text for text, _ in (*TEST, *TRAIN)))[:1000]
_OURS, _SCRIPT, _BARE = "Bicameral", "The script", "The encoder alone"
_BATCH = {"Decisions in a batch of 1,000": "batch rate"}
_WORK = {"Decisions for 16 clients": "many rate", "One client's wait": "one wait", **_BATCH}


async def _fit(server: Server) -> None:
    """With no client, since this tree's sends fields that an earlier server may refuse."""
    url = f"{server.url}/v1/tasks/{_TASK}"
    if (await server.session.get(url)).ok:
        return
    (await server.session.put(url, json={"question": QUESTION})).raise_for_status()
    rows = [{"state": text, "label": label} for text, label in TRAIN]
    await server.post(f"/v1/tasks/{_TASK}/rows", {"rows": rows})
    fit = {"features": "encoder", "promote": True}
    (await server.session.post(f"{url}/versions", json=fit)).raise_for_status()
    while (await (await server.session.get(url)).json())["live"] is None:
        await asyncio.sleep(1)


async def _measure(server: Server, side: str, rounds: Rounds) -> list[list[float]]:
    """Gives the batch's probabilities."""
    decide = partial(server.post, "/v1/decide")
    bodies = [{"task": _TASK, "state": text} for text in _TEXTS]
    batch = {"task": _TASK, "items": [{"state": text} for text in _TEXTS]}
    await share_out(bodies[:600], decide, _CLIENTS)  # To warm up.
    await server.post("/v1/decide/batch", batch)
    rounds.add(side, "many", {"rate": len(bodies) / await share_out(bodies, decide, _CLIENTS)})
    rounds.add(side, "one", {"wait": await share_out(bodies[:_ALONE], decide, 1) / _ALONE})
    seconds = await timed(reply := asyncio.create_task(server.post("/v1/decide/batch", batch)))
    rounds.add(side, "batch", {"rate": len(_TEXTS) / seconds})
    return [one["probabilities"] for one in reply.result()["results"]]


def _bare_rate() -> float:
    from bicameral.encoder.model import load_encoder

    encoder = load_encoder(EncoderConfig(source=ENCODER))
    asyncio.run(encoder.encode(_TEXTS))
    return len(_TEXTS) / asyncio.run(timed(encoder.encode(_TEXTS)))


def _script(folder: Path) -> AbstractAsyncContextManager[Server]:
    port, app = free_port(), f"{__package__}.script_server:app"
    command = [sys.executable, "-m", "uvicorn", app, f"--port={port}", "--no-access-log"]
    return running(command, port, folder / "script.log", os.environ, "Uvicorn running")


def _checkout(commit: str, folder: Path) -> Path:
    rmtree(folder, ignore_errors=True)
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=_ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return folder


async def tasks(bench: Bench) -> str:
    args, rounds, answers = {"models": [bench.model], "encoder": {"source": ENCODER}}, Rounds(), {}
    sides = {_OURS: partial(bench.graph, args), _SCRIPT: partial(_script, bench.folder)}
    if commit := bench.against:
        tree = _checkout(commit, bench.folder / "earlier")
        # It fits the task, and this tree then answers from a copy of its database.
        earlier = {"models": [{"source": bench.model["source"]}], "encoder": args["encoder"]}
        state = bench.folder / "earlier-state"
        rmtree(state, ignore_errors=True)
        own = partial(bench.graph, earlier | {"state_dir": str(state)}, tree=tree)
        sides = {commit: own, **sides, _OURS: partial(bench.graph, args, state_from=state)}
    for turn in range(bench.rounds):
        for side in list(sides)[:: (-1) ** turn]:
            async with sides[side]() as server:
                if side != _SCRIPT:
                    await _fit(server)
                answers[side] = await _measure(server, side, rounds)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rounds.add(_BARE, "batch", {"rate": pool.submit(_bare_rate).result()})
    if commit:
        moved = np.abs(np.subtract(answers[_OURS], answers[commit])).max()
        print(f"{rounds.compared(_OURS, commit, _WORK)}\nProbabilities moved by {moved:.1e}\n")
    return section(
        "tasks",
        script=rounds.compared(_OURS, _SCRIPT, _WORK),
        bare=rounds.compared(_OURS, _BARE, _BATCH),
    )

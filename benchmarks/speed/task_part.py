"""The part of a run that measures tasks on a live server: decisions, batches, fits and the log."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.speed.bench import DATA, Bench
from benchmarks.speed.servers import Server
from benchmarks.speed.workloads import Figures, intent_cases, share_out, timed
from bicameral.client import AsyncClient

Measured = AsyncIterator[tuple[str, Figures]]

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {"small": "770 rows", "large": "7,700 rows", "crowded": "770 rows, 200 tasks loaded"}
_CLIENTS = 16
_TASKS = 200
TRAIN = rows_of(texts_by_intent(DATA / "train.csv"), slice(None))
_bare: Any = None


def _bare_rate(source: str, texts: list[str]) -> float:
    """sentence-transformers with its defaults, in a process of its own."""
    global _bare
    from sentence_transformers import SentenceTransformer

    _bare = _bare or SentenceTransformer(source, device="cpu")
    _bare.encode(texts[:32])
    began = time.perf_counter()
    _bare.encode(texts)
    return len(texts) / (time.perf_counter() - began)


def _rows(times: int, mark: str) -> list[tuple[str, str]]:
    """The texts are marked, so that no fit finds another's features in the cache."""
    return [(f"{text} {mark}{copy}", label) for copy in range(times) for text, label in TRAIN]


async def _rate(server: Server, task: str, count: int, turn: int) -> Figures:
    bodies = [{"task": task, "state": case.state} for case in intent_cases(count, turn)]
    await server.post("/v1/decide", bodies[0])
    seconds = await share_out(bodies[1:], lambda body: server.post("/v1/decide", body), _CLIENTS)
    return {"rate": count / seconds}


async def _fits(client: AsyncClient, name: str, times: int) -> Figures:
    await client.put_task(name, question=QUESTION)
    rows = _rows(times, name[0])

    async def add_and_fit(added: list[tuple[str, str]]) -> None:
        await client.add_rows(name, added)
        await client.fit(name, features="encoder", promote=True)

    more = [(f"{text} again", label) for text, label in rows[:10]]
    return {"fit": await timed(add_and_fit(rows)), "refit": await timed(add_and_fit(more))}


async def tasks(bench: Bench, rounds: int) -> Measured:
    """An encoder task against a model's task, against the bare encoder, and with its log on."""
    began = time.perf_counter()
    model = await asyncio.to_thread(bench.with_task, True)
    yield "model task", {"fit": time.perf_counter() - began}
    args = {"models": [model], "encoder": {"source": ENCODER}}
    texts = [case.state for case in intent_cases(1023, 0)]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        async with bench.graph(args) as server, AsyncClient(server.url) as client:
            for name in SETTINGS:
                if name == "crowded":
                    files = await client.download("small", 1)
                    for number in range(_TASKS):
                        other = files[0] | {"question": f"{number}. {QUESTION}"}
                        await client.upload(f"other-{number}", other, files[1], promote=True)
                yield name, await _fits(client, name, 10 if name == "large" else 1)
                batch = {"task": name, "items": [{"state": text} for text in texts]}
                for turn in range(rounds):
                    yield name, await _rate(server, name, 600, turn)
                    yield f"{name} model", await _rate(server, "banking", 48, turn)
                    seconds = await timed(server.post("/v1/decide/batch", batch))
                    yield f"{name} batch", {"rate": len(texts) / seconds}
                    bare = await asyncio.wrap_future(pool.submit(_bare_rate, ENCODER, texts))
                    yield f"{name} bare", {"rate": bare}
            for turn in range(2 * rounds):
                for side, log in (("logged", {"days": 1}), ("unlogged", None))[:: (-1) ** turn]:
                    await client.put_task("small", log=log)
                    yield side, await _rate(server, "small", 600, turn)

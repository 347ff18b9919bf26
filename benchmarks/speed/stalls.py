"""How long one greedy client keeps the others waiting, and what memory it takes."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from uuid import uuid4

import psutil

from benchmarks.banking77 import ENCODER
from benchmarks.pages import table
from benchmarks.servers import Server
from benchmarks.speed.bench import Bench
from benchmarks.speed.greedy import CASES, CHOICE, OTHER_TASK, TASK
from benchmarks.speed.report import section
from bicameral.client import AsyncClient

_TICKETS = Path(__file__).resolve().parents[2] / "examples/tasks/tickets.csv"
_DEPLOYMENTS = (":Router", ":System1", ":Encoder", ":TaskRegistry")
_AFTER_SECONDS = 5
_MEMORY_CAP = 1024
"""The mebibytes that a case may add. The run ends at one that passes it."""
_HEADER = ["Beside", "Which gets", "A task's decision", "Its page", "The model's decision"]


def _send(url: str, case: str) -> str:
    """In a process of its own, so that it does not hold up the other clients."""

    async def send() -> str:
        requests, began = CASES[case](), time.perf_counter()
        got = sorted(Counter(await requests(url)).items())
        said = (f"{what} ({count:,})" if count > 1 else what for what, count in got)
        return f"{', '.join(said)} within {time.perf_counter() - began:.1f} s"

    return asyncio.run(send())


def _mebibytes(replicas: list[psutil.Process]) -> int:
    total = 0
    for one in (process for replica in replicas for process in (replica, *replica.children())):
        with suppress(psutil.NoSuchProcess):
            total += (memory := one.memory_info()).rss - memory.shared
    return total >> 20


async def _beside(server: Server, case: str, pool: ProcessPoolExecutor) -> list[str]:
    family = server.process.children(recursive=True)
    replicas = [one for one in family if any(n in "".join(one.cmdline()) for n in _DEPLOYMENTS)]
    before, ended = _mebibytes(replicas), asyncio.Event()

    async def slowest(path: str, body: dict[str, object] | None = None) -> str:
        seconds, refused = 0.0, 0
        while not ended.is_set():
            own, began = body and body | {"state": uuid4().hex[:8]}, time.perf_counter()
            method = "POST" if body else "GET"
            async with server.session.request(method, server.url + path, json=own) as reply:
                refused += reply.status == 429
                if reply.status != 429:
                    reply.raise_for_status()
            seconds = max(seconds, time.perf_counter() - began)
            await asyncio.sleep(0.2)
        return f"{seconds:.1f} s" + (f", and {refused} got 429" if refused else "")

    async def peak() -> str:
        most = 0
        while not ended.is_set():
            if (most := max(most, _mebibytes(replicas) - before)) > _MEMORY_CAP:
                raise MemoryError(f"{case}: the server has grown by {most} MiB")
            await asyncio.sleep(0.1)
        return f"{most} MiB, {max(0, _mebibytes(replicas) - before)} MiB"

    async def greedy() -> str:
        got = await asyncio.wrap_future(pool.submit(_send, server.url, case))
        await asyncio.sleep(_AFTER_SECONDS)
        ended.set()
        return got

    others = slowest("/v1/decide", {"task": TASK}), slowest(f"/v1/tasks/{TASK}")
    return [
        case,
        *await asyncio.gather(greedy(), *others, slowest("/v1/decide", {**CHOICE}), peak()),
    ]


async def stalls(bench: Bench) -> str:
    model = {key: value for key, value in bench.model.items() if key != "max_wait_s"}
    async with (
        bench.graph({"models": [model], "encoder": {"source": ENCODER}}) as server,
        AsyncClient(server.url) as client,
    ):
        for name in (TASK, OTHER_TASK):
            await client.put_task(name, question=f"Which team, in {name}?")
        await client.add_rows(TASK, _TICKETS)
        await client.fit(TASK, features="encoder", promote=True)
        await client.decide(task=TASK, state="The Router fetches its copy of the encoder.")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            await asyncio.wrap_future(pool.submit(time.sleep, _AFTER_SECONDS))
            rows = [await _beside(server, case, pool) for case in CASES]
    return section("stalls", table=table([*_HEADER, "Memory"], rows))

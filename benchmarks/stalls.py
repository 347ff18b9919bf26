"""How long one client's huge request keeps the others waiting. It needs `make serve` running here.

docs/reliability.md has the results.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import aiohttp
import psutil
import typer

from bicameral.cli.output import print_table
from bicameral.client import Client
from bicameral.client.transport import DEFAULT_URL

_TASK = "benchmark-stalls"
_CROWD = 1500
_SLACK_SECONDS = 1
_AFTER_SECONDS = 4
_STEP_TOKENS = 512  # The most that the scheduler gives one step on two cores.
_HEADERS = {"content-type": "application/json"}
_CHOICE = {"kind": "choice", "question": "Which?", "options": ["a", "b"], "readout": "letters"}


@dataclass(frozen=True)
class Case:
    path: str
    body: Callable[[], dict[str, Any]]
    clients: int = 1
    hang_up_after: float | None = None


def _words(characters: int) -> str:
    return "a b c d " * (characters // 8)


def _chat(messages: int) -> Case:
    turn = {"role": "user", "content": "a"}
    return Case("/v1/chat/completions", lambda: {"messages": [turn] * messages})


_CASES = {
    "A state of 3,900,000 numbers": Case(
        "/v1/decide", lambda: _CHOICE | {"state": [1] * 3_900_000}
    ),
    "400 questions on 105 KB": Case(
        "/v1/systemone",
        lambda: {
            "state": _words(105_000),
            "questions": {str(n): {"type": "noul", "instructions": f"{n}?"} for n in range(400)},
        },
    ),
    "A tournament of 256 on 630 KB": Case(
        "/v1/decide",
        lambda: (
            _CHOICE
            | {"options": [f"option {n}" for n in range(256)], "strategy": "tournament"}
            | {"state": _words(630_000)}
        ),
    ),
    "A chat of 600,000 messages": _chat(600_000),
    "A chat of 100,000 messages": _chat(100_000),
    "A chat of 20,000 messages": _chat(20_000),
    "A chat of 8,000 messages": _chat(8_000),  # Just too few to be refused by their count.
    "Tokenizing 5,200,000 characters": Case(
        "/tokenize", lambda: {"messages": [{"role": "user", "content": _words(5_200_000)}]}
    ),
    "1,500 decisions of a model's task": Case(
        "/v1/decide", lambda: {"task": _TASK, "state": f"Where is order {uuid4()}?"}, _CROWD, 12
    ),
}


@cache
def _bodies(name: str) -> list[bytes]:
    return [json.dumps(_CASES[name].body()).encode() for _ in range(_CASES[name].clients)]


def _prepare(name: str) -> None:
    _bodies(name)


def _offend(url: str, name: str) -> tuple[str, float]:
    """In a process of its own. Gives the statuses, and the time until the last of them."""
    case, bodies = _CASES[name], _bodies(name)
    statuses, times = Counter[int](), [0.0]

    async def send(session: aiohttp.ClientSession, body: bytes, began: float) -> None:
        async with session.post(url + case.path, data=body, headers=_HEADERS) as reply:
            statuses[reply.status] += 1
            times.append(time.perf_counter() - began)

    async def send_all() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            began = time.perf_counter()
            sent = [asyncio.create_task(send(session, body, began)) for body in bodies]
            done, waiting = await asyncio.wait(sent, timeout=case.hang_up_after)
            for one in waiting:
                one.cancel()
            await asyncio.gather(*done)

    asyncio.run(send_all())
    said = (f"{count} of {status}" for status, count in sorted(statuses.items()))
    return ", ".join(said) if case.clients > 1 else str(min(statuses)), max(times)


def _system1_mebibytes() -> int:
    titled = (one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"])
    found = [one.memory_info() for one in titled if ":System1" in one.info["cmdline"][0]]
    return sum(memory.rss - memory.shared for memory in found) >> 20


async def _slowest(probe: Callable[[], Awaitable[float]], until: asyncio.Event) -> float:
    slowest = 0.0
    while not until.is_set():
        slowest = max(slowest, await probe())
        await asyncio.sleep(0.1)
    return slowest


async def _measure(url: str, names: list[str], pool: ProcessPoolExecutor) -> None:
    async def seconds(path: str, body: dict[str, Any] | None = None) -> float:
        began = time.perf_counter()
        async with aiohttp.request("POST" if body else "GET", url + path, json=body) as reply:
            if reply.status != 429:  # The right answer from a full queue.
                reply.raise_for_status()
        return time.perf_counter() - began

    async def short() -> float:
        return await seconds("/v1/decide", _CHOICE | {"state": uuid4().hex[:8]})

    idle = sorted([await short() for _ in range(5)])[2]
    prompt = {"prompt": [100] * _STEP_TOKENS, "max_tokens": 1, "cache_salt": uuid4().hex}
    full = await seconds("/v1/completions", prompt)
    print(f"One engine step: {idle:.2f} s for a short decision, {full:.1f} s when it is full")
    table = [["Idle", *[""] * 6, str(_system1_mebibytes())]]
    for name in names:
        await asyncio.wrap_future(pool.submit(_prepare, name))
        ended = asyncio.Event()
        checks = (_slowest(partial(seconds, path), ended) for path in ("/-/healthz", "/health"))
        probes = asyncio.gather(*checks, _slowest(short, ended))
        statuses, took = await asyncio.wrap_future(pool.submit(_offend, url, name))
        await asyncio.sleep(_AFTER_SECONDS)
        ended.set()
        slowest = await probes
        # Only the crowd's work reaches the engine, and fills its steps.
        step = full if _CASES[name].clients > 1 else idle
        met = max(slowest) <= step + _SLACK_SECONDS
        times = (f"{one:.2f} s" for one in (took, *slowest))
        table.append([name, statuses, *times, "yes" if met else "NO", str(_system1_mebibytes())])
    header = [
        "Beside",
        "Got",
        "After",
        "/-/healthz",
        "/health",
        "A decision",
        "Met",
        "System1, MiB",
    ]
    print_table(header, table)


def main(url: str = DEFAULT_URL, only: str = "") -> None:
    with Client(url) as client, ProcessPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0).result()  # Forks before there is an event loop.
        client.put_task(_TASK, question="Which team should handle this stall?")
        try:
            client.add_rows(_TASK, Path("examples/tasks/tickets.csv"))
            client.fit(_TASK, features="model", promote=True)
            asyncio.run(_measure(url, [name for name in _CASES if only in name], pool))
        finally:
            client.delete_task(_TASK)


if __name__ == "__main__":
    typer.run(main)

"""Calls to a running server, each kept in a journal, so that a run goes on where it stopped."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.figures import share
from benchmarks.in_process import Journal
from benchmarks.stages.data import Rows
from bicameral.client import AsyncClient, Version
from bicameral.decision.fan_out import fan_out

T = TypeVar("T")
Json = dict[str, Any]

_POLL_SECONDS = 5


@dataclass(frozen=True)
class Bench:
    url: str
    client: AsyncClient
    journal: Journal
    data: Path
    _running: dict[str, asyncio.Future[Any]] = field(default_factory=dict)

    async def once(self, facts: object, work: Callable[[], Awaitable[Any]]) -> Any:
        """`facts` are all that the result depends on."""
        key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        if key not in self.journal:
            if key not in self._running:  # Two parts may want it at once.
                self._running[key] = asyncio.ensure_future(work())
            self.journal[key] = await self._running[key]
        return self.journal[key]

    async def ask(self, **body: Any) -> Json:
        reply = await self.client.post("/v1/decide", body | {"debug": True})
        if skipped := reply.get("stage_skipped"):
            raise RuntimeError(skipped["message"])
        return reply

    async def decide(self, **body: Any) -> Json:
        return dict(await self.once(body, lambda: self.ask(**body)))

    async def fitted(self, name: str, settings: Json, rows: Rows, stages: Any) -> Version:
        """The server goes on with a fit after its own restart, so this only has to wait."""

        async def start() -> int:
            await self.client.put_task(name, **settings)
            await self.client.add_rows(name, rows)
            return (await self.client.fit(name, stages=stages, wait=False)).version

        number = await self.once(["fit", name, settings, rows, stages], start)
        while (version := await self.client.version(name, number)).status == "fitting":
            await asyncio.sleep(_POLL_SECONDS)
        if version.status != "ready":
            raise RuntimeError(version.error)
        return version

    async def certified(self, version: Version, rows: Rows, max_error: float) -> Version:
        path = f"/v1/tasks/{version.task}/versions/{version.version}/certify"
        body = {"rows": [{"state": text, "label": label} for text, label in rows]}
        query = f"?max_error={max_error}&wait=false"
        job = await self.once([path, query, body], lambda: self.client.post(path + query, body))
        while not job["ended"]:
            job = await self.client.get(f"/v1/tasks/{version.task}/jobs/{job['id']}")
            await asyncio.sleep(0 if job["ended"] else _POLL_SECONDS)
        if job["error"]:
            raise RuntimeError(job["error"])
        return await self.client.version(version.task, version.version)


def by(version: Version) -> Json:
    """The request fields that ask this version."""
    return {"task": version.task, "task_version": version.version}


async def limited(at_once: int, calls: Iterable[Awaitable[T]]) -> list[T]:
    slots = asyncio.Semaphore(at_once)

    async def in_turn(call: Awaitable[T]) -> T:
        async with slots:
            return await call

    return await fan_out(map(in_turn, calls))


def right(replies: list[Json], rows: Rows) -> Any:
    return np.array([r["choice"] == label for r, (_, label) in zip(replies, rows, strict=True)])


def promise_cells(replies: list[Json], rows: Rows) -> list[str]:
    """The accuracy, the share that is accepted, and the error among those."""
    hits, accepted = right(replies, rows), np.array([r.get("accepted", False) for r in replies])
    return [share(hits), share(accepted), share(~hits[accepted])]

"""Calls to a running server. Slow ones are kept in a journal, so that a run can be resumed."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.accuracy.data import Rows, json_lines
from bicameral.client import AsyncClient, Decision, Version
from bicameral.decision.fan_out import fan_out
from bicameral.errors import NotFound

T = TypeVar("T")
Json = dict[str, Any]

_POLL_SECONDS = 1


class Bench:
    def __init__(self, client: AsyncClient, data: Path, journal: Path) -> None:
        self.client, self.data, self._journal = client, data, journal
        journal.touch()
        self._known = {one["key"]: one["value"] for one in json_lines(journal)}

    async def once(self, facts: object, work: Callable[[], Awaitable[Any]]) -> Any:
        """`facts` are all that the result depends on."""
        key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        if key not in self._known:
            self._known[key] = await work()
            with self._journal.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"key": key, "value": self._known[key]}) + "\n")
        return self._known[key]

    async def decide(self, **body: Any) -> Json:
        async def ask() -> Json:
            reply = await self.client.post("/v1/decide", body | {"debug": True})
            if skipped := reply.get("stage_skipped"):
                raise RuntimeError(skipped["message"])
            return reply

        return dict(await self.once(body, ask))

    async def decisions(self, task: str, rows: Rows) -> list[Decision]:
        """The live version's, as a batch."""
        replies = await self.client.decide_batch((text for text, _ in rows), task=task)
        if errors := [reply for reply in replies if not isinstance(reply, Decision)]:
            raise errors[0]
        return [reply for reply in replies if isinstance(reply, Decision)]

    async def new_task(
        self, name: str, rows: Rows, pool: Sequence[str] = (), **settings: Any
    ) -> None:
        with suppress(NotFound):
            await self.client.delete_task(name)
        await self.client.put_task(name, **settings)
        if rows:
            await self.client.add_rows(name, rows, skip_bad_rows=True)
        if pool:
            await self.client.add_texts(name, pool)

    async def fitted(
        self, name: str, settings: Json, rows: Rows, pool: Sequence[str] = (), **fit: Any
    ) -> Version:
        """Live. The server goes on with a fit after its own restart, so this only has to wait."""

        async def start() -> int:
            await self.new_task(name, rows, pool, **settings)
            return (await self.client.fit(name, promote=True, wait=False, **fit)).version

        number = await self.once(["fit", name, settings, rows, pool, fit], start)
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
            await asyncio.sleep(_POLL_SECONDS)
            job = await self.client.get(f"/v1/tasks/{version.task}/jobs/{job['id']}")
        if job["error"]:
            raise RuntimeError(job["error"])
        return await self.client.version(version.task, version.version)


async def limited(at_once: int, calls: Iterable[Awaitable[T]]) -> list[T]:
    slots = asyncio.Semaphore(at_once)

    async def in_turn(call: Awaitable[T]) -> T:
        async with slots:
            return await call

    return await fan_out(map(in_turn, calls))


def right(replies: Sequence[Json | Decision], rows: Rows) -> Any:
    choices = (one.choice if isinstance(one, Decision) else one["choice"] for one in replies)
    return np.array([choice == label for choice, (_, label) in zip(choices, rows, strict=True)])

"""Hands each new catalog to the Routers, and knows when all of them have it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from uuid import uuid4

from bicameral.errors import Unavailable
from bicameral.tasks.catalog import Catalog, Entry

WATCH_SECONDS = 5
CONFIRM_SECONDS = 15
_RECOUNT_SECONDS = 1


class Publisher:
    def __init__(self, running_routers: Callable[[], Awaitable[int]]) -> None:
        self.catalog = Catalog(uuid4().hex)
        self._running_routers = running_routers
        self._confirmed: set[str] = set()
        """The Routers that have the current catalog."""
        self._last_seen: dict[str, float] = {}
        self._published, self._confirmation = asyncio.Event(), asyncio.Event()

    def publish(self, entries: tuple[Entry, ...]) -> None:
        if entries != self.catalog.entries:
            self.catalog, self._confirmed = Catalog(uuid4().hex, entries), set()
            self._published.set()
            self._published = asyncio.Event()

    async def watch(self, router: str, revision: str) -> Catalog | None:
        self._last_seen[router] = time.monotonic()
        if revision == self.catalog.revision:
            self._confirmed.add(router)
            self._confirmation.set()
            self._confirmation = asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._published.wait(), WATCH_SECONDS)
        catalog = self.catalog
        return None if revision == catalog.revision else Catalog(catalog.revision, catalog.entries)

    async def confirm(self) -> None:
        """Waits for every Router that has called lately, and for as many as Serve says are running.

        The count covers a Router that has not yet found this registry after a restart.
        """
        deadline = time.monotonic() + CONFIRM_SECONDS
        while True:
            running, now = await self._running_routers(), time.monotonic()
            recent = now - 2 * WATCH_SECONDS
            self._last_seen = {key: seen for key, seen in self._last_seen.items() if seen > recent}
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECOUNT_SECONDS):
                    while (
                        self._last_seen.keys() - self._confirmed or len(self._last_seen) < running
                    ):
                        await self._confirmation.wait()
                    return
            if now > deadline:
                raise Unavailable(
                    "the change is saved, but a Router has not confirmed it; try again"
                )

"""Lets the event loop take in a burst of connections before it starts their work.

The loop accepts one connection in each turn. If each also started a decision, a health check would
wait behind all of them, and clients that had hung up meanwhile would still be served.
"""

import asyncio
from collections import deque

from starlette.types import ASGIApp, Receive, Scope, Send

_STARTS_PER_ROUND = 16
_MAX_DEFERRALS = 128


class BurstMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._arrivals = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._starter: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and not scope["path"].endswith("/ping"):
            self._arrivals += 1
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            if self._starter is None or self._starter.done():
                self._starter = asyncio.create_task(self._start_waiting())
            await turn
        await self._app(scope, receive, send)

    async def _start_waiting(self) -> None:
        while self._waiting:
            await self._until_arrivals_pause()
            for _ in range(min(len(self._waiting), _STARTS_PER_ROUND)):
                if not (turn := self._waiting.popleft()).cancelled():
                    turn.set_result(None)

    async def _until_arrivals_pause(self) -> None:
        """It counts turns of the loop and not time, so an idle server loses only microseconds."""
        for _ in range(_MAX_DEFERRALS):
            seen = self._arrivals
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if seen == self._arrivals:
                return

"""Bounds the time that a body takes to arrive, and the memory that large ones hold together."""

import asyncio
import ctypes
import gc

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bicameral.errors import Overloaded, Stalled

IDLE_SECONDS = 30
MIN_BYTES_PER_SECOND = 1000
LARGE_BODY = 1 << 18
_BODIES_AT_ONCE = 4
_RELEASE_SECONDS = 2
_RELEASED_BYTES = 1 << 23


class BodyGuard:
    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app = app
        self._limit = _BODIES_AT_ONCE * max_body_bytes
        self._held = self._ended = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop, size, waited, is_whole = asyncio.get_running_loop(), 0, 0.0, False

        async def guarded() -> Message:
            nonlocal size, waited, is_whole
            if is_whole:  # All that can still come is a hang-up.
                return await receive()
            began, credit = loop.time(), size / MIN_BYTES_PER_SECOND - waited
            try:
                async with asyncio.timeout(IDLE_SECONDS + min(0, credit)):
                    message = await receive()
            except TimeoutError:
                pace = f"{MIN_BYTES_PER_SECOND} bytes a second"
                raise Stalled(
                    f"paused for {IDLE_SECONDS} s, or fell under {pace}", "body"
                ) from None
            waited, is_whole = waited + loop.time() - began, not message.get("more_body")
            before, size = size, size + len(message.get("body", b""))
            self._held += _counted(size) - _counted(before)
            if _counted(size) and self._held > self._limit:
                raise Overloaded(
                    f"large requests hold their limit of {self._limit} bytes; try again"
                )
            return message

        try:
            await self._app(scope, guarded if scope["type"] == "http" else receive, send)
        finally:
            self._held -= _counted(size)
            self._ended += _counted(size)
            if self._ended >= _RELEASED_BYTES:
                self._ended = 0
                loop.call_later(_RELEASE_SECONDS, _release_memory)


def _counted(size: int) -> int:
    return size if size >= LARGE_BODY else 0


def _release_memory() -> None:
    """A failed request's frames are in cycles, and glibc keeps what is freed below a live block."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)

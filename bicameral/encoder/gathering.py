"""Sends the texts of requests that come together to an encoder in one call.

A call between deployments costs about as much as encoding a short text.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from bicameral.tasks.embeddings import Embeddings

_MAX_WAIT_SECONDS = 0.025
"""So calls still pile up at a slow Encoder, which is what scales it, and a stuck one holds none."""
_SMALL_CHARACTERS = 1000
_MAX_TEXTS = 64


def is_small(texts: Sequence[str]) -> bool:
    return len(texts) <= _MAX_TEXTS and sum(map(len, texts)) <= _SMALL_CHARACTERS


@dataclass
class _Call:
    texts: list[str] = field(default_factory=list)
    is_sent: bool = False
    result: asyncio.Task[Embeddings] = field(init=False)


class Gatherer:
    def __init__(self, encode: Callable[[Sequence[str]], Awaitable[Embeddings]]) -> None:
        self._encode = encode
        self._last: _Call | None = None

    async def encode(self, texts: Sequence[str]) -> Embeddings:
        """On an idle Router it waits for nothing."""
        if not is_small(texts):
            return await self._encode(texts)
        call = self._last
        if call is None or call.is_sent or len(call.texts) >= _MAX_TEXTS:
            ahead, call = call.result if call else None, _Call()
            # In a context of its own, or Serve would cancel it with the first of its requests.
            sending = self._send(call, ahead)
            call.result = asyncio.create_task(sending, context=contextvars.Context())
            self._last = call
        own = slice(len(call.texts), len(call.texts) + len(texts))
        call.texts += texts
        found = await asyncio.shield(call.result)
        return Embeddings(found.vectors[own], found.tokens[own], found.identity)

    async def _send(self, call: _Call, ahead: asyncio.Task[Embeddings] | None) -> Embeddings:
        if ahead and not ahead.done():
            await asyncio.wait([ahead], timeout=_MAX_WAIT_SECONDS)
        call.is_sent = True
        try:
            return await self._encode(call.texts)
        finally:
            call.texts = []  # No user's text is kept until the next request.

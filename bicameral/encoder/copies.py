"""A Router's own copy of a small encoder. A call to the Encoder costs more than a short text."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from bicameral.encoder.batches import SentenceEncoder
from bicameral.encoder.gathering import is_small
from bicameral.encoder.onnx_runtime import OnnxRuntime
from bicameral.encoder.tokens import WindowTokenizer
from bicameral.model.identity import Identity
from bicameral.tasks.embeddings import Embeddings, TextEncoder

CHECK_SECONDS = 5
"""An Encoder that restarts may find other files. This bounds how long a copy outlives the old."""
logger = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class EncoderCopy:
    tokenizer: WindowTokenizer
    graph: bytes
    width: int
    workers: int
    identity: Identity

    def load(self) -> SentenceEncoder:
        runtime = OnnxRuntime(self.graph, self.width, self.workers)
        return SentenceEncoder(self.tokenizer, runtime, self.identity)


def copy_of(encoder: TextEncoder) -> EncoderCopy | None:
    """None for one that needs torch, or combines others."""
    if isinstance(encoder, SentenceEncoder) and isinstance(own := encoder.runtime, OnnxRuntime):
        return EncoderCopy(encoder.tokenizer, own.graph, own.width, own.workers, encoder.identity)
    return None


class CopiedEncoder:
    """Encodes small requests itself. The rest go to the Encoder, as all do until it has a copy."""

    def __init__(
        self,
        encode: Callable[[Sequence[str]], Awaitable[Embeddings]],
        fetch: Callable[[], Awaitable[EncoderCopy | None]],
    ) -> None:
        self._encode, self._fetch = encode, fetch
        self._copy: SentenceEncoder | None = None
        self._identity: Identity | None = None
        self._checked = -math.inf
        self._checking: asyncio.Task[None] | None = None

    async def encode(self, texts: Sequence[str]) -> Embeddings:
        if not is_small(texts):
            return await self._encode(texts)
        if time.monotonic() > self._checked + CHECK_SECONDS:
            self._checked = math.inf
            self._checking = asyncio.create_task(self._check(), context=contextvars.Context())
        return await (self._copy.encode if self._copy else self._encode)(texts)

    async def _check(self) -> None:
        try:
            if (identity := (await self._encode([])).identity) != self._identity:
                self._copy = None
                if found := await self._fetch():
                    self._copy, identity = await asyncio.to_thread(found.load), found.identity
                self._identity = identity
        except Exception as error:  # noqa: BLE001 (requests are answered either way)
            logger.warning("Cannot check the copy of the encoder: %s", error)
        finally:
            self._checked = time.monotonic()

"""Keeps the most recently used task classifiers loaded in vLLM's workers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from safetensors.torch import load
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.config.types import MEBIBYTE
from bicameral.decision.reader import Pooling
from bicameral.errors import Conflict, WeightsNotLoaded

MAX_BYTES = 256 * MEBIBYTE


class ClassifierCache:
    """Not a `cachetools.LRUCache`, which would evict a classifier that a request is using."""

    def __init__(self, llm: AsyncLLM) -> None:
        self._llm = llm
        self._sizes: dict[str, int] = {}
        """By digest, the least recently used first."""
        self._in_use: Counter[str] = Counter()
        self._loading = asyncio.Lock()

    @asynccontextmanager
    async def using(self, pooling: Pooling) -> AsyncIterator[None]:
        digest = pooling.classifier
        self._in_use[digest] += 1
        try:
            if digest not in self._sizes:
                if pooling.weights is None:
                    raise WeightsNotLoaded("the task's classifier is not loaded; try again")
                await self._load(digest, pooling.weights)
            self._sizes[digest] = self._sizes.pop(digest)
            yield
        finally:
            self._in_use -= Counter([digest])

    async def _load(self, digest: str, file: bytes) -> None:
        async with self._loading:
            if digest in self._sizes:
                return
            found, width = load(file)["weight"].shape[1], self._llm.model_config.get_hidden_size()
            if found != 2 * width:
                problem = f"its classifier takes {found} features; this model needs {2 * width}"
                raise Conflict(f"{problem}, so fit it again", "task")
            evicted = []
            for old in [old for old in self._sizes if old not in self._in_use]:
                if sum(self._sizes.values()) + len(file) > MAX_BYTES:
                    evicted.append(old)
                    del self._sizes[old]
            await self._llm.collective_rpc("add_classifier", args=(digest, file, evicted))
            self._sizes[digest] = len(file)

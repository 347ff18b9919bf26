"""What a fit uses: the models, wherever they run; a cache of features; low-priority threads."""

import asyncio
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.reader import FeatureReader
from bicameral.errors import EngineFault, ModelChanged, Unavailable
from bicameral.model.identity import Identity
from bicameral.model.spec import ModelSpec
from bicameral.tasks.embeddings import TextEncoder
from bicameral.tasks.fitting.metrics import Floats
from bicameral.tasks.text import text_key

P = ParamSpec("P")
T = TypeVar("T")
Progress = Callable[[str, float], None]
"""Takes the stage that the fit is in, and how much of that stage is done, from 0 to 1."""

_ENCODED_AT_ONCE = 512
# On Linux, a niceness applies to the calling thread alone.
_THREADS = ThreadPoolExecutor(2, "fit", os.nice, (10,))


class Models(Protocol):
    async def encoder(self) -> TextEncoder: ...

    async def language_model(self, name: str) -> tuple[ModelSpec, FeatureReader]: ...


class FeatureCache(Protocol):
    """A space is one way to turn a text into a vector."""

    async def load(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    async def save(self, space: str, vectors: Mapping[bytes, bytes]) -> None: ...


class MemoryCache:
    def __init__(self) -> None:
        self._spaces: dict[str, dict[bytes, bytes]] = {}

    async def load(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        held = self._spaces.get(space, {})
        return {key: held[key] for key in keys if key in held}

    async def save(self, space: str, vectors: Mapping[bytes, bytes]) -> None:
        self._spaces.setdefault(space, {}).update(vectors)


async def compute(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await asyncio.wrap_future(_THREADS.submit(work, *args, **kwargs))


@dataclass(frozen=True)
class Resources:
    config: Config
    model: ModelConfig
    models: Models
    cache: FeatureCache = field(default_factory=MemoryCache)
    progress: Progress = lambda stage, done: None
    bounded: bool = False
    """Whether the config's timeouts apply."""

    async def in_time(self, call: Awaitable[T]) -> T:
        """A model with no replica would keep a fit waiting for ever."""
        limit = self.config.timeouts.load_s + self.config.timeouts.stall_s if self.bounded else None
        try:
            async with asyncio.timeout(limit):
                return await call
        except TimeoutError:
            raise Unavailable(f"a model did not answer for {limit:g} seconds; fit again") from None

    async def language_model(self, name: str) -> tuple[ModelSpec, FeatureReader]:
        return await self.in_time(self.models.language_model(name))

    async def features(
        self,
        stage: str,
        facts: Sequence[Any],
        texts: Sequence[str],
        work: Callable[[Sequence[str]], Awaitable[Any]],
        at_once: int,
    ) -> Floats:
        """A vector for each text, cached under `facts`: all else that the vector depends on."""
        space = hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()[:32]
        keys = list(map(text_key, texts))
        known = await self.cache.load(space, keys)
        missing = list(
            {k: text for k, text in zip(keys, texts, strict=True) if k not in known}.items()
        )
        for start in range(0, len(missing), at_once):
            self.progress(stage, start / len(missing))
            part = dict(missing[start : start + at_once])
            vectors = np.asarray(await self.in_time(work(list(part.values()))), "<f4")
            if not np.isfinite(vectors).all():
                raise EngineFault("the model returned features that are not finite")
            found = {key: vector.tobytes() for key, vector in zip(part, vectors, strict=True)}
            await self.cache.save(space, found)
            known |= found
        return np.array([np.frombuffer(known[key], "<f4") for key in keys])

    async def embeddings(self, texts: Sequence[str]) -> tuple[Floats, Identity]:
        assert self.config.encoder is not None
        encoder = await self.models.encoder()
        identity = (await self.in_time(encoder.encode([], True))).identity

        async def encode(some: Sequence[str]) -> Any:
            if (found := await encoder.encode(some, True)).identity != identity:
                raise ModelChanged("the encoder's weights changed during the fit; fit again")
            return found.vectors

        facts = "embedding", self.config.encoder.source, identity
        vectors = await self.features("Encoding rows", facts, texts, encode, _ENCODED_AT_ONCE)
        return vectors, identity

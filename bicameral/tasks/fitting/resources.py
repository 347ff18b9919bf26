"""What a fit uses: the models, wherever they run; a cache of features; low-priority threads."""

import asyncio
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from bicameral.config.encoder import EncoderConfig
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.fan_out import fan_out
from bicameral.decision.reader import FeatureReader
from bicameral.decision.system1 import Scorer
from bicameral.errors import BadRequest, EngineFault, ModelChanged, Unavailable
from bicameral.model.identity import Identity
from bicameral.model.spec import ModelSpec
from bicameral.tasks.catalog import encoder_for
from bicameral.tasks.embeddings import TextEncoder
from bicameral.tasks.task import Task
from bicameral.tasks.text import text_key

P = ParamSpec("P")
T = TypeVar("T")
Progress = Callable[[str, float], None]
"""Takes the stage that the fit is in, and how much of that stage is done, from 0 to 1.
It raises if the work has been cancelled, which also ends a thread."""

_ENCODED_AT_ONCE = 512
_READ_AT_ONCE = 32
# Enough that no job waits for another's. On Linux, a niceness applies to its own thread alone.
_THREADS = ThreadPoolExecutor(64, "fit", os.nice, (10,))


class Models(Protocol):
    async def encoder(self, source: str) -> TextEncoder: ...

    async def language_model(self, name: str) -> tuple[ModelSpec, FeatureReader]: ...


class FeatureCache(Protocol):
    """A space is one way to turn a text into a vector."""

    async def load(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    async def save(self, space: str, vectors: Mapping[bytes, bytes]) -> None: ...


def space_of(facts: Sequence[Any]) -> str:
    return hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()[:32]


class MemoryCache:
    def __init__(self) -> None:
        self._spaces: dict[str, dict[bytes, bytes]] = {}

    async def load(self, space: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        held = self._spaces.get(space, {})
        return {key: held[key] for key in keys if key in held}

    async def save(self, space: str, vectors: Mapping[bytes, bytes]) -> None:
        self._spaces.setdefault(space, {}).update(vectors)


@dataclass(frozen=True)
class LanguageModel:
    config: ModelConfig
    spec: ModelSpec
    reader: FeatureReader
    scorer: Scorer
    """Its System 1, without the temperatures."""


@dataclass
class Resources:
    config: Config
    model: ModelConfig | None
    """The language model to fit to, if the config has one."""
    models: Models
    cache: FeatureCache = field(default_factory=MemoryCache)
    progress: Progress = lambda stage, done: None
    bounded: bool = False
    """Whether the config's timeouts apply."""
    encoder_name: str | None = None
    """The encoder to fit to, if that is not the config's first."""
    _language_model: LanguageModel | None = field(default=None, init=False)
    _encoder_identity: Identity | None = field(default=None, init=False)

    async def compute(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `work` in a low-priority thread."""
        return await asyncio.wrap_future(_THREADS.submit(work, *args, **kwargs))

    def counter(self, stage: str) -> Callable[[float], None]:
        """Begins a stage, and gives the call that adds a share to its progress."""
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            done += share
            self.progress(stage, done)

        advance(0)
        return advance

    async def in_time(self, call: Awaitable[T]) -> T:
        """Raises Unavailable if the call takes too long, as on a model that has no replica."""
        limit = self.config.timeouts.load_s + self.config.timeouts.stall_s if self.bounded else None
        try:
            async with asyncio.timeout(limit):
                return await call
        except TimeoutError:
            raise Unavailable(f"a model did not answer for {limit:g} seconds; fit again") from None

    async def language_model(self) -> LanguageModel:
        if (model := self.model) is None:
            raise BadRequest("the config has no language model", "features")
        if not model.decide.enabled:
            raise BadRequest(f"decisions are turned off for {model.name}", "model")
        if self._language_model is None:
            spec, reader = await self.in_time(self.models.language_model(model.name))
            scorer = await asyncio.to_thread(Scorer, model, replace(spec, temperatures={}))
            self._language_model = LanguageModel(model, spec, reader, scorer)
        return self._language_model

    @property
    def encoder(self) -> EncoderConfig:
        if self.config.encoder is None:
            raise BadRequest("the config has no encoder", "features")
        return self.config.find_encoder(self.encoder_name or self.config.encoder.name)

    def for_version(self, task: Task) -> "Resources":
        """With the encoder that the version was fitted to."""
        own = encoder_for(self.config, task)
        return replace(self, encoder_name=own.name if own else None)

    async def encoder_identity(self) -> Identity:
        if self._encoder_identity is None:
            encoder = await self.models.encoder(self.encoder.source)
            self._encoder_identity = (await self.in_time(encoder.encode([], True))).identity
        return self._encoder_identity

    async def embeddings(self, texts: Sequence[str]) -> NDArray[np.float32]:
        identity = await self.encoder_identity()
        encoder = await self.models.encoder(self.encoder.source)

        async def encode(some: Sequence[str]) -> Any:
            if (found := await encoder.encode(some, True)).identity != identity:
                raise ModelChanged("the encoder's weights changed during the fit; fit again")
            return found.vectors

        facts = "embedding", self.encoder.source, identity
        return await self._cached("Encoding rows", facts, texts, encode, _ENCODED_AT_ONCE)

    async def model_features(
        self,
        stage: str,
        facts: Sequence[Any],
        texts: Sequence[str],
        work: Callable[[str], Coroutine[Any, Any, list[float]]],
    ) -> NDArray[np.float64]:
        """`work` for each text, cached under `facts`: all that it depends on but the model."""
        model = await self.language_model()

        async def several(some: Sequence[str]) -> list[list[float]]:
            # The first goes alone, to put the shared prefix in the cache.
            return [await work(some[0]), *await fan_out(map(work, some[1:]))]

        facts = [stage, model.config.source, model.spec.fingerprint, *facts]
        found = await self._cached(stage, facts, texts, several, _READ_AT_ONCE)
        return found.astype(np.float64)

    async def _cached(
        self,
        stage: str,
        facts: Sequence[Any],
        texts: Sequence[str],
        work: Callable[[Sequence[str]], Awaitable[Any]],
        at_once: int,
    ) -> NDArray[np.float32]:
        """A vector for each text, cached under `facts`: all else that the vector depends on."""
        space, keys = space_of(facts), list(map(text_key, texts))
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

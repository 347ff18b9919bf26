"""System1 and System2: the decision logic, with a tokenizer for each model and no weights."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from ray.serve.handle import DeploymentHandle

from bicameral.config import Config, ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.decision.system1 import Intuiter
from bicameral.decision.system2 import Thinker
from bicameral.decision.types import Intuition, ModelInfo, Question, Reflection, Thinking
from deployments.calls import carries_errors, result_of

Mind = TypeVar("Mind")


class RemoteReader:
    def __init__(self, engine: DeploymentHandle) -> None:
        self._engine = engine

    async def card(self) -> ModelCard:
        return await result_of(self._engine.card.remote(), ModelCard)

    async def read(self, read: Read) -> Logprobs:
        return await result_of(self._engine.read.remote(read), Logprobs)

    async def generate(self, generation: Generation) -> Generated:
        return await result_of(self._engine.generate.remote(generation), Generated)


class _Minds(Generic[Mind]):
    """Builds each model's logic on first use, from the card of its Engine."""

    def __init__(
        self,
        config: Config,
        engines: dict[str, DeploymentHandle],
        build: Callable[[ModelConfig, ModelCard], Mind],
    ) -> None:
        self._config = config
        self._build = build
        self._built: dict[str, Mind] = {}
        self._locks = {name: asyncio.Lock() for name in engines}
        self.readers = {name: RemoteReader(engine) for name, engine in engines.items()}

    async def get(self, model: str) -> Mind:
        async with self._locks[model]:
            if model not in self._built:
                card, config = await self.readers[model].card(), self._config.find_model(model)
                self._built[model] = await asyncio.to_thread(self._build, config, card)
        return self._built[model]


class System1:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._minds = _Minds(config, engines, Intuiter)

    @carries_errors
    async def info(self, model: str) -> ModelInfo:
        return (await self._minds.get(model)).info

    @carries_errors
    async def decide(self, model: str, question: Question) -> Intuition:
        intuiter = await self._minds.get(model)
        return await intuiter.decide(self._minds.readers[model], question)


class System2:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._minds = _Minds(config, engines, Thinker)

    @carries_errors
    async def think(self, model: str, question: Question, thinking: Thinking) -> Reflection:
        thinker = await self._minds.get(model)
        return await thinker.think(self._minds.readers[model], question, thinking)

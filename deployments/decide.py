"""System1 and System2: the decision logic, with a tokenizer for each model and no weights."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ray.serve.handle import DeploymentHandle

from bicameral.config import Config, ModelConfig
from bicameral.decision.card import ModelCard, check_edition
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.decision.system1 import Intuiter
from bicameral.decision.system2 import Thinker
from bicameral.decision.types import Intuition, ModelInfo, Question, Reflection, Thinking
from deployments.calls import call, carries_errors

Mind = TypeVar("Mind")


class RemoteReader:
    def __init__(self, engine: DeploymentHandle, edition: str) -> None:
        self._read, self._generate = engine.read, engine.generate
        self.edition = edition

    async def read(self, read: Read) -> Logprobs:
        return await call(self._read, Logprobs, read, self.edition, affinity=read.prompt.affinity)

    async def generate(self, generation: Generation) -> Generated:
        affinity = generation.prompt.affinity
        return await call(self._generate, Generated, generation, self.edition, affinity=affinity)


@dataclass(frozen=True)
class _Built(Generic[Mind]):
    mind: Mind
    reader: RemoteReader


class _Minds(Generic[Mind]):
    """Builds each model's logic on first use, from the card of its Engine."""

    def __init__(
        self,
        config: Config,
        engines: dict[str, DeploymentHandle],
        build: Callable[[ModelConfig, ModelCard], Mind],
    ) -> None:
        self._config = config
        self._engines = engines
        self._build = build
        self._built: dict[str, _Built[Mind]] = {}
        self._locks = {name: asyncio.Lock() for name in engines}

    async def get(self, model: str, edition: str | None) -> _Built[Mind]:
        """With no edition, the one that the Engine has now."""
        engine = self._engines[model]
        async with self._locks[model]:
            built = self._built.get(model)
            if built is None or built.reader.edition != (edition or await _edition(engine)):
                card = await call(engine.card, ModelCard)
                mind = await asyncio.to_thread(self._build, self._config.find_model(model), card)
                built = self._built[model] = _Built(mind, RemoteReader(engine, card.edition))
        if edition:
            check_edition(edition, built.reader.edition)
        return built


async def _edition(engine: DeploymentHandle) -> str:
    return await call(engine.edition, str)


class System1:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._minds = _Minds(config, engines, Intuiter)

    @carries_errors
    async def info(self, model: str) -> ModelInfo:
        return (await self._minds.get(model, None)).mind.info

    @carries_errors
    async def decide(self, model: str, question: Question) -> Intuition:
        built = await self._minds.get(model, question.edition)
        return await built.mind.decide(built.reader, question)


class System2:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._minds = _Minds(config, engines, Thinker)

    @carries_errors
    async def think(self, model: str, question: Question, thinking: Thinking) -> Reflection:
        built = await self._minds.get(model, question.edition)
        return await built.mind.think(built.reader, question, thinking)

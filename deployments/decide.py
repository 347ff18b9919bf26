"""System1 and System2: the decision logic, with a tokenizer for each model and no weights."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ray.serve.handle import DeploymentHandle

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import (
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    ThinkingParams,
)
from bicameral.model.spec import ModelSpec, check_fingerprint
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from deployments.serve.retries import call, returns_errors

Logic = TypeVar("Logic")


class RemoteReader:
    def __init__(self, engine: DeploymentHandle, fingerprint: str) -> None:
        self._read, self._generate = engine.read, engine.generate
        self.fingerprint = fingerprint

    async def read(self, read: Read) -> Logprobs:
        return await call(
            self._read, Logprobs, read, self.fingerprint, affinity=read.prompt.affinity
        )

    async def generate(self, generation: Generation) -> Generated:
        affinity = generation.prompt.affinity
        return await call(
            self._generate, Generated, generation, self.fingerprint, affinity=affinity
        )


@dataclass(frozen=True)
class _Entry(Generic[Logic]):
    logic: Logic
    reader: RemoteReader


class PerModelCache(Generic[Logic]):
    """Builds each model's logic on first use, from the card of its Engine."""

    def __init__(
        self,
        config: Config,
        engines: dict[str, DeploymentHandle],
        build: Callable[[ModelConfig, ModelSpec, Mapping[str, Task]], Logic],
    ) -> None:
        self._config = config
        self._engines = engines
        self._build = build
        self._entries: dict[str, _Entry[Logic]] = {}
        self._locks = {name: asyncio.Lock() for name in engines}

    async def get(self, model: str, fingerprint: str | None) -> _Entry[Logic]:
        """With no edition, the one that the Engine has now."""
        engine = self._engines[model]
        async with self._locks[model]:
            entry = self._entries.get(model)
            if entry and entry.reader.fingerprint == (
                fingerprint or await call(engine.fingerprint, str)
            ):
                return entry
            spec, tasks = await call(engine.describe, tuple)
            logic = await asyncio.to_thread(
                self._build, self._config.find_model(model), spec, tasks
            )
            entry = self._entries[model] = _Entry(logic, RemoteReader(engine, spec.fingerprint))
        check_fingerprint(fingerprint or spec.fingerprint, spec.fingerprint)
        return entry


class System1:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._cache = PerModelCache(config, engines, TaskScorer)

    @returns_errors
    async def info(self, model: str) -> ModelInfo:
        return (await self._cache.get(model, None)).logic.info

    @returns_errors
    async def decide(self, model: str, question: Question) -> System1Result:
        entry = await self._cache.get(model, question.fingerprint)
        return await entry.logic.decide(entry.reader, question)


class System2:
    def __init__(self, config: Config, engines: dict[str, DeploymentHandle]) -> None:
        self._cache = PerModelCache(config, engines, lambda model, spec, _: Reasoner(model, spec))

    @returns_errors
    async def think(
        self, model: str, question: Question, thinking: ThinkingParams
    ) -> System2Result:
        entry = await self._cache.get(model, question.fingerprint)
        return await entry.logic.think(entry.reader, question, thinking)

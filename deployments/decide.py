"""System1 and System2: the decision logic, with a tokenizer for each model and no weights."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from ray.serve.handle import DeploymentHandle

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import ModelInfo, Question, System1Result, System2Result, Thinking
from bicameral.model.prompt import Tokens
from bicameral.model.spec import ModelSpec, check_fingerprint
from bicameral.model.template import compile_template
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from deployments.serve.retries import call, returns_errors
from deployments.serve.rollout import await_callees

Logic = TypeVar("Logic")
_Engines = dict[str, DeploymentHandle]


@dataclass(frozen=True)
class RemoteReader:
    read_method: DeploymentHandle
    generate_method: DeploymentHandle
    features_method: DeploymentHandle
    fingerprint: str

    async def read(self, read: Read) -> Logprobs:
        key = read.prompt.affinity
        return await call(self.read_method, Logprobs, read, self.fingerprint, affinity=key)

    async def generate(self, asked: Generation) -> Generated:
        key = asked.prompt.affinity
        return await call(self.generate_method, Generated, asked, self.fingerprint, affinity=key)

    async def features(self, prompt: Tokens, start: int) -> list[float]:
        return await call(self.features_method, list, prompt, start, self.fingerprint)

    @classmethod
    def of(cls, engine: DeploymentHandle, spec: ModelSpec) -> Self:
        return cls(engine.read, engine.generate, engine.features, spec.fingerprint)


class PerModelCache(Generic[Logic]):
    """Builds each model's TaskScorer or Reasoner on first use, from its Engine's ModelSpec."""

    def __init__(
        self,
        config: Config,
        engines: _Engines,
        build: Callable[[ModelConfig, ModelSpec], Logic],
    ) -> None:
        self._config = config
        self._engines = engines
        self._build = build
        self._entries: dict[str, tuple[Logic, RemoteReader]] = {}
        self._locks = {name: asyncio.Lock() for name in engines}
        compile_template("")  # So that the first request does not wait for its import.

    async def get(self, model: str, fingerprint: str | None) -> tuple[Logic, RemoteReader]:
        """Without a fingerprint, asks the Engine for its current one."""
        engine = self._engines[model]
        async with self._locks[model]:
            cached = entry[1].fingerprint if (entry := self._entries.get(model)) else None
            if entry and cached == (fingerprint or await call(engine.fingerprint, str)):
                return entry
            spec = await call(engine.describe, ModelSpec, model)
            config = self._config.find_model(model)
            logic = await asyncio.to_thread(self._build, config, spec)
            reader = RemoteReader.of(engine, spec)
            self._entries[model] = logic, reader
        check_fingerprint(fingerprint or spec.fingerprint, spec.fingerprint)
        return logic, reader


class System1:
    async def __init__(self, config: Config, engines: _Engines) -> None:  # type: ignore[misc]
        await await_callees(engines.values())
        self._cache = PerModelCache(config, engines, TaskScorer)

    @returns_errors
    async def info(self, model: str) -> ModelInfo:
        scorer, _ = await self._cache.get(model, None)
        return scorer.info

    @returns_errors
    async def decide(
        self, model: str, question: Question, task: Task | None, weights: bytes | None
    ) -> System1Result:
        scorer, reader = await self._cache.get(model, question.fingerprint)
        return await scorer.decide(reader, question, task, weights)


class System2:
    async def __init__(self, config: Config, engines: _Engines) -> None:  # type: ignore[misc]
        await await_callees(engines.values())
        self._cache = PerModelCache(config, engines, Reasoner)

    @returns_errors
    async def think(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        reasoner, reader = await self._cache.get(model, question.fingerprint)
        return await reasoner.think(reader, question, thinking)

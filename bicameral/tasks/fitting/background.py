"""A version's answers to many texts, behind live traffic. Those of slow stages are stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bicameral.config.model import ModelConfig
from bicameral.decision.fan_out import fan_out, task_group
from bicameral.decision.reader import BackgroundReader, Reader
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import (
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    Thinking,
    Usage,
)
from bicameral.errors import Conflict
from bicameral.model.spec import ModelSpec
from bicameral.tasks.catalog import model_for, model_problem, task_info
from bicameral.tasks.embeddings import Embedding
from bicameral.tasks.fitting.resources import LanguageModel, Resources, space_of
from bicameral.tasks.predict import TaskStage
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.stages.ask import Asker, Call, Opinion
from bicameral.tasks.stages.cascade import Cascade, Plan
from bicameral.tasks.task import Task
from bicameral.tasks.text import task_text, text_key
from bicameral.tasks.version import TaskVersion

Item = TypeVar("Item")
T = TypeVar("T")

_CHECK_SECONDS = 600
_AT_ONCE = 64
"""An engine decides how many of these it runs beside live traffic."""


async def predict_all(
    version: TaskVersion, texts: Sequence[str], resources: Resources
) -> list[System1Result]:
    task, config = version.task, resources.config
    model = model_for(config, task, resources.model.name if resources.model else None)
    if problem := model_problem(config, model, task):
        raise Conflict(f"the version {problem}")
    owner = model.name if model else None
    info = task_info(task, name="the version", version=0, digest=version.digest, model=owner)
    models = BackgroundModels(resources.for_version(task))
    if info.features == "encoder":
        await models.embed_all(texts)
    cascade = (
        Cascade(version, Plan(task.stages.stages), StoredAsker(models)) if task.stages else None
    )
    stage = TaskStage(config, version, models, cascade)

    async def answer(text: str) -> System1Result:
        question = Question(task.kind, task.question, task.options, (text,), task=info)
        return await stage.answer(question)

    return await each(answer, texts, resources, "Answering held-out rows")


async def each(
    work: Callable[[Item], Awaitable[T]], items: Sequence[Item], resources: Resources, stage: str
) -> list[T]:
    """`work` for each item, many at once, so that one long thought holds up no other."""
    advance, waiting, results = resources.counter(stage), enumerate(items), dict[int, T]()

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)
            advance(1 / len(items))
            await asyncio.sleep(0)  # An answer that needs no call would never yield.

    await fan_out(worker() for _ in range(_AT_ONCE))
    return [results[index] for index in range(len(items))]


class BackgroundModels:
    """The encoder and the language models, as a job uses them."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._loading = asyncio.Lock()
        self._models: dict[str, LanguageModel] = {}
        self._logic: dict[tuple[str, object], Any] = {}

    async def embed_all(self, texts: Sequence[str]) -> None:
        """Embeddings are fetched together, since most of them are stored."""
        self._identity = await self.resources.encoder_identity()
        self._vectors = dict(zip(texts, await self.resources.embeddings(texts), strict=True))

    async def embed(self, encoder: str, text: str) -> Embedding:
        return Embedding(self._vectors[text], 0, self._identity)

    async def info(self, model: str) -> ModelInfo:
        return (await self._load(model, TaskScorer))[0].info

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result:
        scorer, reader = await self._load(model, TaskScorer)
        return await self.resources.in_time(scorer.decide(reader, question, task, weights))

    async def system2(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        reasoner, reader = await self._load(model, Reasoner)
        async with task_group() as group:
            thought = group.create_task(reasoner.think(reader, question, thinking))
            # A thought may wait hours for others, so only its model is held to the time limit.
            while not (await asyncio.wait([thought], timeout=_CHECK_SECONDS))[0]:
                await self.resources.in_time(self.resources.models.language_model(model))
        return thought.result()

    async def _load(
        self, name: str, build: Callable[[ModelConfig, ModelSpec], T]
    ) -> tuple[T, Reader]:
        """Each is built at its first use, since it loads a tokenizer of its own."""
        async with self._loading:
            if name not in self._models:
                config = self.resources.config.find_model(name)
                self._models[name] = await replace(self.resources, model=config).language_model()
            model = self._models[name]
            if (name, build) not in self._logic:
                self._logic[name, build] = await asyncio.to_thread(build, model.config, model.spec)
        return self._logic[name, build], BackgroundReader(model.reader)


class StoredAsker(Asker):
    """Keeps each answer as soon as it has it, so that no job pays for one twice."""

    def __init__(self, models: BackgroundModels) -> None:
        super().__init__(models.resources.config, models)
        self._cache = models.resources.cache

    async def _opinion(self, call: Call) -> Opinion:
        key = text_key(task_text(call.question.state))
        asked = replace(call.question, state=(), fingerprint="")
        space = space_of([call.source, asked, call.thinking, call.identity, call.conditions])
        if (stored := (await self._cache.load(space, [key])).get(key)) is None:
            found = await super()._opinion(call)
            numbers = [found.finished, found.usage.computed_tokens, *found.probabilities]
            await self._cache.save(space, {key: (stored := np.array(numbers, "<f8").tobytes())})
        finished, tokens, *probabilities = np.frombuffer(stored, "<f8").tolist()
        return Opinion(probabilities, Usage(int(tokens)), bool(finished))

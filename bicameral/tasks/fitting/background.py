"""A version's answers to many texts, behind live traffic."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from bicameral.decision.fan_out import fan_out
from bicameral.decision.reader import BackgroundReader
from bicameral.decision.types import Question, System1Result
from bicameral.errors import Conflict
from bicameral.tasks.catalog import model_for, model_problem, task_info
from bicameral.tasks.embeddings import Embedding
from bicameral.tasks.fitting.resources import READ_AT_ONCE, Resources
from bicameral.tasks.predict import TaskStage
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion


async def predict_all(
    version: TaskVersion, texts: Sequence[str], resources: Resources
) -> list[System1Result]:
    task, config = version.task, resources.config
    model = model_for(config, task, resources.model.name if resources.model else None)
    if problem := model_problem(config, model, task):
        raise Conflict(f"the version {problem}")
    owner = model.name if model else None
    info = task_info(task, name="the version", version=0, digest=version.digest, model=owner)
    backend = _Backend(replace(resources, model=model))
    await backend.prepare(texts, info.features)
    stage, results = TaskStage(config, version, backend), list[System1Result]()
    for start in range(0, len(texts), READ_AT_ONCE):
        resources.progress("Answering held-out rows", start / len(texts))
        questions = (
            Question(task.kind, task.question, task.options, (text,), task=info)
            for text in texts[start : start + READ_AT_ONCE]
        )
        results += await resources.in_time(fan_out(map(stage.answer, questions)))
    return results


class _Backend:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    async def prepare(self, texts: Sequence[str], features: str) -> None:
        """Embeddings are fetched together, since most of them are stored."""
        if features == "encoder":
            self._identity = await self._resources.encoder_identity()
            self._vectors = dict(zip(texts, await self._resources.embeddings(texts), strict=True))
        else:
            model = await self._resources.language_model()
            self._scorer = await asyncio.to_thread(TaskScorer, model.config, model.spec)
            self._reader = BackgroundReader(model.reader)

    async def embed(self, text: str) -> Embedding:
        return Embedding(self._vectors[text], 0, self._identity)

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result:
        return await self._scorer.decide(self._reader, question, task, weights)

"""A version's answers for many texts, as a decision would get them, but behind live traffic."""

import asyncio
from collections.abc import Sequence

from bicameral.decision.fan_out import fan_out
from bicameral.decision.reader import BackgroundReader
from bicameral.decision.types import Question, System1Result
from bicameral.errors import Conflict, WeightsNotLoaded
from bicameral.tasks.catalog import model_for, model_problem
from bicameral.tasks.embeddings import Embedding, classify
from bicameral.tasks.fitting.resources import Resources, compute
from bicameral.tasks.scorer import TaskScorer
from bicameral.tasks.version import TaskVersion

_READ_AT_ONCE = 32


async def predict(
    version: TaskVersion, texts: Sequence[str], resources: Resources
) -> list[System1Result]:
    task, config = version.bare_task, resources.config
    model = model_for(config, task, resources.model.name)
    if problem := model_problem(config, model, task):
        raise Conflict(f"the version {problem}")
    if not texts:
        return []
    info = task.info("the version", 0, version.digest, model.name)

    def question(text: str) -> Question:
        return Question(task.kind, task.question, task.options, (text,), task=info)

    if info.uses_encoder:
        vectors, identity = await resources.embeddings(texts)
        embeddings = (Embedding(vector, 0, identity) for vector in vectors)
        return await compute(lambda: [classify(version, question(""), one) for one in embeddings])

    spec, reader = await resources.language_model(model.name)
    scorer, background = await asyncio.to_thread(TaskScorer, model, spec), BackgroundReader(reader)

    async def one_text(text: str) -> System1Result:
        try:
            return await scorer.decide(background, question(text), task)
        except WeightsNotLoaded:
            return await scorer.decide(background, question(text), task, version.weights)

    results: list[System1Result] = []
    for start in range(0, len(texts), _READ_AT_ONCE):
        resources.progress("Answering held-out rows", start / len(texts))
        some = texts[start : start + _READ_AT_ONCE]
        results += await resources.in_time(fan_out(map(one_text, some)))
    return results

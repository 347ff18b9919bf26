"""A version's answer to a question. Serving, certifying and comparing all get it here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bicameral.config.server import Config
from bicameral.decision.stages import Result
from bicameral.decision.types import Question, System1Result, Usage
from bicameral.errors import Conflict, WeightsNotLoaded
from bicameral.model.identity import Identity
from bicameral.tasks.catalog import model_problem
from bicameral.tasks.classifiers.protocol import Prediction
from bicameral.tasks.embeddings import Embedding
from bicameral.tasks.task import Task
from bicameral.tasks.text import task_text
from bicameral.tasks.version import TaskVersion


class Backend(Protocol):
    """The encoder and the language models, as one caller may use them."""

    async def embed(self, text: str) -> Embedding: ...

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result: ...


@dataclass(frozen=True)
class TaskStage:
    """The stage in which a task's classifier answers."""

    config: Config
    version: TaskVersion
    backend: Backend

    async def answer(self, question: Question, earlier: Sequence[Result] = ()) -> System1Result:
        """`question.task` must describe this version."""
        info, task = question.task, self.version.bare_task
        assert info is not None
        model = self.config.find_model(info.model) if info.model else None
        if problem := model_problem(self.config, model, task):
            raise Conflict(f"{info.name} {problem}", "task")
        if model and info.features == "model":
            try:
                return await self.backend.system1(model.name, question, task)
            except WeightsNotLoaded:
                return await self.backend.system1(model.name, question, task, self.version.weights)
        embedding = await self.backend.embed(task_text(question.state))
        prediction = await self.version.classifier.predict_proba(embedding.vector)
        if not embedding.vector.any():
            prediction = replace(prediction, out_of_scope=1.0)
        usage = Usage(embedding.tokens, passes=1)
        result = as_asked(prediction, question, task, embedding.identity, usage)
        return replace(result, encoder=task.model)


def as_asked(
    prediction: Prediction, question: Question, task: Task, loaded: Identity, usage: Usage
) -> System1Result:
    """The prediction in the order of the request's options, with a warning if the model changed."""
    assert question.task is not None
    positions, warning = question.task.positions, task.mismatch(loaded)
    return System1Result(
        probabilities=[prediction.probabilities[positions[one]] for one in question.options],
        adaptation=prediction.adaptation,
        calibrated=task.calibrated and warning is None,
        usage=usage,
        warning=warning,
        out_of_scope=prediction.out_of_scope,
    )

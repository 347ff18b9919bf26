"""A version's answer to a question. Serving, certifying and comparing all get it here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from bicameral.config.server import Config
from bicameral.decision.stages import Result
from bicameral.decision.types import Question, Step, System1Result, System2Result, Usage
from bicameral.errors import Conflict, WeightsNotLoaded
from bicameral.model.identity import Identity
from bicameral.tasks.catalog import encoder_for, model_problem
from bicameral.tasks.classifiers.protocol import EncodedText, Prediction
from bicameral.tasks.embeddings import Embedding
from bicameral.tasks.stages.cascade import Cascade
from bicameral.tasks.task import Task
from bicameral.tasks.text import task_text
from bicameral.tasks.version import TaskVersion

Answer = TypeVar("Answer", System1Result, System2Result, Step)


class Backend(Protocol):
    """The encoder and the language models, as one caller may use them."""

    async def embed(self, encoder: str, text: str) -> Embedding: ...

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result: ...


@dataclass(frozen=True)
class TaskStage:
    """The part of a decision that a task's version answers."""

    config: Config
    version: TaskVersion
    backend: Backend
    cascade: Cascade | None
    """For a version that has stages."""

    async def answer(self, question: Question, earlier: Sequence[Result] = ()) -> System1Result:
        """`question.task` must describe this version."""
        info, task = question.task, self.version.bare_task
        assert info is not None
        model = self.config.find_model(info.model) if info.model else None
        if problem := model_problem(self.config, model, task):
            raise Conflict(f"{info.name} {problem}", "task")
        if model and info.features == "model":
            if self.cascade:
                return as_asked(await self.cascade.answer(question, None, None), question)
            try:
                return await self.backend.system1(model.name, question, task)
            except WeightsNotLoaded:
                return await self.backend.system1(model.name, question, task, self.version.weights)
        encoder, text = encoder_for(self.config, task), task_text(question.state)
        assert encoder is not None
        embedding = await self.backend.embed(encoder.source, text)
        prediction = await self.version.classifier.predict_proba(
            EncodedText(text, embedding.vector)
        )
        usage = Usage(embedding.tokens, passes=1)
        result = replace(result_of(prediction, task, embedding.identity, usage), encoder=task.model)
        if self.cascade:
            result = await self.cascade.answer(question, result, embedding.vector)
        return as_asked(result, question)


def result_of(prediction: Prediction, task: Task, loaded: Identity, usage: Usage) -> System1Result:
    """With a warning if the model has changed."""
    warning = task.mismatch(loaded) or prediction.warning
    return System1Result(
        probabilities=prediction.probabilities,
        adaptation=prediction.adaptation,
        calibrated=task.calibrated and warning is None,
        usage=usage,
        warning=warning,
        out_of_scope=prediction.out_of_scope,
    )


def as_asked(result: System1Result, question: Question) -> System1Result:
    """The result in the order of the request's options."""
    assert question.task is not None
    order = [question.task.positions[option] for option in question.options]

    def arranged(answer: Answer) -> Answer:
        return replace(answer, probabilities=[answer.probabilities[index] for index in order])

    steps = (replace(arranged(s), thought=s.thought and arranged(s.thought)) for s in result.steps)
    return replace(arranged(result), steps=tuple(steps))

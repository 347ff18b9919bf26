"""The stages that a decision goes through, from cheap to dear."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bicameral.config.model import ModelConfig
from bicameral.decision.thinking_settings import for_thinker
from bicameral.decision.types import (
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    Thinking,
    text_length,
)
from bicameral.errors import TRUNCATE_REMEDY, PromptTooLong
from bicameral.model.tokenizer import LengthLimit
from bicameral.steering.settings import SteeringRequest

Result = System1Result | System2Result


class Systems(Protocol):
    """System 1 and System 2, wherever they run. `model` is a configured model's name."""

    async def info(self, model: str) -> ModelInfo: ...

    async def system1(self, model: str, question: Question) -> System1Result: ...

    async def system2(
        self, model: str, question: Question, thinking: Thinking
    ) -> System2Result: ...


class Stage(Protocol):
    async def answer(self, question: Question, earlier: Sequence[Result]) -> Result | None:
        """None if the earlier stages' answer needs nothing more."""


async def run(
    stages: Sequence[Stage], question: Question, limit: LengthLimit | None
) -> list[Result]:
    """The results of the stages that were needed. `limit` is that of the first stage's model."""
    results: list[Result] = []
    try:
        if limit:  # Before a copy of the state is sent on for each question.
            limit.check(text_length(question.state))
        for stage in stages:
            if (result := await stage.answer(question, results)) is None:
                break
            results.append(result)
    except PromptTooLong as error:
        field = question.longest_field
        remedy = f"; {TRUNCATE_REMEDY}" if field == "state" else ""
        raise PromptTooLong(error.message + remedy, field) from None
    return results


@dataclass(frozen=True)
class ModelStage:
    """One pass of a language model, with no task."""

    systems: Systems
    model: str

    async def answer(self, question: Question, earlier: Sequence[Result]) -> System1Result:
        return await self.systems.system1(self.model, replace(question, shortlist=0))


@dataclass(frozen=True)
class ThinkingStage:
    systems: Systems
    model: ModelConfig
    thinking: Thinking
    steering: SteeringRequest
    threshold: float

    async def answer(self, question: Question, earlier: Sequence[Result]) -> System2Result | None:
        if self.thinking.mode == "auto" and earlier and not self._is_unsure(question, earlier[-1]):
            return None
        # The model is asked only now, because it may be down or scaled to zero.
        info = await self.systems.info(self.model.name)
        thinking = for_thinker(info, self.model, self.thinking, self.steering)
        asked = replace(question, fingerprint=info.fingerprint)
        result = await self.systems.system2(self.model.name, asked, thinking)
        return replace(result, controls=thinking.controls)

    def _is_unsure(self, question: Question, result: Result) -> bool:
        below = max(result.probabilities) < self.threshold
        if not (question.has_budget and isinstance(result, System1Result)):
            return below
        # The budget takes the place of the model's threshold, but not of the request's own.
        has_own = self.thinking.threshold is not None
        return question.not_accepted(result) is not None or (below and has_own)

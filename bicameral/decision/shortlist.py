"""A choice with no task, in which the encoder narrows the options and weighs in.

The encoder compares the text with the options' names, and does not read the question. So the model
is first asked about all the options, and keeps its answer if it is sure with good reason.
The constants were chosen on Banking77's and VADER's training files.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.narrowing import Weights, likeliest
from bicameral.decision.options import spelled_out
from bicameral.decision.probability import softmax, temper
from bicameral.decision.stages import ModelStage, Result, Stage, Systems
from bicameral.decision.types import Question, System1Result, Thinking
from bicameral.errors import BadRequest, PromptTooLong
from bicameral.model.prompt import Image
from bicameral.schemas.decisions import Shortlist

_ENCODER_TEMPERATURE = 0.06
_SETTLED = 0.9
"""With this much trust in the model's first answer, it is not asked again about the shortlist."""
_MAX_TEXT_LENGTH = 100_000


class SystemsWithEncoder(Systems, Protocol):
    async def similarities(
        self, encoder: str, text: str, groups: Sequence[Sequence[str]], cache_key: str | None
    ) -> list[float] | None:
        """The cosine to each group's mean embedding. None if the encoder cannot read them all."""


def can_shortlist(question: Question) -> bool:
    has_image = any(isinstance(part, Image) for part in question.state)
    return question.can_narrow and not has_image and bool(_text(question.state))


def first_stage(
    config: Config,
    model: ModelConfig,
    systems: SystemsWithEncoder,
    question: Question,
    thinking: Thinking,
) -> Stage:
    """For a question that no task answers. Refuses a request's `shortlist` that cannot act."""
    if question.shortlist and question.kind == "choice" and not question.ordered:
        if config.encoder is None:
            raise BadRequest("needs an encoder, and this server has none", "shortlist")
        if thinking.system2_only:
            raise BadRequest("applies to System 1, not to system2_only", "shortlist")
        if not can_shortlist(question):
            problem = "needs a state of text alone, and options that each stand alone"
            raise BadRequest(problem, "shortlist")
    count = model.decide.shortlist if question.shortlist is None else question.shortlist
    if count and config.encoder and can_shortlist(question):
        return ShortlistStage(systems, model.name, config.encoder.source, count)
    return ModelStage(systems, model.name)


@dataclass(frozen=True)
class ShortlistStage:
    systems: SystemsWithEncoder
    model: str
    encoder: str
    count: int

    async def answer(self, question: Question, earlier: Sequence[Result]) -> System1Result:
        names = [[spelled_out(option)] for option in question.options]
        for example in question.examples:
            names[example.answer] += filter(None, [_text(example.state)])
        text = _text(question.state)
        found = await self.systems.similarities(self.encoder, text, names, question.cache_key)
        if found is None:
            return await self.systems.system1(self.model, replace(question, shortlist=0))
        question = replace(question, shortlist=self.count)
        prior = softmax(found, _ENCODER_TEMPERATURE)
        # Ties are broken by name, so that the request's order cannot decide them.
        order = question.sorted_order
        shown = sorted(order[i] for i in likeliest([prior[i] for i in order], self.count))
        # A calibration's temperature is for the result, and not for the model's part of it.
        temperature = (await self.systems.info(self.model)).temperatures.get("choice", 1.0)

        async def ask(asked: Question) -> System1Result:
            result = await self.systems.system1(self.model, asked)
            return replace(result, probabilities=temper(result.probabilities, 1 / temperature))

        whole = None
        with suppress(PromptTooLong):  # The shortlist may still fit. If not, it is refused below.
            whole = await ask(question)
        trust = _trust(whole) if whole else 0.0
        if whole and (trust >= _SETTLED or len(shown) == len(prior)):
            result, shown = whole, list(range(len(prior)))
        else:
            result = await ask(question.showing(shown))
        combined = Weights(own=_label_mass(result)).combine(prior, shown, result.probabilities)
        if whole:
            pairs = zip(whole.probabilities, combined, strict=True)
            combined = [trust * own + (1 - trust) * other for own, other in pairs]
        if whole and result is not whole:
            result = replace(
                whole, usage=whole.usage + result.usage, reads=whole.reads + result.reads
            )
        used = Shortlist(encoder=self.encoder, options=shown, weight=trust)
        return replace(result, probabilities=temper(combined, temperature), shortlist=used)


def _text(state: Sequence[str | Image]) -> str:
    return "".join(part for part in state if isinstance(part, str)).strip()[:_MAX_TEXT_LENGTH]


def _label_mass(result: System1Result) -> float:
    """A model that wanted to write something else has no good reason for its answer."""
    return 1.0 if result.label_mass is None else result.label_mass


def _trust(result: System1Result) -> float:
    """The share of the result that the model decides alone."""
    return _label_mass(result) * (1 + max(result.probabilities)) / 2

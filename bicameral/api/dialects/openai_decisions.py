"""OpenAI's dialect: `POST /v1/decisions`."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from bicameral.api.dialects import batch
from bicameral.api.dialects.decision_fields import (
    DecisionControls,
    ExampleFields,
    QuestionFields,
    SpellCheckedFields,
)
from bicameral.api.dialects.openai_input import Input, Parts, read_input, read_parts
from bicameral.api.dialects.states import as_text
from bicameral.api.images import ImageLoader
from bicameral.api.limits import MAX_EXAMPLES
from bicameral.config.types import FIXED_OPTIONS, SingleKind
from bicameral.decision.options import Described
from bicameral.decision.probability import first_maximum
from bicameral.decision.types import Distribution
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image
from bicameral.schemas.dialects import OpenAIDecisionsReply


class _Question(QuestionFields):
    instructions: Parts
    name: str | None = None


class Predicate(_Question):
    type: Literal["predicate"]


class ChoiceValue(SpellCheckedFields):
    value: str | bool
    description: str | None = None


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: Annotated[list[ChoiceValue], Field(min_length=2, max_length=batch.MAX_CHOICES)]


class Level(SpellCheckedFields):
    label: str
    description: str | None = None


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: Annotated[list[Level], Field(min_length=2, max_length=batch.MAX_LEVELS)]


AnyQuestion = Annotated[Predicate | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]


class InputExample(ExampleFields):
    state: Input


class DecisionsRequest(DecisionControls):
    input: Input
    examples: Annotated[Sequence[InputExample], Field(max_length=MAX_EXAMPLES)] = ()
    questions: list[AnyQuestion] = Field(min_length=1, max_length=batch.MAX_QUESTIONS)
    prompt_cache_key: Annotated[str, Field(max_length=1024)] | None = None


async def _to_batch(asked: DecisionsRequest, images: ImageLoader, _: batch.Uploads) -> batch.Batch:
    state = await read_input(asked.input, images, "input")
    example_states = [
        await read_input(example.state, images, f"examples[{i}].state")
        for i, example in enumerate(asked.examples)
    ]
    questions = [await _translate(i, one, images) for i, one in enumerate(asked.questions)]
    return batch.Batch(state, questions, example_states, asked.prompt_cache_key)


def _to_reply(asked: DecisionsRequest, result: batch.BatchResult) -> dict[str, Any]:
    answers = batch.answers(_answer, asked.questions, result)
    reply = {"model": result.model, "answers": answers, "usage": _usage(result)}
    return reply | batch.extensions(asked, result, None)


async def _translate(index: int, question: AnyQuestion, loader: ImageLoader) -> batch.BatchQuestion:
    images: list[Image] = []
    parts = await read_parts(question.instructions, loader, f"questions[{index}].instructions")
    text = "".join(p if isinstance(p, str) else batch.image_mention(images, p) for p in parts)
    kind: SingleKind = "noul" if question.type == "predicate" else question.type
    values: tuple[str | bool | int, ...] = (False, True)
    options = FIXED_OPTIONS["noul"]
    if isinstance(question, ChoiceQuestion):
        values = tuple(choice.value for choice in question.choices)
        if len(set(values)) < len(values):
            raise BadRequest("each choice must be unique", f"questions[{index}].choices")
        named = zip(
            _names(values), (choice.description for choice in question.choices), strict=True
        )
        options = tuple(Described(*pair) for pair in named)
    elif isinstance(question, ScoreQuestion):
        values = tuple(range(len(question.levels)))
        options = tuple(Described(one.label, one.description) for one in question.levels)
    return batch.BatchQuestion(index, question.name, kind, text, options, values, tuple(images))


def _names(values: tuple[str | bool | int, ...]) -> list[str]:
    """The string "true" keeps its quotes where the boolean is on offer too."""
    uses = Counter(map(as_text, values))
    return [json.dumps(one) if uses[as_text(one)] > 1 else as_text(one) for one in values]


def _answer(question: AnyQuestion, probabilities: Distribution) -> dict[str, Any]:
    answer = {"type": question.type, "name": question.name}
    if isinstance(question, ChoiceQuestion):
        pairs = zip(question.choices, probabilities, strict=True)
        return {
            **answer,
            "choice": question.choices[first_maximum(probabilities)].value,
            "confidence": batch.choice_confidence(probabilities),
            "probabilities": [{"value": choice.value, "probability": p} for choice, p in pairs],
        }
    if isinstance(question, ScoreQuestion):
        levels = enumerate(zip(question.levels, probabilities, strict=True))
        return {
            **answer,
            "score": batch.expected_level(probabilities),
            "confidence": batch.score_confidence(probabilities),
            "probabilities": [
                {"value": i, "label": level.label, "probability": p} for i, (level, p) in levels
            ],
        }
    return {**answer, "probability": probabilities[1]}


def _usage(result: batch.BatchResult) -> dict[str, Any]:
    usage = result.usage
    reasoning_tokens = sum(one.system2.tokens for one in result.decisions if one.system2)
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }


DIALECT = batch.Dialect(
    name="decisions",
    description="Answer many typed questions about one input, as OpenAI's SDK asks them.",
    paths=("/v1/decisions",),
    request=DecisionsRequest,
    reply=OpenAIDecisionsReply,
    to_batch=_to_batch,
    to_reply=_to_reply,
    state_field="input",
    part_fields=("input", "examples", "questions"),
)

"""OpenAI's dialect: `POST /v1/decisions`."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import Field

from bicameral.api import batch
from bicameral.api.additions import DecisionControls, ExampleFields, Fields, as_text
from bicameral.api.admission import Admission
from bicameral.api.body import body_schema, parse_object, read_body
from bicameral.api.images import ImageLoader
from bicameral.api.openai_input import Input, Parts, read_input, read_parts
from bicameral.config import Config
from bicameral.decision.probability import first_maximum
from bicameral.decision.types import FIXED_OPTIONS, Distribution, Image, Kind
from bicameral.errors import BadRequest
from bicameral.steering.settings import take_steering
from bicameral.validation import validate


class _Question(Fields):
    instructions: Parts
    name: str | None = None


class Predicate(_Question):
    type: Literal["predicate"]


class ChoiceValue(Fields):
    value: str | bool
    description: str | None = None


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: Annotated[list[ChoiceValue], Field(min_length=2, max_length=batch.MOST_CHOICES)]


class Level(Fields):
    label: str
    description: str | None = None


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: Annotated[list[Level], Field(min_length=2, max_length=batch.MOST_LEVELS)]


AnyQuestion = Predicate | ChoiceQuestion | ScoreQuestion


class InputExample(ExampleFields):
    state: Input


class DecisionsRequest(DecisionControls):
    input: Input
    examples: Sequence[InputExample] = ()
    questions: Annotated[
        list[Annotated[AnyQuestion, Field(discriminator="type")]],
        Field(min_length=1, max_length=batch.MOST_QUESTIONS),
    ]
    prompt_cache_key: Annotated[str, Field(max_length=1024)] | None = None


def openai_decision_routes(config: Config, admission: Admission) -> APIRouter:
    routes = APIRouter(tags=["decisions"])

    @routes.post("/v1/decisions", openapi_extra=body_schema(DecisionsRequest))
    async def decisions(request: Request) -> JSONResponse:
        """Answer many typed questions about one input, as OpenAI's SDK asks them."""
        body = parse_object(await read_body(request, config.max_body_bytes))
        steering = take_steering(body)
        asked = validate(DecisionsRequest, body)
        images = ImageLoader(config.media)
        state = await read_input(asked.input, images, "input")
        shown = [
            await read_input(example.state, images, f"examples[{i}].state")
            for i, example in enumerate(asked.examples)
        ]
        questions = [await _translate(i, one, images) for i, one in enumerate(asked.questions)]
        try:
            answers = await batch.answer_all(
                config,
                admission.caller(),
                asked,
                steering,
                state,
                questions,
                shown,
                asked.prompt_cache_key,
            )
        except BadRequest as error:
            raise BadRequest(
                error.message, "input" if error.param == "state" else error.param
            ) from None
        return JSONResponse(
            {
                "model": answers.model,
                "answers": list(map(_answer, asked.questions, answers.distributions)),
                "usage": _usage(answers),
                **batch.extensions(asked, answers, None),
            }
        )

    return routes


async def _translate(index: int, question: AnyQuestion, loader: ImageLoader) -> batch.Asked:
    images: list[Image] = []
    parts = await read_parts(question.instructions, loader, f"questions[{index}].instructions")
    text = "".join(p if isinstance(p, str) else batch.image_mention(images, p) for p in parts)
    kind: Kind = "noul" if question.type == "predicate" else question.type
    values: tuple[str | bool | int, ...] = (False, True)
    options = FIXED_OPTIONS["noul"]
    if isinstance(question, ChoiceQuestion):
        values = tuple(choice.value for choice in question.choices)
        if len(set(values)) < len(values):
            raise BadRequest("each choice must be unique", f"questions[{index}].choices")
        options = tuple(
            batch.described(_name(c.value, values), c.description) for c in question.choices
        )
    elif isinstance(question, ScoreQuestion):
        values = tuple(range(len(question.levels)))
        options = tuple(
            batch.described(level.label, level.description) for level in question.levels
        )
    return batch.Asked(index, question.name, kind, text, options, values, tuple(images))


def _name(value: str | bool, values: tuple[str | bool | int, ...]) -> str:
    """The string "true" keeps its quotes where the boolean is on offer too."""
    twins = [other for other in values if as_text(other) == as_text(value)]
    return json.dumps(value) if len(twins) > 1 else as_text(value)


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


def _usage(answers: batch.Answers) -> dict[str, Any]:
    usage = answers.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": answers.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }

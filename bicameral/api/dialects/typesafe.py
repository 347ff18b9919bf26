"""TypeSafe's dialect: `POST /v1/systemone`."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from bicameral.api.dialects import batch
from bicameral.api.dialects.decision_fields import (
    DecisionControls,
    Fields,
    QuestionFields,
    SpellCheckedFields,
)
from bicameral.api.dialects.states import as_text
from bicameral.api.error_shapes import error_type
from bicameral.api.images import ImageLoader
from bicameral.config.types import FIXED_OPTIONS, Name
from bicameral.decision.options import Described, Side
from bicameral.decision.probability import first_maximum
from bicameral.decision.types import Distribution, State
from bicameral.errors import BadRequest, BicameralError
from bicameral.model.prompt import Image
from bicameral.schemas.dialects import TypeSafeReply

_SDK_REFERENCE = re.compile(r"<image:[0-9a-f]{32}>")
"""The text that the SDK writes for an image inside an f-string. It does not send that image."""


def _check_content(value: Any) -> Any:
    if not isinstance(value, str | dict | list):
        raise ValueError("must be a string, an object or an array")
    return value


Content = Annotated[Any, AfterValidator(_check_content)]


class NoulCriteria(SpellCheckedFields):
    true: Content | None = None
    false: Content | None = None


class Noul(QuestionFields):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: NoulCriteria | None = None


class Choice(QuestionFields):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(min_length=2, max_length=batch.MAX_CHOICES)


class Score(QuestionFields):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: Annotated[list[Content], Field(min_length=2, max_length=batch.MAX_LEVELS)]


class Box(Fields):
    type: Literal["box"]


AnyQuestion = Annotated[Noul | Choice | Score | Box, Field(discriminator="type")]


class Asset(Fields):
    data_base64: str | None = None
    part: str | None = None


class SystemOneRequest(DecisionControls):
    state: Content
    questions: dict[Name, AnyQuestion] = Field(min_length=1, max_length=batch.MAX_QUESTIONS)
    assets: dict[Name, Asset] = Field(default_factory=dict)
    images: list[str] = Field(default_factory=list)


class _Placeholders:
    """Finds the assets' placeholders in content, and remembers which were used."""

    def __init__(self, assets: dict[str, Image]) -> None:
        self._assets = assets
        # Inside an object, a placeholder has the spelling that JSON gives it.
        self._names = {json.dumps(name, ensure_ascii=False)[1:-1]: name for name in assets}
        self._names |= {name: name for name in assets}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.unused = set(assets)

    def parts(self, content: Any) -> State:
        pieces = self._pattern.split(as_text(content))
        if dangling := _SDK_REFERENCE.search(" ".join(pieces[::2])):
            raise BadRequest(
                f"{dangling[0]} stands for an image that was not sent; "
                "to put one inside a string, name it in assets",
                "assets",
            )
        self.unused -= {self._names[piece] for piece in pieces[1::2]}
        return tuple(
            self._assets[self._names[piece]] if index % 2 else piece
            for index, piece in enumerate(pieces)
        )

    def text(self, content: Any, images: list[Image]) -> str:
        parts = () if content is None else self.parts(content)
        return "".join(p if isinstance(p, str) else batch.image_mention(images, p) for p in parts)


async def _to_batch(
    asked: SystemOneRequest, images: ImageLoader, uploads: batch.Uploads
) -> batch.Batch:
    assets = {name: await _load(name, one, uploads, images) for name, one in asked.assets.items()}
    placeholders = _Placeholders(assets)
    listed = [await images.load(_as_url(url), f"images[{i}]") for i, url in enumerate(asked.images)]
    state = (*listed, *placeholders.parts(asked.state))
    questions = [_translate(key, one, placeholders) for key, one in asked.questions.items()]
    example_states = [placeholders.parts(example.state) for example in asked.examples]
    if placeholders.unused:
        name = min(placeholders.unused)
        raise BadRequest.at(("assets", name), "its placeholder is in no state or question")
    return batch.Batch(state, questions, example_states)


def _to_reply(asked: SystemOneRequest, result: batch.BatchResult) -> dict[str, Any]:
    answers, usage = batch.answers(_answer, asked.questions.values(), result), result.usage
    return {
        "model": result.model,
        "answers": dict(zip(asked.questions, answers, strict=True)),
        "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens},
        **batch.extensions(asked, result, list(asked.questions)),
    }


def _error_shape(error: BicameralError) -> tuple[int, dict[str, Any]]:
    if error.status != 400:
        return error.status, {"detail": {"error_type": error_type(error), "message": str(error)}}
    location = ["body", *(() if error.param == "body" else error.location)]
    return 422, {"detail": [{"loc": location, "msg": error.message, "type": "value_error"}]}


def _as_url(text: str) -> str:
    return text if ":" in text[:10] else f"data:;base64,{text}"


async def _load(name: str, asset: Asset, uploads: batch.Uploads, images: ImageLoader) -> Image:
    try:
        if asset.part is None and asset.data_base64 is not None:
            return await images.load(_as_url(asset.data_base64), "assets")
        if asset.part is None or asset.part not in uploads:
            raise BadRequest("needs data_base64, or the name of a part of this request")
        return await images.check(uploads[asset.part], "assets")
    except BadRequest as error:
        raise BadRequest.at(("assets", name), error.message) from None


def _translate(key: str, question: AnyQuestion, placeholders: _Placeholders) -> batch.BatchQuestion:
    if isinstance(question, Box):
        raise BadRequest.at(("questions", key, "type"), "this server does not answer box questions")
    images: list[Image] = []

    def text(content: Any) -> str:
        return placeholders.text(content, images)

    asked = text(question.instructions)
    values: tuple[str | bool | int, ...]
    options: tuple[str, ...]
    if isinstance(question, Choice):
        values = tuple(question.criteria)
        options = tuple(Described(name, text(c)) for name, c in question.criteria.items())
    elif isinstance(question, Score):
        values, options = tuple(range(len(question.criteria))), tuple(map(text, question.criteria))
    else:
        criteria = question.criteria or NoulCriteria()
        no, yes = text(criteria.false), text(criteria.true)
        spelled = (Side("No", no), Side("Yes", yes))
        values, options = (False, True), spelled if no or yes else FIXED_OPTIONS["noul"]
    return batch.BatchQuestion(key, key, question.type, asked, options, values, tuple(images))


def _answer(question: AnyQuestion, probabilities: Distribution) -> dict[str, Any]:
    if isinstance(question, Choice):
        names = list(question.criteria)
        return {
            "type": "choice",
            "choice": names[first_maximum(probabilities)],
            "probabilities": dict(zip(names, probabilities, strict=True)),
            "confidence": batch.choice_confidence(probabilities),
        }
    if isinstance(question, Score):
        return {
            "type": "score",
            "score": batch.expected_level(probabilities),
            "legend": {str(level): text for level, text in enumerate(question.criteria)},
            "probabilities": {str(level): p for level, p in enumerate(probabilities)},
            "confidence": batch.score_confidence(probabilities),
        }
    return {"type": "noul", "noul": probabilities[1]}


DIALECT = batch.Dialect(
    name="system_one",
    description="Answer many typed questions about one state, as TypeSafe's SDK asks them.",
    paths=("/v1/systemone", "/api/v1/systemone", "/api/alpha/decisions"),
    request=SystemOneRequest,
    reply=TypeSafeReply,
    to_batch=_to_batch,
    to_reply=_to_reply,
    error_shape=_error_shape,
    part_fields=("images",),
    multipart=True,
)

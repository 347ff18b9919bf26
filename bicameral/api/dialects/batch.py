"""What a dialect is, and the batch of questions that it translates a request to."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from bicameral.api.dialects.decision_fields import DecisionControls, split_usage, task_fields
from bicameral.api.error_shapes import ErrorShape, openai_error
from bicameral.api.images import ImageLoader
from bicameral.config.types import FIXED_OPTIONS, SingleKind
from bicameral.decision.pipeline import Decision
from bicameral.decision.probability import first_maximum
from bicameral.decision.types import Distribution, State, Usage
from bicameral.model.prompt import Image

MAX_QUESTIONS = 400
MAX_CHOICES = 255
MAX_LEVELS = 10

R = TypeVar("R", bound=DecisionControls)
Q = TypeVar("Q")
Uploads = dict[str, bytes]


@dataclass(frozen=True)
class BatchQuestion:
    """One question of a request, translated from its dialect."""

    key: str | int
    """Its key or index in the request's `questions`."""
    name: str | None
    """The name by which an example's answer refers to it."""
    kind: SingleKind
    text: str
    options: tuple[str, ...]
    values: tuple[str | bool | int, ...]
    """The JSON value that an example's `answer` uses for each option."""
    images: tuple[Image, ...] = ()
    """The images that its text and options mention."""

    @property
    def asked_as(self) -> SingleKind:
        """A noul (yes or no) or a score with options of its own is asked as a choice."""
        return self.kind if self.options == FIXED_OPTIONS.get(self.kind) else "choice"


@dataclass(frozen=True)
class Batch:
    state: State
    questions: Sequence[BatchQuestion]
    example_states: Sequence[State]
    cache_key: str | None = None


@dataclass(frozen=True)
class BatchResult:
    model: str
    decisions: list[Decision]

    @property
    def distributions(self) -> list[Distribution]:
        return [decision.probabilities for decision in self.decisions]

    @property
    def usage(self) -> Usage:
        return sum((decision.usage for decision in self.decisions), Usage())


@dataclass(frozen=True)
class Dialect(Generic[R]):
    name: str
    """Names its operation in the OpenAPI document."""
    description: str
    paths: tuple[str, ...]
    request: type[R]
    reply: type[BaseModel]
    """Describes what `to_reply` returns, for the OpenAPI document."""
    to_batch: Callable[[R, ImageLoader, Uploads], Awaitable[Batch]]
    to_reply: Callable[[R, BatchResult], dict[str, Any]]
    error_shape: ErrorShape = openai_error
    state_field: str = "state"
    """What its requests call the state."""
    part_fields: tuple[str, ...] = ()
    """The fields that are read part by part."""
    multipart: bool = False
    """Whether the body may be a form, with the JSON in a part named `request`."""


def image_mention(images: list[Image], image: Image) -> str:
    """An image in a question is shown after the state, and named in the question's text."""
    if image not in images:
        images.append(image)
    return f"[image {images.index(image) + 1}]"


def extensions(
    controls: DecisionControls, answers: BatchResult, ids: Sequence[str] | None
) -> dict[str, Any]:
    """The `x_` fields of a reply: keyed by question id, or as lists if `ids` is None."""
    each = [
        {
            "calibrated": one.calibrated,
            "label_mass": one.label_mass,
            **task_fields(one),
            "thinking": controls.thinking_report(one),
        }
        for one in answers.decisions
    ]
    columns = {f"x_{key}": [fields[key] for fields in each] for key in each[0]}
    added = {
        key: values if ids is None else dict(zip(ids, values, strict=True))
        for key, values in columns.items()
        if any(value is not None for value in values)
    }
    added |= split_usage(answers.decisions, "x_usage_by_model")
    thought = next((decision for decision in answers.decisions if decision.system2), None)
    echo = thought.controls.echo() if thought else {}
    return {**added, **{f"x_{key}": value for key, value in echo.items()}}


def answers(
    spell: Callable[[Q, Distribution], dict[str, Any]], questions: Iterable[Q], result: BatchResult
) -> list[dict[str, Any]]:
    """Each question's answer, with `accepted`. Both SDKs tolerate a field that they do not know."""
    spelled = map(spell, questions, result.distributions)
    verdicts = ({"accepted": d.accepted, "not_accepted": d.not_accepted} for d in result.decisions)
    return [
        answer | {key: value for key, value in verdict.items() if value is not None}
        for answer, verdict in zip(spelled, verdicts, strict=True)
    ]


def choice_confidence(probabilities: Distribution) -> float:
    chance = 1 / len(probabilities)
    return min(1.0, max(0.0, (max(probabilities) - chance) / (1 - chance)))


def expected_level(probabilities: Distribution) -> float:
    return sum(level * probability for level, probability in enumerate(probabilities))


def score_confidence(probabilities: Distribution) -> float:
    count, likeliest = len(probabilities), first_maximum(probabilities)
    spread = sum(p * abs(level - likeliest) for level, p in enumerate(probabilities))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return max(0.0, 1 - spread / even_spread)

"""Many questions about one state: what the TypeSafe and OpenAI dialects both translate to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from bicameral.api.additions import DecisionControls, as_text, deciding_model
from bicameral.api.admission import Caller
from bicameral.config import Config
from bicameral.decision.pipeline import Decision
from bicameral.decision.probability import first_maximum
from bicameral.decision.reader import in_parallel
from bicameral.decision.types import FIXED_OPTIONS, Distribution, Example, Image, Kind, State, Usage
from bicameral.errors import BadRequest
from bicameral.steering.settings import SteeringRequest

MOST_QUESTIONS = 400
MOST_CHOICES = 255
MOST_LEVELS = 10

_UNSAID: dict[Kind, str] = {
    "noul": "Is this true?",
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
}


@dataclass(frozen=True)
class Asked:
    """One question, as its dialect put it."""

    key: str | int
    """Its place under `questions`."""
    name: str | None
    """What an example's answers call it."""
    kind: Kind
    text: str
    options: tuple[str, ...]
    values: tuple[str | bool | int, ...]
    """How an example spells each option."""
    images: tuple[Image, ...] = ()
    """Those that the text and the options refer to."""

    @property
    def asked_as(self) -> Literal["noul", "score", "choice"]:
        """Criteria and levels have no slots of their own, so they are asked as a choice."""
        return self.kind if self.options == FIXED_OPTIONS.get(self.kind) else "choice"


@dataclass(frozen=True)
class Answers:
    model: str
    distributions: list[Distribution]
    usage: Usage
    reasoning_tokens: int
    decisions: list[Decision]


def described(name: str, description: str | None) -> str:
    return f"{name}: {description}" if description else name


def image_mention(images: list[Image], image: Image) -> str:
    """An image in a question is shown after the state, and named in the question's text."""
    if image not in images:
        images.append(image)
    return f"[image {images.index(image) + 1}]"


async def answer_all(
    config: Config,
    caller: Caller,
    controls: DecisionControls,
    steering: SteeringRequest,
    state: State,
    questions: Sequence[Asked],
    example_states: Sequence[State],
    cache_key: str | None = None,
) -> Answers:
    model = deciding_model(config, controls.model)
    info = await caller.info(model.name)
    examples = _examples(controls, example_states, questions)

    async def answer(asked: Asked) -> Decision:
        shown = [
            part for i, image in enumerate(asked.images, 1) for part in (f"\n[image {i}] ", image)
        ]
        text = asked.text or _UNSAID[asked.kind if asked.kind == "score" else asked.asked_as]
        question = controls.question_of(
            asked.asked_as, text, asked.options, (*state, *shown), examples[asked.key]
        )
        wishes = controls.wishes()
        if asked.kind == "score" and wishes.mode is None:
            wishes = replace(wishes, mode="off")
        try:
            return await caller.decide(
                model, replace(question, cache_key=cache_key), wishes, steering
            )
        except BadRequest as error:
            if error.param in ("question", "options"):
                raise BadRequest.at(("questions", asked.key), error.message) from None
            raise

    # A hybrid model shares a prefix only once a request has finished computing it.
    ahead = 1 if info.hybrid else 0
    decisions = await in_parallel(map(answer, questions[:ahead]))
    decisions += await in_parallel(map(answer, questions[ahead:]))
    return Answers(
        model=model.name,
        distributions=[decision.probabilities for decision in decisions],
        usage=sum((decision.usage for decision in decisions), Usage()),
        reasoning_tokens=sum(decision.system2.tokens for decision in decisions if decision.system2),
        decisions=decisions,
    )


def extensions(
    controls: DecisionControls, answers: Answers, ids: Sequence[str] | None
) -> dict[str, Any]:
    """This server's additions: by question id, or with no ids, in question order."""
    columns: dict[str, list[Any]] = {
        "x_calibrated": [decision.calibrated for decision in answers.decisions],
        "x_task": [decision.task for decision in answers.decisions],
        "x_thinking": [controls.thinking_report(decision) for decision in answers.decisions],
    }
    added = {
        key: values if ids is None else dict(zip(ids, values, strict=True))
        for key, values in columns.items()
        if any(value is not None for value in values)
    }
    thought = next((decision for decision in answers.decisions if decision.system2), None)
    echo = thought.controls.echo() if thought else {}
    return {**added, **{f"x_{key}": value for key, value in echo.items()}}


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


def _examples(
    controls: DecisionControls, states: Sequence[State], questions: Sequence[Asked]
) -> dict[str | int, list[Example]]:
    """An answer holds for every question, unless it is an object with one for each named."""
    found: dict[str | int, list[Example]] = {asked.key: [] for asked in questions}
    for index, (example, state) in enumerate(zip(controls.examples, states, strict=True)):
        field, named = f"examples[{index}].answer", isinstance(example.answer, dict)
        if named and (unknown := example.answer.keys() - {asked.name for asked in questions}):
            raise BadRequest(f"no question is named {min(unknown)[:100]!r}", field)
        for asked in (one for one in questions if not named or one.name in example.answer):
            answer = example.answer[asked.name] if named else example.answer
            typed = [(type(value), value) for value in asked.values]
            if (type(answer), answer) not in typed:
                raise BadRequest(
                    f"{as_text(answer)[:100]} does not answer question {asked.key}", field
                )
            found[asked.key].append(Example(state, typed.index((type(answer), answer))))
    return found

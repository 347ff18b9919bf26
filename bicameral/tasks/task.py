"""task.json: one question, with a classifier or a bias correction fitted to labelled rows."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind, PromptVersion, Strategy
from bicameral.config.validation import FileSchema
from bicameral.decision.readouts import ReadoutName
from bicameral.decision.types import Policy, TaskInfo
from bicameral.model.identity import Identity

TASK_VERSION: Literal[3] = 3


class LinearClassifier(FileSchema):
    """Its numbers are in head.safetensors: `weight` [options, 2 x width] and `bias` [options]."""

    method: Literal["head"] = "head"
    scores_scope: bool = False
    """Whether two more rows follow the options': the scores of in scope and of out of scope."""


class EncoderClassifier(FileSchema):
    """Its numbers are in head.safetensors: `weight` [options, width] and `bias` [options].

    `in_scope` and `out_of_scope` [rows, width] are embeddings of rows, to compare a text with.
    """

    method: Literal["encoder"] = "encoder"


class BiasCorrection(FileSchema):
    """System 1 as it is without the task, with a bias for each option and a temperature."""

    method: Literal["prior", "examples"]
    prompt: str
    """`chat` or `plain`, or `head` with the digest of a decision adapter's file."""
    prompt_version: PromptVersion = 1
    readout: ReadoutName | None
    strategy: Strategy
    examples: list[tuple[str, int]]
    bias: list[float]
    temperature: Annotated[float, Field(gt=0)]


Answerer = LinearClassifier | EncoderClassifier | BiasCorrection


class Task(FileSchema):
    format: Literal["bicameral-task"] = "bicameral-task"
    version: Literal[1, 2, 3]
    """2 has other prompts than 1: see `Profile.for_task_version`. 3 adds the optional fields."""
    model: str
    """The source of the language model or of the sentence encoder."""
    kind: Kind
    question: str
    options: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_OPTIONS)]
    answerer: Annotated[Answerer, Field(discriminator="method")]
    fitted_with: Identity | None = None
    calibrated: bool = True
    descriptions: dict[str, str] = Field(default_factory=dict)
    none_label: str | None = None
    weights_sha256: str | None = None
    report: dict[str, Any] = Field(default_factory=dict)
    """How it was chosen, for people. The server does not read it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.options)
        fixed = FIXED_OPTIONS.get(self.kind, self.options)
        if len(set(self.options)) < count or fixed != self.options:
            raise ValueError(f"the options repeat, or are not those of a {self.kind}")
        if isinstance(answerer := self.answerer, BiasCorrection):
            answers = {answer for _, answer in answerer.examples}
            if len(answerer.bias) != count or not answers <= set(range(count)):
                raise ValueError("the bias or the examples do not fit the options")
        if self.outputs > MAX_OPTIONS:
            raise ValueError("it has too many options to score the scope too")
        if not self.descriptions.keys() <= set(self.options):
            raise ValueError("a description is of no option")
        return self

    def info(
        self, name: str, number: int, digest: str, model: str, policy: Policy | None = None
    ) -> TaskInfo:
        asks = self.kind, self.question, self.options, self.answerer.method, self.descriptions
        return TaskInfo(name, number, digest, model, *asks, self.none_label, policy or Policy())

    @property
    def outputs(self) -> int:
        """The rows of its classifier."""
        scores_scope = isinstance(self.answerer, LinearClassifier) and self.answerer.scores_scope
        return len(self.options) + 2 * scores_scope

    def mismatch(self, loaded: Identity) -> str | None:
        """A warning if the model is not the one that was fitted to. Old formats do not say."""
        if self.fitted_with in (None, loaded):
            return None
        fitted = f"it was fitted to {self.model} at {self.fitted_with}"
        return f"{fitted}, and the server now has {loaded}; fit it again"

    def prompt_problem(self, form: str) -> str | None:
        if not isinstance(self.answerer, BiasCorrection) or self.answerer.prompt == form:
            return None
        fitted = f"was fitted to the {self.answerer.prompt} prompt"
        return f"{fitted}, and this model now has the {form} one; fit it again"

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False, indent=2) + "\n"

"""task.json: one question, with a classifier or a bias correction fitted to labelled rows."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind, Strategy
from bicameral.config.validation import FileSchema
from bicameral.decision.readouts import ReadoutName
from bicameral.decision.types import TaskInfo

TASK_VERSION: Literal[2] = 2


class LinearClassifier(FileSchema):
    """Its numbers are in head.safetensors: `weight` [options, 2 x width] and `bias` [options]."""

    method: Literal["head"] = "head"


class BiasCorrection(FileSchema):
    """System 1 as it is without the task, with a bias for each option and a temperature."""

    method: Literal["prior", "examples"]
    prompt: str
    """`chat` or `plain`, or `head` with the digest of a decision adapter's file."""
    readout: ReadoutName | None
    strategy: Strategy
    examples: list[tuple[str, int]]
    bias: list[float]
    temperature: Annotated[float, Field(gt=0)]


class Task(FileSchema):
    format: Literal["bicameral-task"] = "bicameral-task"
    version: Literal[1, 2]
    """The two differ only in their prompts: see `Profile.for_task_version`."""
    model: str
    kind: Kind
    question: str
    options: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_OPTIONS)]
    answerer: Annotated[LinearClassifier | BiasCorrection, Field(discriminator="method")]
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
        return self

    def info(self, name: str) -> TaskInfo:
        return TaskInfo(name, self.kind, self.question, self.options, self.answerer.method)

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False, indent=2) + "\n"

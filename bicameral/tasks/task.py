"""task.json: one question, and the classifier that was fitted to answer it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind
from bicameral.config.validation import FileSchema
from bicameral.decision.options import Described
from bicameral.model.identity import Identity
from bicameral.tasks.stages.record import StageRecord


class Answerer(FileSchema):
    """The kind of classifier, with the fields that this kind saves."""

    model_config = ConfigDict(extra="allow")

    method: str


class Task(FileSchema):
    format: Literal["bicameral-task"] = "bicameral-task"
    version: Literal[3, 4]
    """Of the format. Version 1 is upgraded as it is read, and 4 adds `stages`, n-grams, the pool's
    hashes and `multilabel`. What needs none of those is written as 3, which older servers read."""
    model: str
    """The source of the language model or of the sentence encoder."""
    kind: Kind
    question: str
    options: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_OPTIONS)]
    answerer: Answerer
    stages: StageRecord | None = None
    fitted_with: Identity | None = None
    calibrated: bool = True
    descriptions: dict[str, str] = Field(default_factory=dict)
    none_label: str | None = None
    weights_sha256: str | None = None
    report: dict[str, Any] = Field(default_factory=dict)
    """How it was chosen, for people."""
    family_prompt: bool = Field(default=True, exclude=True)
    """Whether its prompts have the model family's prefix token and answer header."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("version") == 1:
            return {**fields, "version": 3, "family_prompt": False}
        return fields

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        fixed = FIXED_OPTIONS.get(self.kind, self.options)
        if len(set(self.options)) < len(self.options) or fixed != self.options:
            raise ValueError(f"the options repeat, or are not those of a {self.kind}")
        if not self.descriptions.keys() <= set(self.options):
            raise ValueError("a description is of no option")
        if self.version < 4 and (self.stages or self.kind == "multilabel"):
            raise ValueError("stages and multilabel need version 4 of the format")
        if self.kind == "multilabel" and self.stages:
            raise ValueError("a multilabel has no stages")
        return self

    @property
    def described_options(self) -> tuple[str, ...]:
        return described(self.kind, self.options, self.descriptions)

    def mismatch(self, loaded: Identity) -> str | None:
        """A warning if the task records a model, and that is not the one that is loaded."""
        if self.fitted_with is None or self.fitted_with == loaded:
            return None
        return f"it was fitted {self.fitted_with.change_to(loaded, self.model)}"


def described(kind: Kind, options: tuple[str, ...], texts: dict[str, str]) -> tuple[str, ...]:
    """The options as a stage's language model is shown them."""
    return tuple(
        Described(one, texts[one]) if kind not in FIXED_OPTIONS and one in texts else one
        for one in options
    )


def recorded_source(source: str) -> str:
    """A folder is recorded by its full path, so that the task works from any directory."""
    return str(Path(source).resolve()) if Path(source).is_dir() else source

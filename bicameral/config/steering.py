"""A model's `steering` section."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from bicameral.config.types import Component, LocalPath, Name, Section

STRENGTH_SUFFIX = "_intv="
"""ReflCtrl's clients put a steering strength in the model's name, after this."""


class SteeringFields(Section):
    """A request's `steering`, and the operator's defaults for it."""

    model_config = ConfigDict(strict=True)

    direction: Name | None = None
    # Far above useful values. Larger ones could overflow, and spoil cache blocks that are reused.
    strength: Annotated[float, Field(ge=-1000, le=1000)] | None = None
    type: str | None = None
    layers: str | None = None
    component: Literal[Component, "both"] | None = None
    step_begin_only: bool | None = None
    normalize: bool | None = None


class SteeringConfig(Section):
    directions: dict[Name, LocalPath] = Field(default={})
    defaults: SteeringFields = SteeringFields()
    split_delimiters: bool = False
    probe: LocalPath | None = None
    heads: LocalPath | None = None
    head_mode: Literal["disable", "modify"] = "disable"
    nowait: bool = False
    nowait_bias: float | None = None
    nowait_scope: Literal["thought", "reply"] = "thought"

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        needs = {"probe": "directions", "split_delimiters": "directions", "head_mode": "heads"}
        for key in self.model_fields_set & needs.keys():
            if not getattr(self, needs[key]):
                raise ValueError(f"{key} has no effect without {needs[key]}")
        return self

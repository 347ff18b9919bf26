"""A model's `decide` section."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, SerializeAsAny, model_validator

from bicameral.config.types import (
    Layout,
    LocalPath,
    Name,
    Probability,
    PromptForm,
    PromptVersion,
    Section,
    Shortlist,
    Strategy,
    ThinkingMode,
    TournamentMerge,
)


def _switch_as_text(value: object) -> object:
    """YAML reads a bare `on` or `off` as a boolean."""
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else value


class EarlyExit(Section):
    reads: Annotated[int, Field(ge=1)] = 3
    confidence: Probability = 0.9
    step_tokens: Annotated[int, Field(ge=1)] = 32
    at: Literal["paragraph", "sentence"] = "paragraph"


def _switch_or_rule(value: object) -> EarlyExit | bool | None:
    """A plain union would put the names of its members in an error's field."""
    if value is None or isinstance(value, bool):
        return value
    return EarlyExit.model_validate(value, strict=True)


_Exit = EarlyExit | bool | None
ExitSwitch = Annotated[_Exit, PlainValidator(_switch_or_rule, _Exit), SerializeAsAny()]
"""`early_exit` in a request: on, off, or keys that override the default rule's."""


def _switch_as_rule(value: object) -> object:
    return {True: {}, False: None}[value] if isinstance(value, bool) else value


class AdapterConfig(Section):
    adapter: LocalPath | None = None
    merged_head: LocalPath | None = None
    name: Name = "jev-decision"
    no_moe_lora: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.adapter is None) == (self.merged_head is None):
            raise ValueError("set exactly one of adapter and merged_head")
        if self.merged_head and (self.no_moe_lora or "name" in self.model_fields_set):
            raise ValueError("name and no_moe_lora apply to an adapter, not to merged_head")
        return self


class DecideConfig(Section):
    enabled: bool = True
    head: AdapterConfig | None = None
    calibration: LocalPath | None = None
    tasks: LocalPath | None = None
    prompt: PromptForm = "chat"
    prompt_version: PromptVersion = 2
    """If it is not given, the calibration's is served, or else the config's `version`."""
    readout: Name = "letters"
    layout: Layout = "auto"
    prune_below: Annotated[float, Field(ge=0, lt=1)] = 1e-4
    strategy: Strategy | None = None
    shortlist: Shortlist = 0
    tournament_merge: TournamentMerge | None = None
    system2: bool | None = None
    system2_model: Name | None = None
    thinking: Annotated[ThinkingMode, BeforeValidator(_switch_as_text)] = "off"
    threshold: Probability = 0.8
    mix: Probability = 0.5
    think_budget: Annotated[int, Field(ge=0)] | None = None
    early_exit: Annotated[EarlyExit | None, BeforeValidator(_switch_as_rule)] = None
    max_thoughts: Annotated[int, Field(ge=1)] | None = None
    instruction: Name = (
        "Think it through carefully. Then end with one last line of the form Answer: (X), "
        "where X is the label of your choice."
    )

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        given = self.model_fields_set
        if not self.enabled and (unused := given - {"enabled"}):
            raise ValueError(f"{min(unused)} has no effect with enabled: false")
        stock = {"prompt", "prompt_version", "readout", "layout", "prune_below"}
        if self.head and (unused := given & stock):
            raise ValueError(f"{min(unused)} applies to a stock model, not to a trained head")
        if self.system2 is False and not self.system2_model:
            if self.thinking != "off":
                raise ValueError("thinking needs system2")
            if self.early_exit:
                raise ValueError("early_exit needs system2")
        return self

    def with_default_prompts(self, version: PromptVersion) -> Self:
        """Returns a copy with `version` as its `prompt_version`, unless the user gave one.

        The key still counts as not given, so that a calibration can bring its own.
        """
        if "prompt_version" in self.model_fields_set:
            return self
        changed = self.model_copy(update={"prompt_version": version})
        changed.model_fields_set.remove("prompt_version")
        return changed

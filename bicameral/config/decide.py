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

STOCK_KEYS = {"prompt", "prompt_version", "readout", "layout", "prune_below"}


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
        if self.head and (unused := given & STOCK_KEYS):
            raise ValueError(f"{min(unused)} applies to a stock model, not to a trained head")
        if self.has_merged_head and self.system2 is None and self.thinks_itself:
            raise ValueError("a model with a merged head cannot write; name one in system2_model")
        if self.system2 is False and not self.system2_model:
            if self.thinking != "off":
                raise ValueError("thinking needs system2")
            if self.early_exit:
                raise ValueError("early_exit needs system2")
        return self

    @property
    def has_merged_head(self) -> bool:
        return bool(self.head and self.head.merged_head)

    @property
    def thinks_itself(self) -> bool:
        """Whether these settings need this model to think."""
        return bool(self.system2 or (self.thinking != "off" and not self.system2_model))

    def with_defaults(self, **defaults: object) -> Self:
        """Returns a copy with these values for the keys that the user has not given.

        The keys still count as not given, so that a calibration or a format can bring its own.
        """
        missing = {
            key: value for key, value in defaults.items() if key not in self.model_fields_set
        }
        changed = self.model_copy(update=missing)
        changed.model_fields_set.difference_update(missing)
        return changed

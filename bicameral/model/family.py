"""What the models of one family have in common. `families/` has a file for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bicameral.config.types import Component, Strategy


@dataclass(frozen=True)
class Markers:
    """How a model writes a thought: `start`, the thought, `end`, `after`, then its answer."""

    start: str
    end: str
    after: str
    blank: str = ""
    """What stands between `start` and `end` when the thought is empty."""
    tool_call: str | None = None
    """Opens a tool call, and ends a thought that is still open."""
    fragments: tuple[str, ...] = ()
    """Control tokens that are part of `start`. A reply hides them even if the rest is missing."""

    @property
    def empty_thought(self) -> str:
        return self.start + self.blank + self.end + self.after


THINK_TAGS = Markers("<think>", "</think>", after="\n\n", blank="\n\n")


@dataclass(frozen=True)
class Family:
    name: str
    """As `profile.family` spells it."""
    model_types: str
    """A regular expression for the start of `model_type` in the model's config."""
    prefix: str = ""
    """The token that every prompt must start with, even if the tokenizer does not add it."""
    image: str | None = None
    """The token for an image, where vLLM names another."""
    markers: tuple[Markers, ...] = (THINK_TAGS,)
    """The first that the chat template mentions is used."""
    answer_header: str = ""
    """What a decision prompt adds to the template's text, to reach the place of the answer."""
    skips_thought: bool = False
    """The template cannot switch thinking off, so a decision prompt adds an empty thought."""
    harmony: bool = False
    """vLLM renders and parses chat with the Harmony library, and not with the template."""
    efforts: tuple[str, ...] | None = None
    """The only values of `reasoning_effort`, where they are known."""
    attention: tuple[str, ...] = ("self_attn",)
    """A decoder layer's attention module has one of these names, in vLLM and in transformers."""
    mlp: tuple[str, ...] = ("mlp",)
    cpu_dtype: str | None = None
    """The only type that vLLM can run it in on a CPU, if there is just one."""
    adapter_strategy: Strategy = "single"
    """The default strategy with a decision adapter."""
    unsupported: Mapping[str, str] = field(default_factory=dict)
    """Config keys that start-up refuses, each with the reason."""

    def block(self, layer: object, component: Component) -> Any:
        """A decoder layer's attention or MLP module; None if it has none."""
        names = self.attention if component == "attention" else self.mlp
        return next((getattr(layer, name) for name in names if hasattr(layer, name)), None)

"""What the Engine tells the other deployments about its model.

They take the tokenizer from here and not from the hub, so that it cannot differ from the engine's.
"""

from dataclasses import dataclass, field
from typing import Any

from bicameral.config.types import Component, Kind, PromptVersion
from bicameral.errors import ModelChanged
from bicameral.model.calibration import Conditions
from bicameral.model.decision_adapter import DecisionAdapter
from bicameral.model.decision_model import DecisionModel
from bicameral.model.identity import Identity
from bicameral.model.profile import Profile

Site = tuple[int, Component]
"""A layer, and the sub-block of it whose output is edited."""


@dataclass(frozen=True)
class DirectionInfo:
    sites: tuple[Site, ...]
    has_class_means: bool
    digest: str


@dataclass(frozen=True)
class SteeringCatalog:
    """What a model can be steered with."""

    layers: int = 0
    directions: dict[str, DirectionInfo] = field(default_factory=dict)
    has_probe: bool = False
    adaptive: bool = True
    nowait: bool = True


@dataclass(frozen=True)
class ModelSpec:
    model_type: str
    context: int
    profile: Profile
    tokenizer_json: str = field(repr=False)
    end_of_text: int
    chat_template: str | None = field(repr=False)
    special_tokens: dict[str, Any]
    template_defaults: dict[str, Any]
    adapter: DecisionAdapter | None
    temperatures: dict[Kind, float]
    conditions: dict[Kind, Conditions] = field(default_factory=dict)
    """What the temperatures were fitted to, where the calibration says."""
    calibrated_with_family_prompt: bool = True
    prompt_version: PromptVersion = 1
    dtype: str = "float32"
    """The type that the engine computes in."""
    hybrid: bool = False
    """Whether its prefix cache holds a recurrent state for some layers."""
    steering: SteeringCatalog = field(default_factory=SteeringCatalog)
    identity: Identity = field(default_factory=Identity)
    decision_model: DecisionModel | None = None
    batch_size: int = 1
    adapter_files: str = ""
    """A digest of what `identity` does not cover: a decision adapter's weights, or a format."""
    fingerprint: str = ""
    """A digest of the files that were loaded. A later replica may find others in their place."""


def check_fingerprint(expected: str, found: str) -> None:
    """Replicas that loaded different files would silently give wrong answers together."""
    if expected != found:
        raise ModelChanged("a new replica found changed files for this model; try again")

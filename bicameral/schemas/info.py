"""The replies of `/v1/decide/info`."""

from typing import Literal

from pydantic import BaseModel, Field

from bicameral.config.decide import EarlyExit
from bicameral.config.types import Kind, Layout, PromptVersion, Strategy, ThinkingMode
from bicameral.schemas.promise import Budget
from bicameral.schemas.stages import StageName


class ThinkingDefaults(BaseModel):
    thinking: ThinkingMode
    threshold: float
    mix: float
    think_budget: int | None
    early_exit: EarlyExit | None
    system2_model: str | None


class DecideDefaults(ThinkingDefaults):
    strategy: Strategy
    shortlist: int


class LiveTask(Budget):
    """A task's live version, with the budget that the task asks for."""

    kind: Kind
    question: str
    options: list[str]
    method: str
    features: Literal["encoder", "model"]
    stages: list[StageName] = Field(description="Empty unless it answers in stages.")
    version: int
    none_label: str | None


class WeightsIdentity(BaseModel):
    revision: str
    precision: str


class PromptConditions(BaseModel):
    """How a question is asked. A temperature holds only under the conditions of its fit."""

    model: WeightsIdentity
    prompt: str = Field(description="`chat`, `plain`, or `head` with a decision adapter's digest.")
    readout: str | None
    layout: Layout | None
    strategy: Strategy
    shortlist: int


class ReasoningControls(BaseModel):
    enable_thinking: bool
    reasoning_effort: list[str] | None = Field(description="The values that the template takes.")
    think_budget: str


class BriefInfo(BaseModel):
    """The reply with `brief`: what is known without a running model."""

    model: str
    defaults: ThinkingDefaults
    tasks: dict[str, LiveTask]


class DecideInfo(BriefInfo):
    """How a model decides."""

    defaults: DecideDefaults
    protocol: str
    model_type: str
    family: str
    dtype: str
    generates: bool = Field(description="False for a model that writes no text.")
    max_num_seqs: int = Field(description="The most requests in one batch of the engine.")
    thought_markers: tuple[str, str] | None
    max_options: int
    native_choice_options: int
    temperatures: dict[Kind, float]
    prompt_version: PromptVersion | None = Field(description="Null for a model trained to decide.")
    conditions: PromptConditions = Field(description="Of a question that overrides nothing.")
    calibrated_for: dict[Kind, PromptConditions]
    system2_available: bool
    reasoning_controls: ReasoningControls

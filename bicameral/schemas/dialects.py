"""The replies of TypeSafe's dialect and of OpenAI's. Fields that start with `x_` are ours."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from bicameral.schemas.decisions import Shortlist, SkippedTask
from bicameral.schemas.promise import NotAccepted
from bicameral.schemas.stages import SkippedStage, StageName


class ThinkingReport(BaseModel):
    """Whether System 2 thought about a question. If it did, the rest describes the thought."""

    mode: Literal["auto", "on"]
    threshold: float
    budget: int | None
    used: bool
    chat_template_kwargs: dict[str, Any] | None = None
    model: str | None = None
    ended_early: bool | None = None
    think_tokens: int | None = None
    think_seconds: float | None = None
    finished_within_budget: bool | None = None
    reasoning: str | None = Field(None, description="With `return_reasoning`.")
    system1: list[float] | None = Field(None, description="With `debug`.")
    system2: list[float] | None = Field(None, description="With `debug`.")


class ModelUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: int


class AppliedSteering(BaseModel):
    direction: str
    strength: float
    type: str
    layers: str | None
    component: str
    step_begin_only: bool
    normalize: bool


class _Answer(BaseModel):
    accepted: bool | None = Field(None, description="Only a task with a budget gives it.")
    not_accepted: NotAccepted | None = None


class _Reply(BaseModel):
    model: str
    x_usage_by_model: dict[str, ModelUsage] | None = None
    x_steering: AppliedSteering | None = None
    x_nowait: bool | None = None
    x_truncated: bool | None = Field(None, description="With `truncate_state`.")


class TypeSafeNoul(_Answer):
    type: Literal["noul"]
    noul: float = Field(description="The probability of yes.")


class TypeSafeChoice(_Answer):
    type: Literal["choice"]
    choice: str
    probabilities: dict[str, float]
    confidence: float


class TypeSafeScore(_Answer):
    type: Literal["score"]
    score: float = Field(description="The expected level, counted from 0.")
    legend: dict[str, str | dict[str, Any] | list[Any]]
    probabilities: dict[str, float]
    confidence: float


TypeSafeAnswer = Annotated[
    TypeSafeNoul | TypeSafeChoice | TypeSafeScore, Field(discriminator="type")
]


class TypeSafeUsage(BaseModel):
    input_tokens: int
    output_tokens: int


class TypeSafeReply(_Reply):
    """Values are keyed by question. An `x_` field that applies to no question is left out."""

    answers: dict[str, TypeSafeAnswer]
    usage: TypeSafeUsage
    x_calibrated: dict[str, bool]
    x_label_mass: dict[str, float | None] | None = None
    x_task: dict[str, str | None] | None = None
    x_task_version: dict[str, int | None] | None = None
    x_id: dict[str, str | None] | None = None
    x_stage: dict[str, StageName | None] | None = None
    x_stage_skipped: dict[str, SkippedStage | None] | None = None
    x_shortlist: dict[str, Shortlist | None] | None = None
    x_accepted: dict[str, bool | None] | None = None
    x_not_accepted: dict[str, NotAccepted | None] | None = None
    x_out_of_scope: dict[str, float | None] | None = None
    x_encoder: dict[str, str | None] | None = None
    x_task_warning: dict[str, str | None] | None = None
    x_task_skipped: dict[str, SkippedTask | None] | None = None
    x_thinking: dict[str, ThinkingReport | None] | None = None


class OpenAIPredicate(_Answer):
    type: Literal["predicate"]
    name: str | None
    probability: float


class OpenAIChoiceProbability(BaseModel):
    value: str | bool
    probability: float


class OpenAIChoice(_Answer):
    type: Literal["choice"]
    name: str | None
    choice: str | bool
    confidence: float
    probabilities: list[OpenAIChoiceProbability]


class OpenAILevelProbability(BaseModel):
    value: int
    label: str
    probability: float


class OpenAIScore(_Answer):
    type: Literal["score"]
    name: str | None
    score: float = Field(description="The expected level, counted from 0.")
    confidence: float
    probabilities: list[OpenAILevelProbability]


OpenAIAnswer = Annotated[OpenAIPredicate | OpenAIChoice | OpenAIScore, Field(discriminator="type")]


class OpenAIInputDetails(BaseModel):
    cached_tokens: int
    cache_write_tokens: int


class OpenAIOutputDetails(BaseModel):
    reasoning_tokens: int


class OpenAIDecisionsUsage(BaseModel):
    input_tokens: int
    input_tokens_details: OpenAIInputDetails
    output_tokens: int
    output_tokens_details: OpenAIOutputDetails
    total_tokens: int


class OpenAIDecisionsReply(_Reply):
    """Lists follow the questions' order. An `x_` field that applies to no question is left out."""

    answers: list[OpenAIAnswer]
    usage: OpenAIDecisionsUsage
    x_calibrated: list[bool]
    x_label_mass: list[float | None] | None = None
    x_task: list[str | None] | None = None
    x_task_version: list[int | None] | None = None
    x_id: list[str | None] | None = None
    x_stage: list[StageName | None] | None = None
    x_stage_skipped: list[SkippedStage | None] | None = None
    x_shortlist: list[Shortlist | None] | None = None
    x_accepted: list[bool | None] | None = None
    x_not_accepted: list[NotAccepted | None] | None = None
    x_out_of_scope: list[float | None] | None = None
    x_encoder: list[str | None] | None = None
    x_task_warning: list[str | None] | None = None
    x_task_skipped: list[SkippedTask | None] | None = None
    x_thinking: list[ThinkingReport | None] | None = None

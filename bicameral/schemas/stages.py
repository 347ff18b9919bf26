"""What a fit is asked of a version's stages, and what is reported about them."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from bicameral.config.decide import ExitSwitch
from bicameral.config.steering import SteeringFields
from bicameral.config.types import Name, Section, Shortlist
from bicameral.schemas.reply import Reply

StageName = Literal["encoder", "model", "thinking"]
STAGES: tuple[StageName, ...] = get_args(StageName)
"""From cheap to dear."""
SkipReason = Literal["stage_unavailable", "too_long"]

_THOUGHT_KEYS = {"think_budget", "early_exit", "steering", "nowait"}
_LATER_KEYS = {"shortlist", "max_share", "threshold"}


class StageSettings(Section):
    model_config = ConfigDict(strict=True)

    stage: StageName
    model: Name | None = None
    shortlist: Shortlist = 8
    examples: Annotated[int, Field(ge=0, le=16)] = 4
    max_share: Annotated[float, Field(gt=0, le=1)] = 1
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    trial_rows: Annotated[int, Field(ge=10, le=10_000)] = 200
    think_budget: Annotated[int, Field(ge=0)] | None = None
    early_exit: ExitSwitch = None
    steering: SteeringFields = SteeringFields()
    nowait: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None}

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        given = self.model_fields_set - {"stage"}
        unused = {"encoder": given, "model": given & _THOUGHT_KEYS, "thinking": set()}[self.stage]
        if unused:
            raise ValueError(f"{min(unused)} is not a setting of the {self.stage} stage")
        return self


_Named = BeforeValidator(lambda value: {"stage": value} if isinstance(value, str) else value)
_LIST = TypeAdapter(
    Annotated[list[Annotated[StageSettings, _Named]], Field(min_length=1, max_length=len(STAGES))]
)


def _auto_or_list(value: object) -> list[StageSettings] | Literal["auto"]:
    """A plain union would put the names of its members in an error's field."""
    if value == "auto":
        return "auto"
    if not isinstance(value, list):
        raise ValueError('must be "auto", or a list such as ["encoder", "model"]')
    stages: list[StageSettings] = _LIST.validate_python(value)
    names = [one.stage for one in stages]
    if names != [name for name in STAGES if name in names]:
        raise ValueError(f"must be in the order {', '.join(STAGES)}, each at most once")
    if unused := stages[0].model_fields_set & _LATER_KEYS:
        raise ValueError(f"{min(unused)} needs an earlier stage, since the first sees every text")
    if names[0] != "encoder" and any(
        "examples" in s.model_fields_set and s.examples for s in stages
    ):
        raise ValueError("examples needs the encoder stage, which finds the nearest rows")
    return stages


def _as_given(stages: list[StageSettings] | Literal["auto"]) -> Any:
    return stages if stages == "auto" else [one.model_dump(exclude_unset=True) for one in stages]


Stages = Annotated[
    list[StageSettings] | Literal["auto"],
    PlainValidator(_auto_or_list, list[StageName | StageSettings] | Literal["auto"]),
    PlainSerializer(_as_given),
]


class StageReport(Reply):
    """What a stage adds to those before it, on held-out rows."""

    stage: StageName
    model: str
    kept: bool = True
    reason: str | None = None
    """Why it does not pay, or was not tried."""
    settings: dict[str, Any] = Field(default={})
    """As the version records them."""
    rows: int = 0
    threshold: float | None = None
    """It gets the texts whose top probability is under this."""
    share: float | None = None
    tokens: float | None = None
    """Those that it computes, as a mean over all decisions."""
    accuracy: float | None = None
    """Of the stages up to this one."""
    fixed: int = 0
    broken: int = 0
    """The wrong answers that it made right, and the right ones that it made wrong."""


class CostPoint(Reply):
    """The held-out error and the cost, if a stage had this threshold and were the last."""

    stage: StageName
    threshold: float | None
    share: float
    tokens: float
    error: float


class StageFigures(Reply):
    """One stage's rows, among those that a certificate counted."""

    stage: StageName
    share: float
    """Of the rows, those that reached it."""
    answered: int
    """Those that went no further."""
    accepted: int
    errors: int
    """Those of `accepted` that were wrong."""
    tokens: float
    """Those that it computed, as a mean over all the rows."""


class SkippedStage(Reply):
    """A stage that a text needed and did not get."""

    stage: StageName
    reason: SkipReason
    message: str


class StageAnswer(Reply):
    stage: StageName
    model: str
    probabilities: list[float]
    """Combined with the earlier stages'."""

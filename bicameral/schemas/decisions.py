"""The replies of `/v1/decide` and its batch route. A field that does not apply is left out."""

from typing import Any

from bicameral.config.types import Kind
from bicameral.schemas.data import Neighbour
from bicameral.schemas.label_sets import set_probability
from bicameral.schemas.promise import NotAccepted
from bicameral.schemas.reply import Reply
from bicameral.schemas.stages import SkippedStage, StageAnswer, StageName


class SkippedTask(Reply):
    """A task that asks the request's question, and why it did not answer."""

    task: str
    reason: str


class Shortlist(Reply):
    """How the encoder took part in a choice that has no task."""

    encoder: str
    options: list[int]
    """The indices of the options that the model's answer was about."""
    weight: float
    """The share of the result that is the model's own answer, with no word from the encoder."""


class Decision(Reply):
    kind: Kind | None = None
    effective_kind: Kind | None = None
    options: list[str]
    probabilities: list[float]
    choice: str | None = None
    choices: list[str] | None = None
    """A `multilabel` has these in place of `choice`."""
    choice_index: int | None = None
    calibrated: bool
    adaptation: str | None = None
    protocol: str | None = None
    model: str
    usage: dict[str, Any] | None = None
    num_model_requests: int | None = None
    elapsed_seconds: float
    label_mass: float | None = None
    shortlist: Shortlist | None = None
    truncated: bool | None = None
    system: int | None = None
    thinking: dict[str, Any] | None = None
    steering: dict[str, Any] | None = None
    nowait: bool | None = None
    debug_info: dict[str, Any] | None = None
    id: str | None = None
    task: str | None = None
    task_version: int | None = None
    stage: StageName | None = None
    stage_skipped: SkippedStage | None = None
    stages: list[StageAnswer] | None = None
    accepted: bool | None = None
    not_accepted: NotAccepted | None = None
    out_of_scope: float | None = None
    encoder: str | None = None
    fitted: bool | None = None
    neighbours: list[Neighbour] | None = None
    task_warning: str | None = None
    task_skipped: SkippedTask | None = None

    @property
    def probability(self) -> float:
        """That of the choice, or that `choices` is right as a whole."""
        is_set = self.choices is not None
        return set_probability(self.probabilities) if is_set else max(self.probabilities)


class Error(Reply):
    message: str
    type: str
    param: str | None
    code: int
    retry_after: float | None = None


class ErrorReply(Reply):
    error: Error


class BatchReply(Reply):
    results: list[Decision | ErrorReply]

"""The server's replies. Each keeps the fields that are not declared here, too."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from bicameral.config.types import Kind
from bicameral.schemas import promise
from bicameral.schemas.promise import NotAccepted

Status = Literal["fitting", "ready", "failed"]


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class SkippedTask(Reply):
    task: str
    reason: str


class Decision(Reply):
    choice: str
    options: list[str]
    probabilities: list[float]
    calibrated: bool
    model: str
    elapsed_seconds: float
    label_mass: float | None = None
    truncated: bool | None = None
    thinking: dict[str, Any] | None = None
    id: str | None = None
    task: str | None = None
    task_version: int | None = None
    accepted: bool | None = None
    not_accepted: NotAccepted | None = None
    fitted: bool | None = None
    out_of_scope: float | None = None
    task_warning: str | None = None
    task_skipped: SkippedTask | None = None

    @property
    def probability(self) -> float:
        """That of the choice."""
        return max(self.probabilities)


class Certificate(promise.Certificate, Reply):
    pass


class VersionSummary(Reply):
    version: int
    status: Status
    method: str | None = None
    was_live: bool = False
    accepts: bool = False
    certificate: Certificate | None = None


class Task(Reply):
    name: str
    source: Literal["registry", "folder"]
    kind: Kind | None
    question: str | None
    options: list[str]
    options_fixed: bool = True
    """False if the rows' labels give the options."""
    none_label: str | None
    live: int | None
    versions: list[VersionSummary]
    rows: int
    rows_by_label: dict[str, int]
    previous: int | None = None
    accepts: bool = False
    test_rows: int = 0
    max_error: float | dict[str, float] | None
    min_recall: dict[str, float] | None = None
    drift: bool | None
    drift_reason: str | None = None


class Promotion(Reply):
    promoted: bool
    reason: str


class Version(VersionSummary):
    task: str
    progress: float
    stage: str | None = None
    error: str | None = None
    live: bool = False
    features: Literal["encoder", "model"] | None = None
    options: list[str] | None = None
    calibrated: bool | None = None
    warning: str | None = None
    reason: str | None = None
    rows: int | None = None
    unused_rows: int | None = None
    held_out: dict[str, Any] | None = None
    constant_answer: str | None = None
    constant_accuracy: float | None = None
    never_given: list[str] | None = None
    promotion: Promotion | None = None
    certificates: list[Certificate] = []


class LabelConflict(Reply):
    state: str
    label: str
    """The commonest, which was stored."""
    rows: dict[str, list[str]]
    """By label."""


class SkippedRow(Reply):
    row: str
    reason: str


class RowsAdded(Reply):
    """The first six counts add up to the rows that were sent."""

    added: int
    relabelled: int
    unchanged: int
    edited: int = 0
    repeated: int = 0
    bad_rows: int = 0
    skipped_rows: list[SkippedRow] = []
    conflicting_texts: int = 0
    conflicts: list[LabelConflict] = []
    encoding: str | None = None
    truncated: int | None = None
    rows: int


class StoredRow(Reply):
    id: int
    state: str
    label: str


class StoredTestRow(StoredRow):
    stale: bool


class LoggedDecision(Reply):
    id: str
    state: str
    choice: str
    probability: float
    out_of_scope: float
    accepted: bool | None
    audit: bool
    task_version: int
    suggestion: str | None
    """System 2's answer: a model's label."""


class Feedback(Reply):
    id: str
    task: str
    label: str | None
    row_label: str | None = None
    agreed: bool | None
    repeated: bool

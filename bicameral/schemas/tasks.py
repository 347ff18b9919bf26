"""The replies of the task routes. The registry builds them, and the client reads them."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from bicameral.config.types import Kind
from bicameral.schemas.promise import Certificate
from bicameral.schemas.reply import Reply
from bicameral.schemas.stages import CostPoint, StageReport

Status = Literal["fitting", "ready", "failed"]
JobStatus = Literal["waiting", "running", "done", "failed", "cancelled"]
JobKind = Literal["fit", "certify"]
ShownLabel = str | list[str]
"""A list under `multilabel`."""


class Job(Reply):
    id: int
    task: str
    kind: JobKind
    version: int
    status: JobStatus
    stage: str | None = None
    progress: float = 0
    """The share of this stage that is done."""
    error: str | None = None
    created: float
    ended: float | None = None


class JobList(Reply):
    jobs: list[Job]


class VersionSummary(Reply):
    version: int
    status: Status
    created: float | None = None
    method: str | None = None
    digest: str | None = None
    error: str | None = None
    was_live: bool = False
    accepts: bool = False
    certificate: Certificate | None = None
    """The one in force, or else the latest."""


class Promotion(Reply):
    promoted: bool
    reason: str
    rows: int | None = None
    """Those on which `if_better` compared the two versions."""
    new: dict[str, float] | None = None
    live: dict[str, float] | None = None


class PoolReport(Reply):
    texts: int
    """Those of the pool and the log that the fit could use."""
    used: bool
    reason: str


class TeacherReport(Reply):
    model: str
    texts: int
    """Those that it labelled."""
    confident: int
    """Those of them that the fit learnt from."""
    too_long: int


class FitReport(Reply):
    """How a version was chosen, and how good it is on held-out rows."""

    rows: int | None = None
    unused_rows: int | None = None
    unreadable_rows: int | None = None
    out_of_scope_rows: int | None = None
    model_labelled_rows: int | None = None
    held_out_by_model: bool | None = None
    """Whether `held_out` is only the agreement with a model's labels."""
    certifying_rows: int | None = None
    erased_rows: int | None = None
    ngrams: bool | None = None
    pool: PoolReport | None = None
    teacher: TeacherReport | None = None
    seconds: float | None = None
    reason: str | None = None
    trial: dict[str, Any] | None = None
    compared: dict[str, Any] | None = None
    skipped: dict[str, str] | None = None
    constant_answer: ShownLabel | None = None
    constant_accuracy: float | None = None
    never_given: list[str] | None = None
    held_out: dict[str, Any] | None = None
    stages: list[StageReport] | None = None
    error_by_cost: list[CostPoint] | None = None


class Version(FitReport, VersionSummary):
    task: str
    job: int | None = None
    """The id of its fit, while that runs."""
    progress: float
    stage: str | None = None
    live: bool = False
    promotion: Promotion | None = None
    certificates: list[Certificate] = Field(default=[])
    features: Literal["encoder", "model"] | None = None
    model: str | None = None
    revision: str | None = None
    precision: str | None = None
    kind: Kind | None = None
    question: str | None = None
    options: list[str] | None = None
    calibrated: bool | None = None
    warning: str | None = None


class Task(Reply):
    name: str
    source: Literal["registry", "folder"]
    kind: Kind | None = None
    question: str | None = None
    options: list[str] = Field(default=[])
    options_fixed: bool = True
    """False if the rows' labels give the options."""
    descriptions: dict[str, str] = Field(default={})
    none_label: str | None = None
    model: str | None = None
    encoder: str | None = None
    max_error: float | dict[str, float] | None = None
    min_recall: dict[str, float] | None = None
    abstain_label: str | None = None
    log: dict[str, float | int] | None = None
    audit_rate: float | None = None
    keep_versions: int | str | None = None
    columns: dict[str, Any] | None = None
    live: int | None = None
    previous: int | None = None
    """The version that a rollback goes to."""
    accepts: bool = False
    versions: list[VersionSummary] = Field(default=[])
    rows: int = 0
    rows_by_label: dict[str, int] = Field(default={})
    test_rows: int = 0
    texts: int = 0
    logged: int = 0
    log_dropped: int = 0
    drift: bool | None = None
    drift_reason: str | None = None
    error: str | None = None
    """Why its folder cannot be read."""


class TaskList(Reply):
    tasks: list[Task]


class Deleted(Reply):
    deleted: bool = True
    name: str | None = None
    id: int | None = None


class DeletedRows(Reply):
    deleted: int


class VersionFiles(Reply):
    task: dict[str, Any]
    """task.json."""
    weights: str
    """head.safetensors, in Base64."""


class SkippedRow(Reply):
    row: str
    reason: str


class Reading(Reply):
    """How an upload's rows were read."""

    encoding: str | None = None
    truncated: int | None = None
    merged: int | None = None
    """Under `multilabel`: rows that added their label to an earlier row of the same text."""
    bad_rows: int = 0
    skipped_rows: list[SkippedRow] = Field(default=[])


class Uploaded(Reading):
    model_config = ConfigDict(serialize_by_alias=True)

    import_id: int | None = Field(default=None, alias="import")
    """By which it can be undone."""


class LabelConflict(Reply):
    state: str
    label: str
    """The commonest, which was stored."""
    rows: dict[str, list[str]]
    """By label."""


class RowsAdded(Uploaded):
    """The first five counts, `merged` and `bad_rows` add up to the rows that were sent."""

    added: int
    relabelled: int
    unchanged: int
    edited: int = 0
    repeated: int = 0
    conflicting_texts: int = 0
    conflicts: list[LabelConflict] = Field(default=[])
    new_labels: list[str] = Field(default=[])
    rows: int


class TextsAdded(Uploaded):
    added: int
    repeated: int
    """Those that the pool had, or that came earlier in the upload."""
    audits: int
    """Those that were drawn from a sample."""
    texts: int


class Certification(Reading, Certificate):
    """An attempt's certificate, and how its upload was read."""


class StoredRow(Reply):
    id: int
    state: str
    label: ShownLabel
    predicted: ShownLabel | None = None
    """By the latest fit, which had held the row out."""
    subject: str | list[str] | None = None
    """A list if the text came with several."""


class StoredText(Reply):
    id: int
    state: str
    subject: str | list[str] | None = None
    suggestion: ShownLabel | None
    """A teacher's answer: a model's label."""
    suggestion_probability: float | None


class StoredTestRow(StoredRow):
    stale: bool


Row = TypeVar("Row", bound=StoredRow | StoredText)


class Page(Reply, Generic[Row]):
    rows: list[Row]
    next: int | None = None
    """The `after` of the next page."""
    task_id: int | None = None


class LoggedDecision(Reply):
    """Or a text of the pool, with the live version's answer if its encoder can give one."""

    id: str
    created: float
    state: str
    source: Literal["log", "pool"] = "log"
    choice: ShownLabel | None
    probability: float | None
    out_of_scope: float | None
    accepted: bool | None
    audit: bool
    task_version: int | None
    suggestion: ShownLabel | None
    """System 2's or a teacher's answer: a model's label."""
    suggestion_probability: float | None


class ReviewQueue(Reply):
    decisions: list[LoggedDecision]
    waiting: int = 0
    """All that wait, of which `decisions` are the first."""


class Feedback(Reply):
    id: str
    task: str
    task_version: int | None
    """None for a text of the pool."""
    label: ShownLabel | None
    previous_label: ShownLabel | None
    row_label: ShownLabel | None
    """The label that the task's row of this text now has."""
    agreed: bool | None
    repeated: bool

"""What a task is asked to promise, and the certificate of one attempt to promise it."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter

from bicameral.config.types import MAX_OPTIONS
from bicameral.schemas.label_sets import set_probability, split_labels
from bicameral.schemas.reply import Reply
from bicameral.schemas.stages import StageFigures, StageName

OTHER_LABELS = "*"
"""In `max_error`, the key for all the labels that it does not name, taken together. Under
`multilabel`, it is for the whole set."""

NotAccepted = Literal[
    "uncertified",
    "withdrawn",
    "model_changed",
    "out_of_scope",
    "not_covered",
    "unsure",
    "thinking",
    "overridden",
    "stage_unavailable",
    "too_long",
]

_Error = Annotated[float, Field(ge=1e-4, lt=1, strict=True)]
_Recall = Annotated[float, Field(gt=0, le=1 - 1e-4, strict=True)]
_ErrorByLabel = Annotated[dict[str, _Error], Field(min_length=1, max_length=MAX_OPTIONS)]
_ONE_ERROR, _ERROR_BY_LABEL = TypeAdapter[float](_Error), TypeAdapter[Any](_ErrorByLabel)


def _number_or_by_label(value: object) -> Any:
    """A plain union would put the names of its members in an error's field."""
    return (_ERROR_BY_LABEL if isinstance(value, dict) else _ONE_ERROR).validate_python(value)


MaxError = Annotated[
    float | dict[str, float], PlainValidator(_number_or_by_label, _Error | _ErrorByLabel)
]
MinRecall = Annotated[dict[str, _Recall], Field(min_length=1, max_length=MAX_OPTIONS)]


class Budget(BaseModel):
    model_config = ConfigDict(frozen=True)

    max_error: MaxError | None = None
    min_recall: MinRecall | None = None

    @property
    def error_limits(self) -> dict[str, float]:
        """By label. A single number is the limit of `OTHER_LABELS`."""
        if isinstance(self.max_error, float):
            return {OTHER_LABELS: self.max_error}
        return self.max_error or {}

    @property
    def recall_limits(self) -> dict[str, float]:
        return self.min_recall or {}

    @property
    def is_set(self) -> bool:
        return bool(self.max_error or self.min_recall)

    @property
    def named_labels(self) -> list[str]:
        """Those that have a promise of their own."""
        named = dict.fromkeys([*self.error_limits, *self.recall_limits])
        return [label for label in named if label != OTHER_LABELS]

    def score(self, probability: float, out_of_scope: float) -> float:
        """What a certificate's thresholds apply to. A change here voids stored certificates.

        A promise for a label ranks by probability alone, since `out_of_scope` would drown the
        small differences that set a rare label apart.
        """
        if out_of_scope >= 1:
            return -math.inf
        return probability if self.named_labels else probability * (1 - out_of_scope)

    def set_sureness(self, options: Sequence[str], probabilities: Sequence[float]) -> float:
        """Under `multilabel`: that the answer is right about the labels that have a promise."""
        if OTHER_LABELS in self.error_limits:
            return set_probability(probabilities)
        named, pairs = self.named_labels, zip(options, probabilities, strict=True)
        return set_probability(p for option, p in pairs if option in named)

    def covers(self, labels: Sequence[str]) -> bool:
        """Under `multilabel`: whether any promise is about an answer with these labels."""
        has_limit = self.error_limits.keys() & {OTHER_LABELS, *labels}
        return bool(has_limit or self.recall_limits.keys() - set(labels))

    def implies(self, other: "Budget") -> bool:
        """Whether this makes the same promises as `other`, each at least as strictly."""
        errors, recalls = other.error_limits, other.recall_limits
        return (
            self.error_limits.keys() == errors.keys()
            and self.recall_limits.keys() == recalls.keys()
            and all(limit <= errors[label] for label, limit in self.error_limits.items())
            and all(limit >= recalls[label] for label, limit in self.recall_limits.items())
        )


class LabelFigures(Reply):
    """One label's rows, among those that a certificate counted."""

    label: str
    rows: int
    """Those that truly have the label."""
    missed: int
    """Those of `rows` that were accepted with another answer."""
    given: int
    """Those that were given the label as their answer."""
    accepted: int
    """Those of `given` that were accepted."""
    coverage: float | None
    """`accepted` as a share of `given`."""
    errors: int
    """Those of `accepted` that were wrong."""


class Certificate(Reply, Budget):
    status: Literal["passed", "failed", "redundant", "withdrawn"]
    """Only `passed` accepts. `redundant` passed, and an earlier one that accepts more stays."""
    message: str
    withdrawn_because: str | None = None
    refuted_by: tuple[float, float] | None = None
    """The times of the first and last row, if they show that traffic has changed. Test rows and
    audits from before them are stale."""
    confidence: float
    risk: float
    """The part of 1 - `confidence` that this attempt spent."""
    rows: int
    left_out: int = 0
    skipped: int = 0
    threshold: float | None
    """The lowest of `thresholds`."""
    thresholds: dict[str, float]
    """The lowest score that is accepted, for each answer that can be accepted. Under `multilabel`,
    for the set that is `apart`, and under `OTHER_LABELS` for all other sets."""
    multilabel: bool = False
    excluded: list[str] = Field(default=[])
    """Under `multilabel`: none of those other sets is accepted if it has one of these labels."""
    thresholds_without: dict[StageName, dict[str, float]] = Field(default={})
    """For each later stage, what the earlier ones may accept while it is failing."""
    apart: str | None = None
    """The answer that is so common that it was certified apart from the others."""
    coverage: float
    errors: int
    labels: list[LabelFigures] = Field(default=[])
    stages: list[StageFigures] = Field(default=[])
    unknown_labels: dict[str, int] = Field(default={})
    source: Literal["rows", "audits"] = "rows"
    created: float = 0
    oldest_row: float = 0
    """When the oldest of its rows was uploaded or decided."""
    evidence: str = ""
    """A digest of the rows, by which a repeated attempt is recognised."""

    def accepts(
        self, answer: str, probability: float, out_of_scope: float, without: StageName | None = None
    ) -> bool:
        return self.score(probability, out_of_scope) >= self.threshold_of(answer, without)

    def threshold_of(self, answer: str, without: StageName | None = None) -> float:
        """Infinite for an answer that is never accepted."""
        thresholds = (
            self.thresholds_without.get(without, self.thresholds) if without else self.thresholds
        )
        if self.multilabel and answer != self.apart:
            labels = split_labels(answer)
            if not self.covers(labels) or any(label in self.excluded for label in labels):
                return math.inf
            answer = OTHER_LABELS
        return thresholds.get(answer, math.inf)

    def withdrawn(self, reason: str, refuted_by: tuple[float, float] | None = None) -> Self:
        """Only a certificate that passed has anything to withdraw."""
        if self.status != "passed":
            return self
        message = f"This certificate is withdrawn, because {reason}. Certify again."
        changes = {"status": "withdrawn", "withdrawn_because": reason, "message": message}
        return self.model_copy(update={**changes, "refuted_by": refuted_by})


def in_force(certificates: Sequence[Certificate], budget: Budget) -> Certificate | None:
    """The newest of a version's certificates that passed at `budget`, or else at a stricter one."""
    able = [one for one in certificates if one.status == "passed" and one.implies(budget)]
    able = [one for one in able if budget.implies(one)] or able
    return able[-1] if able else None

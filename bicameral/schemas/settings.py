"""What a user says about a task and its fits."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from bicameral.config.types import (
    FIXED_OPTIONS,
    MAX_OPTIONS,
    Kind,
    Name,
    Probability,
    Section,
    ThinkingMode,
)
from bicameral.config.validation import FileSchema
from bicameral.errors import BadRequest, listed
from bicameral.schemas.labels import fold_label
from bicameral.schemas.promise import Budget, MaxError, MinRecall
from bicameral.schemas.stages import Stages

NAME_PATTERN = r"[^\W_][\w.-]{0,99}"
MAX_ROWS = 100_000
MAX_TEXTS = 200_000
MAX_SUBJECT_LENGTH = 320
MAX_LABEL_LENGTH = 500
MAX_SET_BYTES = 2000
"""A label in any script, and a row's set of labels, must fit in an entry of a PostgreSQL index."""

Features = Literal["auto", "encoder", "model"]


def _check_label(label: str) -> str:
    if not label.strip() or "\0" in label:
        raise ValueError("must not be blank, or hold a null character")
    return label


def _id_as_text(value: object) -> object:
    """A spreadsheet makes 42.0 of an id."""
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return str(int(value)) if is_whole and isinstance(value, int | float) else value


Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH), AfterValidator(_check_label)]
Subject = Annotated[
    str,
    Field(max_length=MAX_SUBJECT_LENGTH),
    AfterValidator(_check_label),
    AfterValidator(str.strip),
    BeforeValidator(_id_as_text),
]
Sentence = Annotated[str, Field(max_length=10_000, pattern=r"\S")]


def _as_mode(value: object) -> object:
    return ("on" if value else "off") if isinstance(value, bool) else value


def _count_or_all(value: object) -> object:
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError('must be a whole number from 1, or "all"')
    return value


class LogSettings(Section):
    model_config = ConfigDict(strict=True)

    days: Annotated[float, Field(gt=0, le=3650)]
    max_decisions: Annotated[int, Field(ge=1, le=1_000_000)] = 100_000


class FileColumns(Section):
    """The columns that a task's files use, by the names of an upload's query."""

    model_config = ConfigDict(strict=True)

    state_column: Annotated[list[Sentence], Field(min_length=1, max_length=100)]
    label_column: Annotated[list[Sentence], Field(min_length=1, max_length=MAX_OPTIONS)]
    label_separator: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    subject_column: Sentence | None = None


class TaskSettings(Section):
    model_config = ConfigDict(strict=True)

    kind: Kind = "choice"
    question: Sentence
    options: Annotated[list[Label], Field(min_length=2, max_length=MAX_OPTIONS)] | None = None
    descriptions: Annotated[dict[Label, Sentence], Field(max_length=MAX_OPTIONS)] = Field(
        default={}
    )
    none_label: Label | None = None
    model: str | None = None
    encoder: str | None = None
    max_error: MaxError | None = None
    min_recall: MinRecall | None = None
    abstain_label: Label | None = None
    log: LogSettings | None = None
    audit_rate: Probability = 0.05
    keep_versions: Annotated[
        Literal["all"] | int, PlainValidator(_count_or_all, Literal["all"] | int)
    ] = 20
    columns: FileColumns | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        own = self.stated_options
        if self.options and tuple(self.options) != own:
            raise BadRequest(f"a {self.kind} has options of its own", "options")
        if own and len(set(own)) < len(own):
            raise BadRequest("must all be different", "options")
        if own and (unknown := [name for name in self.descriptions if name not in own]):
            raise BadRequest(f"{listed(unknown)} is not one of the options", "descriptions")
        taken = map(fold_label, own or self.descriptions)
        if self.none_label and fold_label(self.none_label) in taken:
            raise BadRequest("cannot be an option too", "none_label")
        if self.none_label and self.is_multilabel:
            raise BadRequest("under multilabel, such a row has an empty list", "none_label")
        return self

    @property
    def is_multilabel(self) -> bool:
        return self.kind == "multilabel"

    @property
    def budget(self) -> Budget:
        return Budget(max_error=self.max_error, min_recall=self.min_recall)

    @property
    def stated_options(self) -> tuple[str, ...] | None:
        """None if they are left to the rows' labels."""
        return FIXED_OPTIONS.get(self.kind) or (tuple(self.options) if self.options else None)


class SavedSettings(FileSchema):
    """settings.json, in a folder that `bicameral tasks pull` wrote."""

    version: Literal[1, 2] = 2
    """2 adds promises by label, `abstain_label`, `encoder`, `keep_versions`, `columns` and the kind
    `multilabel`."""
    settings: TaskSettings


class Teacher(Section):
    model_config = ConfigDict(strict=True)

    model: Name | None = None
    thinking: Annotated[ThinkingMode, BeforeValidator(_as_mode)] = "off"
    think_budget: Annotated[int, Field(ge=0)] | None = None
    max_texts: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 1000

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if self.think_budget is not None and self.thinking == "off":
            raise BadRequest("needs thinking", "teacher.think_budget")
        return self


class FitRequest(Section):
    model_config = ConfigDict(strict=True)

    features: Features = "auto"
    stages: Stages | None = None
    promote: bool | Literal["if_better"] = False
    force: bool = False
    use_pool: bool = True
    teacher: Teacher | None = None
    use_model_labels: bool = False
    min_model_confidence: Probability = 0.9

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if "min_model_confidence" in self.model_fields_set and not (
            self.use_model_labels or self.teacher
        ):
            raise BadRequest("needs use_model_labels, or a teacher", "min_model_confidence")
        if self.teacher and not self.use_pool:
            raise BadRequest("cannot be false with a teacher, which labels the pool", "use_pool")
        if self.stages and self.features != "auto":
            raise BadRequest("cannot be given with stages, which say what is used", "features")
        if self.force and self.promote is not True:
            raise BadRequest("needs promote: true", "force")
        return self

    @property
    def is_slow(self) -> bool:
        """Whether it may wait hours for a model, and so must go on after a restart."""
        return bool(self.stages or self.teacher)

    def check_for(self, settings: TaskSettings) -> None:
        if settings.is_multilabel and (self.stages or self.features == "model"):
            field = "stages" if self.stages else "features"
            raise BadRequest("only the encoder can be fitted to a multilabel", field)

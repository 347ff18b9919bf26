"""What a user says about a task and its fits, and the labels that follow from it."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from bicameral.config.types import FIXED_OPTIONS, MAX_OPTIONS, Kind, Probability, Section
from bicameral.config.validation import FileSchema
from bicameral.data.questions import BOOLEAN_LABELS, fold_label
from bicameral.errors import BadRequest
from bicameral.tasks.catalog import listed

NAME_PATTERN = r"[^\W_][\w.-]{0,99}"
MAX_ROWS = 100_000
MAX_LABEL_LENGTH = 500
"""In any script, that fits in an entry of a PostgreSQL index."""

Features = Literal["auto", "encoder", "model"]


def _check_label(label: str) -> str:
    if not label.strip() or "\0" in label:
        raise ValueError("must not be blank, or hold a null character")
    return label


Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH), AfterValidator(_check_label)]
Sentence = Annotated[str, Field(max_length=10_000, pattern=r"\S")]


class LogSettings(Section):
    model_config = ConfigDict(strict=True)

    days: Annotated[float, Field(gt=0, le=3650)]
    max_decisions: Annotated[int, Field(ge=1, le=1_000_000)] = 100_000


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
    max_error: Annotated[float, Field(ge=1e-4, lt=1)] | None = None
    log: LogSettings | None = None
    audit_rate: Probability = 0.05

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
        return self

    @property
    def stated_options(self) -> tuple[str, ...] | None:
        """None if they are left to the rows' labels."""
        return FIXED_OPTIONS.get(self.kind) or (tuple(self.options) if self.options else None)


class SavedSettings(FileSchema):
    """settings.json, in a folder that `bicameral tasks pull` wrote."""

    version: Literal[1] = 1
    settings: TaskSettings


class FitRequest(Section):
    model_config = ConfigDict(strict=True)

    features: Features = "auto"
    promote: bool | Literal["if_better"] = False
    use_model_labels: bool = False
    min_model_confidence: Probability = 0.9

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if "min_model_confidence" in self.model_fields_set and not self.use_model_labels:
            raise BadRequest("needs use_model_labels", "min_model_confidence")
        return self


class NewRow(NamedTuple):
    state: str
    label: str
    origin: str
    """Names it in an error."""
    truncated: bool = False


class Labels:
    """Spells labels as a task does. Without stated options, a new label becomes an option."""

    def __init__(self, settings: TaskSettings, stored: Iterable[str] = ()) -> None:
        self._stated, self._none = settings.stated_options, settings.none_label
        self._exact: set[str] = set()
        self._folded: dict[str, list[str]] = {}
        for label in (*filter(None, [self._none]), *(self._stated or settings.descriptions)):
            self._add(label)
        if settings.kind == "noul":
            options = FIXED_OPTIONS["noul"]
            self._folded = {key: [options[i]] for key, i in BOOLEAN_LABELS.items()} | self._folded
        for label in () if self._stated else stored:
            if self.find(label) is None:
                self._add(label)

    @property
    def options(self) -> Sequence[str]:
        return self._stated or sorted(self._exact - {self._none}, key=lambda x: (fold_label(x), x))

    def find(self, label: str) -> str | None:
        matches = [label] if label in self._exact else self._folded.get(fold_label(label), [])
        return matches[0] if len(matches) == 1 else None

    def by_text(self, rows: Iterable[NewRow]) -> dict[str, str]:
        spelled = {}
        for row in rows:
            try:
                spelled[row.state] = self._spell(row.label)
            except ValueError as error:
                raise BadRequest(f"{row.origin}: {error}", "rows") from None
        return spelled

    def _spell(self, label: str) -> str:
        if found := self.find(label):
            return found
        if self._stated:
            problem = f"the label {label[:100]!r} is not exactly one of the options"
            raise ValueError(f"{problem}: {listed(self._stated)}")
        if not label.strip() or "\0" in label or len(label) > MAX_LABEL_LENGTH:
            raise ValueError(f"a label must be text of 1 to {MAX_LABEL_LENGTH} characters")
        if len(self._exact - {self._none}) >= MAX_OPTIONS:
            raise ValueError(
                f"the label {label[:100]!r} is over the limit of {MAX_OPTIONS} options"
            )
        self._add(label := " ".join(label.split()))
        return label

    def _add(self, label: str) -> None:
        self._exact.add(label)
        self._folded.setdefault(fold_label(label), []).append(label)

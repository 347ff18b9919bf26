"""The requests and replies of the routes that look after a task's data."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from bicameral.config.types import Section
from bicameral.errors import BadRequest
from bicameral.schemas.reply import Reply
from bicameral.schemas.settings import Label, Subject
from bicameral.schemas.tasks import ShownLabel, StoredRow

MAX_PAGE = 1000
MAX_ID = (1 << 63) - 1
MIN_CONTAINS = 3
"""Fewer characters would be in nearly every text."""


class PageQuery(Section):
    after: Annotated[int, Field(ge=0, le=MAX_ID)] = 0
    limit: Annotated[int | None, Field(ge=1, le=MAX_PAGE)] = None
    format: Literal["csv", "jsonl"] | None = None
    task_id: Annotated[int | None, Field(ge=1, le=MAX_ID)] = None
    q: Annotated[str | None, Field(max_length=1000)] = None
    label: str | None = None
    predicted: str | None = None


class RenameRequest(Section):
    model_config = ConfigDict(strict=True)

    old: Annotated[Label, Field(alias="from")]
    new: Annotated[Label, Field(alias="to")]


class Renamed(Reply):
    label: str
    merged: bool
    rows: int
    test_rows: int
    decisions: int


class EraseRequest(Section):
    model_config = ConfigDict(strict=True)

    subject: Subject | None = None
    contains: Annotated[str | None, Field(max_length=100_000)] = None
    dry_run: bool = False

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.subject is None) == (self.contains is None):
            raise BadRequest("give either subject or contains", "subject")
        if self.contains is not None and len("".join(self.contains.split())) < MIN_CONTAINS:
            raise BadRequest(f"needs at least {MIN_CONTAINS} characters", "contains")
        return self


class ChangedVersion(Reply):
    task: str
    version: int
    live: bool


class Erased(Reply):
    dry_run: bool
    distinct_texts: int = 0
    rows: int = 0
    test_rows: int = 0
    texts: int = 0
    decisions: int = 0
    versions: list[ChangedVersion] = Field(default=[])
    """Those that were fitted to any of the texts."""


class Import(Reply):
    id: int
    created: float
    target: Literal["rows", "test_rows", "texts"]
    file: str | None
    added: int
    relabelled: int


class ImportList(Reply):
    imports: list[Import]


class Undone(Reply):
    target: Literal["rows", "test_rows", "texts"]
    deleted: int
    restored: int
    kept: int
    """Those that a person, or a later upload, has set since."""


class Suspect(StoredRow):
    label_probability: float
    """That of its own label, by a fit that had not seen it."""


class Suspects(Reply):
    rows: list[Suspect]
    suspects: int
    unjudged: int
    """The rows that no fit has predicted yet."""


class Cluster(Reply):
    size: int
    examples: list[str]
    """The most typical first."""
    nearest_label: str | None


class Clusters(Reply):
    texts: int
    """Those that were looked at."""
    clusters: list[Cluster]


class Neighbour(Reply):
    id: int
    state: str
    label: ShownLabel
    similarity: float

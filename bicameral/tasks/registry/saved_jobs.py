"""What is stored of a job, so that it goes on after a restart."""

from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter

from bicameral.schemas.promise import Budget
from bicameral.schemas.settings import FitRequest, TaskSettings
from bicameral.schemas.tasks import Promotion
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.store.queries import Json


class _Saved(BaseModel):
    format_version: Literal[1] = 1

    def as_json(self) -> Json:
        # A setting that was left out must stay so, since some are refused if they are given.
        return self.model_dump(mode="json", exclude_unset=True) | {"format_version": 1}


class Fitted(BaseModel):
    """What a fit still needs once its version is stored."""

    live: int | None
    """The version that was live, and that `comparison` is with."""
    comparison: Promotion | None


class SavedFit(_Saved):
    request: FitRequest
    settings: TaskSettings
    """The task's, when the fit was asked for."""
    rows: int
    """With the pool's texts."""
    fitted: Fitted | None = None


class SavedCertification(_Saved):
    rows: list[tuple[str, str]] | None
    budget: Budget
    changes_budget: bool
    subjects: list[tuple[str, str]] = Field(default=[])
    file_name: str | None = None

    @property
    def upload(self) -> Upload | None:
        if self.rows is None:
            return None
        rows = [NewRow(text, label, "a row") for text, label in self.rows]
        return Upload(rows, file_name=self.file_name, subjects=self.subjects)


class SavedPush(_Saved):
    promote: bool
    force: bool


SavedJob = SavedFit | SavedCertification | SavedPush
SAVED_JOB = TypeAdapter[SavedJob](SavedJob)

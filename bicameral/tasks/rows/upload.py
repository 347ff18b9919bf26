"""Labelled rows as a request brought them, before a task has spelled their labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from bicameral.data.bad_rows import Fault, refusal, skipped_report
from bicameral.data.several_labels import gathered
from bicameral.errors import BadRequest, Conflict
from bicameral.schemas.settings import FileColumns, TaskSettings


class NewRow(NamedTuple):
    state: str
    label: str
    origin: str
    """Names it in an error."""
    truncated: bool = False
    number: int = 0
    """Its place among the rows that were sent."""
    exported_key: bytes | None = None
    """For a row of a CSV export, the key of the text that it had then."""
    has_list: bool = False


@dataclass(frozen=True)
class Upload:
    rows: list[NewRow]
    report: dict[str, Any] = field(default_factory=dict)
    """What the reply says about how the rows were read."""
    faults: list[Fault] = field(default_factory=list)
    """The rows that could not be read, and are not in `rows`."""
    skip_bad_rows: bool = False
    file_name: str | None = None
    is_multilabel: bool = False
    json_field: str = "rows"
    columns: FileColumns | None = None
    """Those of its file, if a task can remember them."""
    subjects: list[tuple[str, str]] = field(default_factory=list)
    """Each text that came with a subject, and that subject."""

    def as_label_sets(self) -> Self:
        """For rows whose labels were read as sets. A text's rows of one label each become one."""
        kept = gathered([(row.state, row.label, row.has_list) for row in self.rows])
        rows = [self.rows[index]._replace(label=label) for index, label in kept.items()]
        report = self.report | {"merged": len(self.rows) - len(rows)}
        return replace(self, rows=rows, report=report, is_multilabel=True)

    def check_kind(self, settings: TaskSettings) -> None:
        if self.rows and self.is_multilabel != settings.is_multilabel:
            raise Conflict("the task's kind changed while the rows were read; send them again")

    def checked(self, more: Iterable[Fault] = ()) -> Self:
        """Refuses its bad rows and these others, or if it may skip them, lists them in `report`."""
        faults = [*self.faults, *more]
        none_left = len(faults) == len(self.rows) + len(self.faults)
        if faults and (none_left or not self.skip_bad_rows):
            message = refusal(faults, None if none_left else "?skip_bad_rows=true")
            if self.file_name:
                raise BadRequest(f"{self.file_name}, {message}", "body")
            raise BadRequest(message, self.json_field)
        if not self.skip_bad_rows:
            return self
        return replace(self, report=self.report | skipped_report(faults))

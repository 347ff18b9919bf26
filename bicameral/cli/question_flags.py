"""Checks the flags that say what to ask about a file's rows, and makes a query of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bicameral.config.types import FIXED_OPTIONS, Kind
from bicameral.data.columns import Columns
from bicameral.data.questions import RowQuery, options_for
from bicameral.errors import BadRequest, BicameralError, NotFound
from bicameral.schemas.labels import is_none
from bicameral.schemas.settings import FileColumns

if TYPE_CHECKING:
    from bicameral.client import AsyncClient


@dataclass(frozen=True)
class QuestionFlags:
    question: str | None
    kind: Kind | None
    options: list[str] | None
    columns: Columns
    task: str | None = None
    none_label: str | None = None

    def check(self, *, labelled: bool) -> None:
        """Needs no server, so that a mistake in the flags shows at once."""
        sources = [self.question, self.columns.question, self.task]
        if sum(source is not None for source in sources) != 1:
            raise BadRequest("give exactly one of --question, --question-column and --task")
        if self.task and (self.kind or self.options):
            raise BadRequest("a task has its own kind and options", "--task")
        if self.options and self.kind in FIXED_OPTIONS:
            raise BadRequest("only a choice or a multilabel has options of its own", "--option")
        if self.options and len(set(self.options)) < max(2, len(self.options)):
            raise BadRequest("give at least two, all different", "--option")
        if not (labelled or self.task or self.options) and self.kind not in FIXED_OPTIONS:
            raise BadRequest(f"a {self.kind or 'choice'} needs at least two", "--option")

    def query(self, file: Path, tasks: dict[str, Any], *, labelled: bool) -> RowQuery:
        columns = self.columns.found_in(file, labelled=labelled)
        if self.task is None:
            kind = self.kind or "choice"
            columns = columns.for_kind(kind == "multilabel")
            options = options_for(kind, self.options or (), columns, file, self.none_label)
            if any(is_none(option, self.none_label) for option in options):
                raise BadRequest("cannot be an option too", "--none-label")
            return RowQuery(kind, self.question, options, columns)
        if self.task not in tasks:
            raise NotFound(f"the server's tasks are: {', '.join(tasks) or 'none'}", "--task")
        task = tasks[self.task]
        columns = columns.for_kind(task["kind"] == "multilabel")
        return RowQuery(task["kind"], task["question"], tuple(task["options"]), columns, self.task)

    async def on_server(
        self, client: "AsyncClient", file: Path, model: str | None, *, labelled: bool
    ) -> tuple[RowQuery, dict[str, Any]]:
        """What to ask, and the model's `/v1/decide/info`."""
        self.check(labelled=labelled)
        flags = self
        if self.task:
            with suppress(BicameralError):  # A file's own faults show first.
                if known := (await client.task(self.task)).columns:
                    own = replace(self.columns, remembered=FileColumns(**known))
                    flags = replace(
                        self,
                        columns=replace(own.found_in(file, labelled=labelled), remembered=None),
                    )
        flags.columns.found_in(file, labelled=labelled)
        asked = {"model": model, "task": self.task, "brief": self.task is not None}
        info = await client.get("/v1/decide/info", asked)
        return flags.query(file, info["tasks"], labelled=labelled), info

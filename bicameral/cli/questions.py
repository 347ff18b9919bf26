"""The options that say what to ask about a file's rows, and whom to ask."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.decision.types import Kind
from bicameral.errors import BadRequest, NotFound
from bicameral.offline.cases import Asking, Columns, options_for

if TYPE_CHECKING:
    from bicameral.offline.client import Client

USUAL_URL = "http://127.0.0.1:8000"

File = Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines or xlsx.")]
QuestionText = Annotated[str | None, typer.Option(help="What to ask about each row.")]
KindName = Annotated[Kind | None, typer.Option(help="Default: choice.")]
Options = Annotated[
    list[str] | None, typer.Option("--option", help="Once for each. Default: the file's labels.")
]
TaskName = Annotated[
    str | None, typer.Option(help="A task of the server's, in place of the question.")
]
StateColumn = Annotated[str | None, typer.Option(help="Default: text or state.")]
LabelColumn = Annotated[str | None, typer.Option(help="Default: label, answer or category.")]
QuestionColumn = Annotated[str | None, typer.Option(help="A column with each row's own question.")]
ModelName = Annotated[str | None, typer.Option(help="A configured model. Default: the first.")]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, help="Requests in flight.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only the first rows.")]
ThinkBudget = Annotated[int | None, typer.Option(min=0, help="The most tokens to think for.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@dataclass(frozen=True)
class Wish:
    question: str | None
    kind: Kind | None
    options: list[str] | None
    columns: Columns
    task: str | None = None

    def check(self, *, labelled: bool) -> None:
        """Needs no server, so that a slip shows at once."""
        sources = [self.question, self.columns.question, self.task]
        if sum(source is not None for source in sources) != 1:
            raise BadRequest("give exactly one of --question, --question-column and --task")
        if self.task and (self.kind or self.options):
            raise BadRequest("a task has its own kind and options", "--task")
        if self.options and self.kind not in (None, "choice"):
            raise BadRequest("only a choice has options of its own", "--option")
        if self.options and len(set(self.options)) < max(2, len(self.options)):
            raise BadRequest("give at least two, all different", "--option")
        if not (labelled or self.task or self.options) and self.kind in (None, "choice"):
            raise BadRequest("a choice needs at least two", "--option")

    def asking(self, file: Path, tasks: dict[str, Any], *, labelled: bool) -> Asking:
        columns = self.columns.found_in(file, labelled=labelled)
        if self.task is None:
            kind = self.kind or "choice"
            return Asking(
                kind, self.question, options_for(kind, self.options or (), columns, file), columns
            )
        if self.task not in tasks:
            raise NotFound(f"the server's tasks are: {', '.join(tasks) or 'none'}", "--task")
        task = tasks[self.task]
        return Asking(task["kind"], task["question"], tuple(task["options"]), columns, self.task)

    async def on_server(
        self, client: "Client", file: Path, model: str | None, *, labelled: bool
    ) -> tuple[Asking, dict[str, Any]]:
        """What to ask, and the model's `/v1/decide/info`."""
        self.check(labelled=labelled)
        self.columns.found_in(file, labelled=labelled)
        info = await client.get("/v1/decide/info", {"model": model, "task": self.task})
        return self.asking(file, info["tasks"], labelled=labelled), info

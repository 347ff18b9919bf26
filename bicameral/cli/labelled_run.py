"""What `eval` and `calibrate` share: asking a running server about labelled rows."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.cli.output import progress_bar
from bicameral.cli.question_flags import QuestionFlags
from bicameral.data.questions import RowQuery
from bicameral.errors import BadFile, BadRequest
from bicameral.jobs.client import Client

if TYPE_CHECKING:
    from bicameral.jobs.evaluate import Run
    from bicameral.training.metrics import Ints

_MIN_CALIBRATION_ROWS = 20

Thinks = Annotated[bool, typer.Option("--thinking", help="Let every row think too.")]


@dataclass(frozen=True)
class LabelledRun:
    file: Path
    flags: QuestionFlags
    limit: int | None
    url: str
    model: str | None
    concurrency: int
    thinking: bool
    think_budget: int | None
    examples: Path | None = None

    async def ask(
        self, variants: list[dict[str, str]] | None
    ) -> tuple[RowQuery, dict[str, Any], "Ints", list["Run"]]:
        """With no variants, single passes without a task: those are what a temperature divides."""
        import numpy as np

        from bicameral.jobs.evaluate import run

        if self.think_budget is not None and not self.thinking:
            raise BadRequest("needs --thinking", "--think-budget")
        async with Client(self.url, self.concurrency) as client:
            query, info = await self.flags.on_server(client, self.file, self.model, labelled=True)
            rows = list(islice(query.columns.rows(self.file), self.limit))
            answers = np.array([query.answer(row) for row in rows])
            for row in rows:
                query.body(row)
            if variants is None:
                _check_enough(self.file, answers)
                variants = [{"strategy": "single"}]
            shown = [
                {
                    "state": query.columns.state_of(row),
                    "answer": query.options[query.answer(row)],
                }
                for row in (query.columns.rows(self.examples) if self.examples else ())
            ]
            mode = "on" if self.thinking else "off"
            fields = {
                "model": self.model,
                "thinking": mode,
                "think_budget": self.think_budget,
                "examples": shown,
            }
            with progress_bar() as bar:
                advance = partial(
                    bar.advance, bar.add_task("Asking", total=len(rows) * len(variants))
                )
                runs = [await run(client, query, rows, fields | one, advance) for one in variants]
        return query, info, answers, runs


def _check_enough(file: Path, answers: "Ints") -> None:
    if len(answers) < _MIN_CALIBRATION_ROWS or len(Counter(answers.tolist())) < 2:
        raise BadFile(
            f"{file} needs at least {_MIN_CALIBRATION_ROWS} rows, with more than one label"
        )

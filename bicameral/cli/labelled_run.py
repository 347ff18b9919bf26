"""What `eval` and `calibrate` share: asking a running server about labelled rows."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.cli import questions as q
from bicameral.cli.output import (
    progress_bar,
)
from bicameral.errors import BadFile, BadRequest
from bicameral.offline.cases import Asking
from bicameral.offline.client import Client

if TYPE_CHECKING:
    from bicameral.offline.evaluate import Run
    from bicameral.offline.metrics import Ints

_LEAST_TO_CALIBRATE = 20

Thinks = Annotated[bool, typer.Option("--thinking", help="Let every row think too.")]


@dataclass(frozen=True)
class LabelledRun:
    file: Path
    wish: q.Wish
    limit: int | None
    url: str
    model: str | None
    concurrency: int
    thinking: bool
    think_budget: int | None
    examples: Path | None = None

    async def ask(
        self, variants: list[dict[str, str]] | None
    ) -> tuple[Asking, dict[str, Any], "Ints", list["Run"]]:
        """With no variants, single passes without a task: those are what a temperature divides."""
        import numpy as np

        from bicameral.offline.evaluate import run

        if self.think_budget is not None and not self.thinking:
            raise BadRequest("needs --thinking", "--think-budget")
        async with Client(self.url, self.concurrency) as client:
            asking, info = await self.wish.on_server(client, self.file, self.model, labelled=True)
            rows = list(islice(asking.columns.rows(self.file), self.limit))
            answers = np.array([asking.answer(row) for row in rows])
            for row in rows:
                asking.body(row)
            if variants is None:
                _check_enough(self.file, answers)
                variants = [{"strategy": "single"}]
            shown = [
                {
                    "state": asking.columns.state_of(row),
                    "answer": asking.options[asking.answer(row)],
                }
                for row in (asking.columns.rows(self.examples) if self.examples else ())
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
                runs = [await run(client, asking, rows, fields | one, advance) for one in variants]
        return asking, info, answers, runs


def _check_enough(file: Path, answers: "Ints") -> None:
    if len(answers) < _LEAST_TO_CALIBRATE or len(Counter(answers.tolist())) < 2:
        raise BadFile(f"{file} needs at least {_LEAST_TO_CALIBRATE} rows, with more than one label")

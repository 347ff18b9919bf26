"""What `eval` and `calibrate` share: asking a running server about labelled rows."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.cli.batches import Batches
from bicameral.cli.evaluation.calibration_file import calibration_strategy
from bicameral.cli.output import one_line, progress_bar, report_reading, report_truncated
from bicameral.cli.question_flags import QuestionFlags
from bicameral.client import AsyncClient
from bicameral.config.types import Kind
from bicameral.data.bad_rows import skipped_report
from bicameral.data.questions import RowQuery
from bicameral.data.rows import Row
from bicameral.data.several_labels import gathered
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.label_sets import split_labels
from bicameral.schemas.labels import is_none

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from bicameral.cli.evaluation.run import Run
    from bicameral.tasks.fitting.metrics import Ints

_MIN_ROWS = 20
_LISTED_LABELS = 100
_NO_THOUGHT = {"thinking": "off", "think_budget": None}

Read = tuple[list[Row], "NDArray[Any]", dict[str, Any]]
"""A file's good rows, their answers, and how it was read."""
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
    reverse: bool = False
    """Whether a choice that no task answers is asked again, with its options reversed."""
    shortlist: int | None = None

    async def ask(
        self,
        variants: list[dict[str, str]] | None,
        check: Callable[[Kind, dict[str, Any]], None] | None = None,
    ) -> tuple[RowQuery, dict[str, Any], "Ints", list["Run"], dict[str, Any]]:
        """`variants` is None for calibration, which names a strategy and so uses no task.

        `check` gets the kind and the server's info before any row is asked.
        The answer of a row that is out of scope is the number of options.
        Under `multilabel`, an answer is a set as one label.
        The last result says how the file was read.
        """
        from bicameral.cli.evaluation.run import run

        if self.think_budget is not None and not self.thinking:
            raise BadRequest("needs --thinking", "--think-budget")
        async with AsyncClient(self.url, concurrency=self.concurrency) as client:
            query, info = await self.flags.on_server(client, self.file, self.model, labelled=True)
            if check:
                check(query.kind, info)
            mode = self._thinking_mode(query, info, variants)
            none_label = self.flags.none_label or info["tasks"].get(query.task, {}).get(
                "none_label"
            )

            if query.kind == "multilabel":
                rows, answers, reading = self._read_sets(query)
            else:
                rows, answers, reading = self._read(query, none_label)
            report_truncated(sum(map(query.columns.is_truncated, rows)), len(rows))
            if variants is None:
                _check_enough(self.file, answers)
                variants = [{"strategy": calibration_strategy(info, query.options)}]
            examples = [
                {"state": query.columns.state_of(row), "answer": query.options[query.answer(row)]}
                for row in (query.columns.rows(self.examples) if self.examples else ())
            ]
            fields: dict[str, Any] = {
                "model": self.model,
                "examples": examples,
                "shortlist": self.shortlist,
            }
            fields |= {"thinking": mode, "think_budget": self.think_budget}
            batches = Batches.plan(self.concurrency, info["tasks"].get(query.task), self.thinking)
            with progress_bar() as bar:

                async def ask_all(title: str, asked: RowQuery, own: dict[str, Any]) -> "Run":
                    advance = partial(bar.advance, bar.add_task(title, total=len(rows)))
                    return await run(client, asked, rows, fields | own, batches, advance)

                runs = []
                for one in variants:
                    found = await ask_all("Asking", query, one)
                    if self.reverse and query.kind == "choice" and not found.task:
                        turned = replace(query, options=query.options[::-1])
                        again = await ask_all("Reversed", turned, one | _NO_THOUGHT)
                        found = replace(found, when_reversed=again.system1[:, ::-1])
                    runs.append(found)
        return query, info, answers, runs, reading

    def _thinking_mode(
        self, query: RowQuery, info: dict[str, Any], variants: list[dict[str, str]] | None
    ) -> str:
        """A version's own thinking stage is measured as it serves."""
        is_plain = variants == [{}] and not self.examples  # Else no task can answer.
        asking = filter(query.is_asked_by, info["tasks"].values() if is_plain else ())
        task: dict[str, Any] = info["tasks"].get(query.task) or next(asking, {})
        if "thinking" not in task.get("stages", ()):
            return "on" if self.thinking else "off"
        if self.thinking:
            raise BadRequest("does not apply, since the task has a thinking stage", "--thinking")
        return "default"

    def _read(self, query: RowQuery, none_label: str | None) -> Read:
        columns, unknown = query.columns, Counter[str]()

        def answer(row: Row) -> int:
            if is_none(label := columns.label_of(row), none_label):
                return len(query.options)
            try:
                return query.answer(row)
            except BadFile:
                if not query.task:
                    raise
                unknown[label] += 1
                return len(query.options)

        rows, answers, reading = self._read_each(query, answer)
        if (answers == len(query.options)).all():
            raise BadFile(f"every row of {self.file} is out of scope")
        return rows, answers, reading | _unknown_labels(unknown, "out of scope")

    def _read_sets(self, query: RowQuery) -> Read:
        given = {"--thinking": self.thinking, "--examples": self.examples}
        for flag, value in (given | {"--none-label": self.flags.none_label}).items():
            if value:
                raise BadRequest("does not apply to a multilabel", flag)
        rows, sets, reading = self._read_each(query, query.answer_set)
        asked = (json.dumps(query.item(row)) for row in rows)
        kept = gathered(
            list(zip(asked, sets.tolist(), map(query.columns.has_list, rows), strict=True))
        )
        sets = sets.astype(object)[list(kept)]
        sets[:] = list(kept.values())
        lacking = ([one for one in split_labels(own) if one not in query.options] for own in sets)
        unknown = Counter(labels[0] for labels in lacking if labels)
        return [rows[index] for index in kept], sets, reading | _unknown_labels(unknown, "errors")

    def _read_each(self, query: RowQuery, answer: Callable[[Row], object]) -> Read:
        import numpy as np

        def answered(row: Row) -> tuple[Row, object]:
            query.item(row)
            return row, answer(row)

        columns = query.columns
        good, faults = columns.read_each(self.file, answered, self.limit)
        columns.refuse_unless_skipped(self.file, faults, len(good))
        reading: dict[str, Any] = {"encoding": columns.table(self.file).encoding}
        if columns.skip_bad_rows:
            reading |= skipped_report(faults)
        report_reading(reading)
        return [row for row, _ in good], np.array([found for _, found in good]), reading


def _unknown_labels(unknown: Counter[str], outcome: str) -> dict[str, Any]:
    if not unknown:
        return {}
    labels = dict(unknown.most_common(_LISTED_LABELS))
    said = f"{unknown.total()} rows count as {outcome}, since the task lacks their label"
    print(f"{said}: {one_line(', '.join(labels), 500)}.", file=sys.stderr)
    return {"unknown_labels": labels}


def _check_enough(file: Path, answers: "Ints") -> None:
    if len(answers) < _MIN_ROWS or len(set(answers)) < 2:
        raise BadFile(f"{file} needs at least {_MIN_ROWS} rows, with more than one label")

"""Decides every row of a file, writing the rows back in order, so that a run can be resumed."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from bicameral.cli.batches import Batches
from bicameral.cli.progress_file import Checkpoint, ProgressFile, job_digest
from bicameral.client import AsyncClient, Decision
from bicameral.data.questions import RowQuery
from bicameral.data.rows import Row
from bicameral.data.spreadsheet import BYTE_ORDER_MARK, csv_line
from bicameral.errors import BadFile, BadRequest, BicameralError

Outcome = Decision | str | BicameralError
"""The reply, or this row's own error as a message, or an error that ends the run."""

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


class DecidedFile:
    def __init__(self, source: Path, out: Path, query: RowQuery, fields: dict[str, Any]) -> None:
        """Reads the source once, so that a fault in it shows before anything is asked."""
        if out.suffix.lower() not in (*_DELIMITERS, ".jsonl") or out.resolve() == source.resolve():
            raise BadRequest("must be another file, ending in .csv, .tsv or .jsonl", "--out")
        self._source, self._out, self._query, self._fields = source, out, query, fields
        self._delimiter = _DELIMITERS.get(out.suffix.lower())
        self._progress_file = ProgressFile(out)
        self._columns: dict[str, str] = {}
        """Each key of the rows, with its heading."""
        self._task_fields: list[str] = []
        self.total = 0
        for row in query.columns.rows(source):
            self._columns |= {key: row.headings.get(key, key) for key in row.cells}
            self.total += 1
        spread = [f"p({one})" for one in query.options] if self._delimiter else ["probabilities"]
        self._truncates = query.columns.truncate is not None
        self._added = [
            "choices" if query.kind == "multilabel" else "choice",
            "probability",
            *spread,
        ]
        if self._truncates:
            self._added.append("truncated")
        self._added.append("error")
        while {*self._columns, *self._columns.values()} & set(self._added):
            self._added = [f"decided_{name}" for name in self._added]

    def resume(self, overwrite: bool, task: dict[str, Any] | None = None) -> Checkpoint:
        fresh = Checkpoint(job_digest(self._source, self._query, self._fields))
        if task:
            fresh.task_version = task["version"] if self._query.task else None
            fresh.task_fields = ["out_of_scope"]
            if task["max_error"] or task.get("min_recall"):
                fresh.task_fields = ["accepted", "out_of_scope", "not_accepted"]
            if task.get("stages"):
                fresh.task_fields.append("stage")
        return fresh if overwrite else self._progress_file.resume(fresh)

    async def write(
        self,
        client: AsyncClient,
        progress: Checkpoint,
        batches: Batches,
        advance: Callable[[int], None],
    ) -> None:
        """Decides the rows after the checkpoint and appends them, holding only those in flight."""
        rows = islice(self._query.columns.rows(self._source), progress.rows, None)
        pending: deque[tuple[list[Row], asyncio.Task[list[Outcome]]]] = deque()
        self._task_fields, names = progress.task_fields, progress.task_fields
        while {*self._columns, *self._columns.values(), *self._added} & set(names):
            names = [f"decided_{name}" for name in names]
        self._added = [*self._added, *names]
        self._progress_file.save(progress)
        with self._out.open("ab") as out:
            out.truncate(progress.size)
            if progress.size == 0 and self._delimiter:
                header = csv_line([*self._columns.values(), *self._added], self._delimiter)
                self._progress_file.append(out, BYTE_ORDER_MARK + header, progress)
            # Not a TaskGroup, which would cancel the rows ahead of one that fails.
            try:
                while True:
                    while len(pending) < batches.in_flight and (
                        some := list(islice(rows, batches.size))
                    ):
                        asking = self._decide(client, some, progress.task_version)
                        pending.append((some, asyncio.create_task(asking)))
                    if not pending:
                        break
                    outcomes = await pending[0][1]
                    self._append(out, pending.popleft()[0], outcomes, progress)
                    advance(len(outcomes))
            finally:
                for _, task in pending:
                    task.cancel()
                await asyncio.gather(*(task for _, task in pending), return_exceptions=True)
        self._progress_file.finish(progress)

    def _append(
        self, out: BinaryIO, rows: list[Row], outcomes: list[Outcome], progress: Checkpoint
    ) -> None:
        """Writes the rows up to the first error that ends the run, and then raises that error."""
        fatal, lines = None, []
        for row, outcome in zip(rows, outcomes, strict=True):
            if isinstance(outcome, BicameralError):
                fatal = outcome
                break
            lines.append(self._encode(row, outcome))
            progress.rows += 1
            progress.failed += isinstance(outcome, str)
        self._progress_file.append(out, b"".join(lines), progress)
        if fatal:
            raise fatal

    async def _decide(
        self, client: AsyncClient, rows: list[Row], task_version: int | None
    ) -> list[Outcome]:
        own_fields = (
            "body",
            "state",
            "subject",
            *(["question"] if self._query.columns.question else []),
        )
        items, outcomes = {}, dict[int, Outcome]()
        for index, row in enumerate(rows):
            try:
                items[index] = self._query.item(row)
            except BadFile as error:
                outcomes[index] = error.message.removeprefix(f"{row.path}, ")
        shared = self._query.shared | self._fields | {"task_version": task_version}
        results = await client.decide_batch(items.values(), **shared)
        for index, result in zip(items, results, strict=True):
            is_own = isinstance(result, BicameralError) and result.param in own_fields
            outcomes[index] = f"row {rows[index].number}: {result}" if is_own else result
        return [outcomes[index] for index in range(len(rows))]

    def _encode(self, row: Row, outcome: Decision | str) -> bytes:
        added: list[Any]
        if isinstance(outcome, str):
            answer_columns = len(self._added) - len(self._task_fields) - 1
            added = [None] * answer_columns + [outcome]
        else:
            probabilities = outcome.probabilities
            by_option = dict(zip(outcome.options, probabilities, strict=True))
            spread = probabilities if self._delimiter else [by_option]
            choice: Any = outcome.choice if outcome.choices is None else outcome.choices
            if self._delimiter and outcome.choices is not None:
                choice = json.dumps(choice, ensure_ascii=False)
            added = [choice, outcome.probability, *spread]
            if self._truncates:
                added.append(self._query.columns.is_truncated(row))
            added.append(None)  # No error.
        added += [getattr(outcome, name, None) for name in self._task_fields]
        if self._delimiter:
            return csv_line([*map(row.cells.get, self._columns), *added], self._delimiter)
        record = row.cells | dict(zip(self._added, added, strict=True))
        return json.dumps(record, ensure_ascii=False).encode() + b"\n"

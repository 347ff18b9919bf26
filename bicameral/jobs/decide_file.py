"""Decides every row of a file, writing the rows back in order, so that a run can be resumed."""

import asyncio
import hashlib
import json
import os
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from bicameral.client import AsyncClient, Decision
from bicameral.data.files import replace_file
from bicameral.data.questions import RowQuery
from bicameral.data.spreadsheet import BYTE_ORDER_MARK, csv_line
from bicameral.data.tables import Row
from bicameral.errors import BadFile, BadRequest, BicameralError
from bicameral.jobs.batches import Batches

Outcome = Decision | str | BicameralError
"""The reply, or this row's own error as a message, or an error that ends the run."""

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_START_AGAIN = "pass --overwrite to start again"


@dataclass
class Progress:
    """Kept beside the output while a run is unfinished. Bytes past `size` are not trusted."""

    job: str
    rows: int = 0
    failed: int = 0
    size: int = 0
    version: int = 1
    task_version: int | None = None
    """A resumed run goes on with the version that it began with."""
    task_fields: list[str] = field(default_factory=list)
    """The reply's fields that follow the error's column."""


class DecidedFile:
    def __init__(self, source: Path, out: Path, query: RowQuery, fields: dict[str, Any]) -> None:
        """Reads the source once, so that a fault in it shows before anything is asked."""
        if out.suffix.lower() not in (*_DELIMITERS, ".jsonl") or out.resolve() == source.resolve():
            raise BadRequest("must be another file, ending in .csv, .tsv or .jsonl", "--out")
        self._source, self._out, self._query, self._fields = source, out, query, fields
        self._delimiter = _DELIMITERS.get(out.suffix.lower())
        self._progress_file = out.with_name(f"{out.name}.progress")
        self._columns: dict[str, None] = {}
        self._task_fields: list[str] = []
        self.total = 0
        for row in query.columns.rows(source):
            self._columns |= dict.fromkeys(row.cells)
            self.total += 1
        spread = [f"p({one})" for one in query.options] if self._delimiter else ["probabilities"]
        self._added = ["choice", "probability", *spread, "error"]
        while self._columns.keys() & set(self._added):
            self._added = [f"decided_{name}" for name in self._added]

    def resume(self, overwrite: bool, task: dict[str, Any] | None = None) -> Progress:
        with self._source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([asdict(self._query), self._fields]).encode())
        fresh = Progress(digest.hexdigest())
        if task:
            fresh.task_version = task["version"] if self._query.task else None
            fresh.task_fields = [*["accepted"] * (task["max_error"] is not None), "out_of_scope"]
        if overwrite or not self._out.exists():
            return fresh
        if not self._progress_file.exists():
            raise BadFile(f"{self._out} exists; pass --overwrite to replace it")
        try:
            progress = Progress(**json.loads(self._progress_file.read_bytes()))
        except (ValueError, TypeError):
            raise BadFile(f"{self._progress_file} is damaged; {_START_AGAIN}") from None
        if progress.job != fresh.job or self._out.stat().st_size < progress.size:
            problem = "was begun with another file or question, or has been changed"
            raise BadFile(f"{self._out} {problem}; {_START_AGAIN}")
        return progress

    async def write(
        self,
        client: AsyncClient,
        progress: Progress,
        batches: Batches,
        advance: Callable[[int], None],
    ) -> None:
        """Only the rows in flight are held in memory."""
        rows = islice(self._query.columns.rows(self._source), progress.rows, None)
        pending: deque[tuple[list[Row], asyncio.Task[list[Outcome]]]] = deque()
        self._task_fields, names = progress.task_fields, progress.task_fields
        while {*self._columns, *self._added} & set(names):
            names = [f"decided_{name}" for name in names]
        self._added = [*self._added, *names]
        self._save_progress(progress)
        with self._out.open("ab") as out:
            out.truncate(progress.size)
            if progress.size == 0 and self._delimiter:
                out.write(
                    BYTE_ORDER_MARK + csv_line([*self._columns, *self._added], self._delimiter)
                )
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
        self._progress_file.unlink()

    def _save_progress(self, progress: Progress) -> None:
        replace_file(self._progress_file, json.dumps(asdict(progress)).encode())

    def _append(
        self, out: BinaryIO, rows: list[Row], outcomes: list[Outcome], progress: Progress
    ) -> None:
        """Keeps the rows ahead of an error that ends the run."""
        fatal = None
        for row, outcome in zip(rows, outcomes, strict=True):
            if isinstance(outcome, BicameralError):
                fatal = outcome
                break
            out.write(self._encode(row, outcome))
            progress.rows += 1
            progress.failed += isinstance(outcome, str)
        out.flush()
        progress.size = os.fstat(out.fileno()).st_size
        self._save_progress(progress)
        if fatal:
            raise fatal

    async def _decide(
        self, client: AsyncClient, rows: list[Row], task_version: int | None
    ) -> list[Outcome]:
        own_fields = ("body", "state", *(["question"] if self._query.columns.question else []))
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
            added = [*[None] * (len(self._added) - len(self._task_fields) - 1), outcome]
        else:
            probabilities = outcome.probabilities
            by_option = dict(zip(outcome.options, probabilities, strict=True))
            spread = probabilities if self._delimiter else [by_option]
            added = [outcome.choice, max(probabilities), *spread, None]
        added += [getattr(outcome, name, None) for name in self._task_fields]
        if self._delimiter:
            return csv_line([*map(row.cells.get, self._columns), *added], self._delimiter)
        record = row.cells | dict(zip(self._added, added, strict=True))
        return json.dumps(record, ensure_ascii=False).encode() + b"\n"

"""Decides every row of a file, writing the rows back in order, so that a run can be resumed."""

import asyncio
import csv
import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

from bicameral.data.files import replace_file
from bicameral.data.questions import RowQuery
from bicameral.data.tables import Row
from bicameral.errors import BadFile, BadRequest
from bicameral.jobs.client import Client

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_START_AGAIN = "pass --overwrite to start again"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


@dataclass
class Progress:
    """Kept beside the output while a run is unfinished. Bytes past `size` are not trusted."""

    job: str
    rows: int = 0
    failed: int = 0
    size: int = 0
    version: int = 1


def as_cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs and not _NUMBER.fullmatch(text) else text


class DecidedFile:
    def __init__(self, source: Path, out: Path, query: RowQuery, fields: dict[str, Any]) -> None:
        """Reads the source once, so that a fault in it shows before anything is asked."""
        if out.suffix.lower() not in (*_DELIMITERS, ".jsonl") or out.resolve() == source.resolve():
            raise BadRequest("must be another file, ending in .csv, .tsv or .jsonl", "--out")
        self._source, self._out, self._query, self._fields = source, out, query, fields
        self._delimiter = _DELIMITERS.get(out.suffix.lower())
        self._progress_file = out.with_name(f"{out.name}.progress")
        self._columns: dict[str, None] = {}
        self.total = 0
        for row in query.columns.rows(source):
            self._columns |= dict.fromkeys(row.cells)
            self.total += 1
        spread = [f"p({one})" for one in query.options] if self._delimiter else ["probabilities"]
        self._added = ["choice", "probability", *spread, "error"]
        while self._columns.keys() & set(self._added):
            self._added = [f"decided_{name}" for name in self._added]

    def resume(self, overwrite: bool) -> Progress:
        with self._source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([asdict(self._query), self._fields]).encode())
        fresh = Progress(digest.hexdigest())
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
        self, client: Client, progress: Progress, ahead: int, advance: Callable[[], None]
    ) -> None:
        """At most `ahead` rows are held at a time."""
        rows = islice(self._query.columns.rows(self._source), progress.rows, None)
        pending: deque[tuple[Row, asyncio.Task[dict[str, Any] | str]]] = deque()
        self._save_progress(progress)
        with self._out.open("ab") as out:
            out.truncate(progress.size)
            if progress.size == 0 and self._delimiter:
                # Without the mark, Excel reads UTF-8 as another encoding.
                out.write("\ufeff".encode() + self._line([*self._columns, *self._added]))
            # Not a TaskGroup, which would cancel the rows ahead of one that fails.
            try:
                while True:
                    for row in islice(rows, ahead - len(pending)):
                        pending.append((row, asyncio.create_task(self._decide(client, row))))
                    if not pending:
                        break
                    outcome = await pending[0][1]
                    out.write(self._encode(pending.popleft()[0], outcome))
                    out.flush()
                    progress.rows, progress.size = progress.rows + 1, os.fstat(out.fileno()).st_size
                    progress.failed += isinstance(outcome, str)
                    self._save_progress(progress)
                    advance()
            finally:
                for _, task in pending:
                    task.cancel()
                await asyncio.gather(*(task for _, task in pending), return_exceptions=True)
        self._progress_file.unlink()

    def _save_progress(self, progress: Progress) -> None:
        replace_file(self._progress_file, json.dumps(asdict(progress)).encode())

    async def _decide(self, client: Client, row: Row) -> dict[str, Any] | str:
        """The reply, or this row's error message. An error that every row would get is raised."""
        own_fields = ("state", "question") if self._query.columns.question else ("state",)
        try:
            return await client.post("/v1/decide", {**self._query.body(row), **self._fields})
        except BadFile as error:
            return error.message.removeprefix(f"{row.path}, ")
        except BadRequest as error:
            if error.param not in (*own_fields, "body"):
                raise
            return f"row {row.number}: {error}"

    def _encode(self, row: Row, outcome: dict[str, Any] | str) -> bytes:
        added: list[Any]
        if isinstance(outcome, str):
            added = [*[None] * (len(self._added) - 1), outcome]
        else:
            probabilities = outcome["probabilities"]
            by_option = dict(zip(outcome["options"], probabilities, strict=True))
            spread = probabilities if self._delimiter else [by_option]
            added = [outcome["choice"], max(probabilities), *spread, None]
        if self._delimiter:
            return self._line([*map(row.cells.get, self._columns), *added])
        record = row.cells | dict(zip(self._added, added, strict=True))
        return json.dumps(record, ensure_ascii=False).encode() + b"\n"

    def _line(self, values: list[Any]) -> bytes:
        line = StringIO()
        # All text is quoted, so that a spreadsheet which expects semicolons cannot split it.
        cells = [value if isinstance(value, float) else as_cell(value) for value in values]
        writer = csv.writer(line, delimiter=self._delimiter or ",", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(cells)
        return line.getvalue().encode()

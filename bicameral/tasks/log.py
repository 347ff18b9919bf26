"""A Router's side of the decision log: ids, and a bounded buffer that is sent in batches."""

import asyncio
import contextvars
import hashlib
import logging
import random
import re
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bicameral.config.types import MEBIBYTE
from bicameral.decision.pipeline import Decision
from bicameral.decision.types import Question
from bicameral.errors import BicameralError
from bicameral.tasks.text import task_text, text_key

FLUSH_SECONDS = 1.0
MAX_BUFFERED = 32 * MEBIBYTE
DRIFT_WINDOW = 2000
_ENTRY_SIZE = 1000
"""About what an entry takes besides its text."""
_CLOSE_SECONDS = 2
TEXT_ID_PREFIX = "txt_"
_TEXT_ID = re.compile(rf"{TEXT_ID_PREFIX}([0-9]{{1,18}})")
_ID = re.compile(r"dec_([01])([0-9a-f]{14})[0-9a-f]{20}")
logger = logging.getLogger("ray.serve")


def new_id(logged: bool) -> str:
    """It tells whether and when the decision was logged, and cannot be guessed."""
    return f"dec_{logged:d}{time.time_ns() // 1000:014x}{secrets.token_hex(10)}"


def sampled_id(seed: bytes) -> str:
    """For an audit from a sample. It is stored before anyone has its id, so it needs no time."""
    return f"dec_1{0:014x}{hashlib.sha256(seed).hexdigest()[:20]}"


def parse_text_id(id: str) -> int | None:
    found = _TEXT_ID.fullmatch(id)
    return int(found[1]) if found else None


def parse_id(decision: str) -> tuple[bool, float] | None:
    """Whether it was to be logged, and when it was made."""
    found = _ID.fullmatch(decision)
    return (found[1] == "1", int(found[2], 16) / 1e6) if found else None


@dataclass
class LogBatch:
    entries: list[dict[str, Any]] = field(default_factory=list)
    """Rows of the `decisions` table."""
    dropped: Counter[int] = field(default_factory=Counter)
    """By the task's id."""
    passed: dict[tuple[int, int, float], list[bool]] = field(default_factory=dict)
    """Whether each decision was within the budget, by task, version and the time of its
    certificate. No text."""


class LogWriter:
    def __init__(self, send: Callable[[LogBatch], Awaitable[None]]) -> None:
        self._send = send
        self._batch = LogBatch()
        self._unsent: LogBatch | None = None
        self._size = 0
        self._sending = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None

    def record(self, question: Question, decision: Decision) -> bool:
        """False if the decision was to be logged and had to be dropped."""
        task, first = decision.task, decision.system1
        if task is None or first is None or (policy := task.policy).task_id is None:
            return True
        if policy.certificate is None and policy.audit_rate is None:
            return True
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_soon(), context=contextvars.Context())
        # An outage, or a request's own settings, says nothing of the traffic.
        if policy.certificate and decision.not_accepted not in ("overridden", "stage_unavailable"):
            key = policy.task_id, task.version, policy.certificate.created
            passed = self._batch.passed.setdefault(key, [])
            passed.append(decision.not_accepted in (None, "thinking"))
            if len(passed) > 2 * DRIFT_WINDOW:
                del passed[:-DRIFT_WINDOW]
        if policy.audit_rate is None:
            return True
        text = task_text(question.state)
        if self._size + len(text) + _ENTRY_SIZE <= MAX_BUFFERED:
            self._size += len(text) + _ENTRY_SIZE
            audit = random.random() < policy.audit_rate
            self._batch.entries.append(_entry(text, question, decision) | {"audit": audit})
            return True
        self._batch.dropped[policy.task_id] += 1
        return False

    async def flush(self) -> None:
        """A batch that fails is kept and sent again, which does not log a decision twice."""
        async with self._sending:
            for _ in range(1 if self._unsent is None else 2):
                if self._unsent is None:
                    self._unsent, self._batch = self._batch, LogBatch()
                if self._unsent != LogBatch():
                    await self._send(self._unsent)
                self._size -= sum(len(one["state"]) + _ENTRY_SIZE for one in self._unsent.entries)
                self._unsent = None

    async def close(self) -> None:
        if self._flusher:
            self._flusher.cancel()
        with suppress(BicameralError, TimeoutError):
            await asyncio.wait_for(self.flush(), _CLOSE_SECONDS)

    async def _flush_soon(self) -> None:
        failing = False
        while self._unsent or self._batch != LogBatch():
            await asyncio.sleep(FLUSH_SECONDS)
            try:
                await self.flush()
                failing = False
            except Exception as error:
                if not failing:
                    trace = not isinstance(error, BicameralError)
                    logger.warning("Cannot write the decision log: %s", error, exc_info=trace)
                failing = True


def _entry(text: str, question: Question, decision: Decision) -> dict[str, Any]:
    task, first, second = decision.task, decision.system1, decision.system2
    assert task is not None
    assert first is not None
    answer = task.answer(question.options, decision.probabilities)
    thought = task.answer(question.options, second.probabilities) if second else None
    return {
        "id": decision.id,
        "task_id": task.policy.task_id,
        "version": task.version,
        "created": time.time(),
        "text_key": text_key(text),
        "state": text,
        "subject": question.subject,
        "choice": answer.label,
        "probability": answer.probability,
        "margin": task.answer(question.options, first.probabilities).margin,
        "out_of_scope": first.out_of_scope,
        "accepted": decision.accepted,
        "suggestion": thought and thought.label,
        "suggestion_probability": thought and thought.probability,
    }

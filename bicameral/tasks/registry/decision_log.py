"""The registry's side of the decision log: storing it, feedback and drift."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace

from bicameral.errors import Forbidden, NotFound
from bicameral.schemas.tasks import Feedback
from bicameral.tasks.certify.drift import coverage_drift
from bicameral.tasks.log import DRIFT_WINDOW, LogBatch, parse_id, parse_text_id
from bicameral.tasks.registry import feedback
from bicameral.tasks.registry.sample_checks import SampleChecks
from bicameral.tasks.registry.state import State
from bicameral.tasks.registry.withdrawal import withdraw_if_refuted
from bicameral.tasks.store import log_queries, queries
from bicameral.tasks.store.queries import StoredTask

ARRIVAL_SECONDS = 10
"""How long feedback waits for a decision that another Router has not sent yet."""
PRUNE_SECONDS = 30


class DecisionLog:
    def __init__(self, state: State) -> None:
        self._state, self.samples = state, SampleChecks(state)
        self._passed: dict[tuple[int, int], tuple[float, deque[bool]]] = {}
        """By task and version: when it was certified, and whether the latest decisions passed."""
        self._arrival = asyncio.Event()
        self._pruned_at = -math.inf

    async def add(self, batch: LogBatch) -> None:
        if batch.entries or batch.dropped:
            async with self._state.lock:
                entries = self._state.publisher.catalog.entries
                policies = (one for entry in entries for one in entry.policies.values())
                logging = {
                    one.task_id for one in policies if one.task_id and one.audit_rate is not None
                }
                kept = replace(batch, entries=self._state.without_erased(batch.entries))
                await self._state.run(log_queries.add, kept, logging)
            self._arrival.set()
            self._arrival = asyncio.Event()
        for (task, version, certified), passed in batch.passed.items():
            known, window = self._passed.get((task, version), (None, deque()))
            # A new one each time, because `drift` reads these from the database's thread.
            recent = deque([*(window if known == certified else ()), *passed], DRIFT_WINDOW)
            self._passed[task, version] = certified, recent

    def forget(self, task: int) -> None:
        self._passed = {key: value for key, value in self._passed.items() if key[0] != task}

    async def prune(self) -> None:
        """Deletes expired decisions, and makes up for any check of an audit that was cut off."""
        if self._state.database.exists and time.monotonic() > self._pruned_at + PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            for task in await self._state.run(queries.all_tasks):
                if task.settings.log:
                    await self._state.database.free(log_queries.prune, task)
                    await withdraw_if_refuted(self._state, task.id, task.live)

    async def feedback(self, decision: str, label: object, by_admin: bool) -> Feedback:
        if (text := parse_text_id(decision)) is not None and self._state.database.exists:
            if not by_admin:  # Unlike a decision's, its id is easy to guess.
                raise Forbidden("labelling a text of the pool needs an admin key", "id")
            async with self._state.lock:
                return await self._state.run(feedback.of_text, decision, text, label)
        if (parsed := parse_id(decision)) is None or not self._state.database.exists:
            raise NotFound("no logged decision has that id", "id")
        if not parsed[0]:
            raise NotFound(
                "that decision was not logged: its task keeps no log, or it opted out", "id"
            )
        deadline = min(parsed[1], time.time()) + ARRIVAL_SECONDS
        while True:
            arrival = self._arrival
            async with self._state.lock:
                stored = await self._state.run(feedback.of_decision, decision, label, by_admin)
            if stored:
                logged, reply = stored
                if logged.version == log_queries.NO_VERSION:
                    self.samples.note_label(logged.task_id)
                elif logged.audit:
                    await withdraw_if_refuted(self._state, logged.task_id, logged.version)
                return reply
            if (left := deadline - time.time()) <= 0:
                raise NotFound(f"no decision has that id, or {feedback.EXPIRED}", "id")
            with suppress(TimeoutError):
                await asyncio.wait_for(arrival.wait(), left)

    def drift(self, task: StoredTask) -> tuple[bool | None, str | None]:
        """Whether the live version has drifted, and why. None without a certificate."""
        if task.live and (certificate := self._state.standing(task, task.live)):
            certified, passed = self._passed.get((task.id, task.live), (None, deque()))
            reason = coverage_drift(certificate, passed if certified == certificate.created else ())
            return reason is not None, reason
        earlier = self._state.certificates(task, task.live or 0)
        reasons = [one.withdrawn_because for one in earlier if one.withdrawn_because]
        return (True, reasons[-1]) if reasons else (None, None)

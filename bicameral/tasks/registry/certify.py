"""Certifies a stored version on its task's test set and audits, and stores the outcome."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from bicameral.decision.answers import answer_of
from bicameral.decision.types import System1Result, Usage
from bicameral.errors import BicameralError, Conflict, Unavailable, listed
from bicameral.schemas.label_sets import split_labels
from bicameral.schemas.promise import Budget, Certificate
from bicameral.tasks.certify.evidence import Audit, HeldRow, Observation, merged, observations
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.certify.standing import Evidence
from bicameral.tasks.fitting.background import predict_all
from bicameral.tasks.fitting.resources import Progress
from bicameral.tasks.registry.jobs import RunningJob
from bicameral.tasks.registry.promotion import voids_live
from bicameral.tasks.registry.saved_jobs import SavedCertification
from bicameral.tasks.registry.state import State
from bicameral.tasks.registry.test_set import VersionRows
from bicameral.tasks.registry.withdrawal import withdraw
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import log_queries, promise_queries, queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.task import Task
from bicameral.tasks.version import TaskVersion

_MAX_UNKNOWN_LABELS = 100


async def certify_on_request(
    state: State, asked: SavedCertification, job: RunningJob[Certificate]
) -> Certificate:
    """The request's budget becomes the task's, unless that would stop the live version."""
    job.report("Reading rows", 0)
    task, name, number = job.task, job.task.name, job.record.version
    upload, budget = asked.upload, asked.budget
    version = await state.ready_version(name, number)
    certificate = await _Certification(state, task, number, version, budget, job.report).run(upload)
    if upload and number != task.live:
        await check_live(state, name, job.report)
    if not asked.changes_budget:
        return certificate
    async with state.changing():
        task = await state.task(name, task.id)
        if problem := voids_live(state, task, budget):
            message = f"{certificate.message} The task's budget is unchanged: {problem}."
            return certificate.model_copy(update={"message": message})
        settings = task.settings.model_copy(update=budget.model_dump())
        await state.run(queries.put_task, name, settings)
    return certificate


async def certify_new_version(state: State, job: RunningJob[Any]) -> str | None:
    """Certifies it if the task has a budget. Returns the cause, if it then accepts nothing."""
    job.report("Certifying", 0)
    task, number = await state.task(job.task.name, job.task.id), job.record.version
    if not (budget := task.settings.budget).is_set:
        return None
    version = await state.ready_version(task.name, number)
    try:
        found = await _Certification(state, task, number, version, budget, job.report).run()
    except BicameralError as error:
        if job.saved and isinstance(error, Unavailable):
            raise  # The job starts again.
        return error.message
    return None if found.status == "passed" else found.message


async def check_live(
    state: State,
    name: str,
    progress: Progress = lambda stage, done: None,
    *,
    by_samples: bool = False,
) -> None:
    """Withdraws the live certificate if the latest test rows, or samples' audits, refute it."""
    task = await state.task(name)
    if task.live and state.standing(task, task.live):
        version = await state.ready_version(name, task.live)
        with suppress(Conflict):  # Its model has changed, so it accepts nothing anyway.
            await _Certification(state, task, task.live, version, Budget(), progress).check(
                by_samples
            )


def _as_logged(audit: Audit, task: Task) -> System1Result:
    """The answer that an erased audit got, which is taken to be this version's too."""
    count, sure = len(task.options), audit.probability
    if task.kind == "multilabel":
        each, given = sure ** (1 / count), split_labels(audit.choice)
        probabilities = [each if option in given else 1 - each for option in task.options]
    else:
        probabilities = [(1 - sure) / (count - 1)] * count
        index = task.options.index(audit.choice) if audit.choice in task.options else 0
        probabilities[index] = sure
    return System1Result(probabilities, "native", False, Usage(), out_of_scope=audit.out_of_scope)


@dataclass(frozen=True)
class _Certification:
    state: State
    task: StoredTask
    number: int
    version: TaskVersion
    budget: Budget
    progress: Progress

    async def run(self, upload: Upload | None = None) -> Certificate:
        """Nothing is stored until every row has been answered, so a bad file leaves no trace."""
        state, task = self.state, self.task
        seen = await state.run(VersionRows, task, self.number, self.version)
        uploaded = await asyncio.to_thread(seen.held, upload) if upload else []
        audits = await state.run(log_queries.audits, task)
        test_rows = await state.run(promise_queries.held_rows, task.id)
        test_rows = await asyncio.to_thread(merged, test_rows, uploaded)
        promise_queries.check_test_size(test_rows)
        known_stale = state.stale_before(task)
        cleared = await self._no_longer_refuted(seen, test_rows, audits)
        stale_before = state.stale_before(task, but=cleared)
        fresh = [row for row in test_rows if row.held_at >= stale_before]
        rows = await self._observed(seen, fresh, [a for a in audits if a.created >= stale_before])
        notes = []
        if stale := len(test_rows) - len(fresh):
            notes.append(f"{stale} test rows are stale, since later ones refuted a certificate.")
        if not any(row.counted for row in rows):
            problem = "there are no rows to certify on: no audit since its fit has a label"
            raise Conflict(" ".join([f"{problem}, and it needs test rows.", *notes]), "rows")
        evidence = await self._evidence(rows)
        unknown = Counter(
            label for r in rows if r.counted and r.label for label in seen.lacking(r.label)[:1]
        )
        if pooled := await asyncio.to_thread(
            lambda: sum(r.doubtful and not r.leaked and seen.had_in_pool(r.text) for r in rows)
        ):
            notes.append(
                f"{pooled} rows count only if they are wrong, because the fit had them in its "
                "pool. A new fit leaves them out of that, and is certified on them."
            )
        trained = await asyncio.to_thread(
            lambda: {r.audit: seen.was_fitted_to(r.text) for r in rows if r.audit and r.counted}
        )
        async with state.changing():
            # Under the lock, so that no two attempts spend the same risk.
            now = await state.task(task.name, task.id)
            if state.stale_before(now) != known_stale:
                raise Conflict("some of the rows were found stale meanwhile; try again", "rows")
            earlier = state.certificates(now, self.number)
            standing = state.standing(now, self.number)
            outcome = await asyncio.to_thread(
                evidence.attempt,
                self.version.task.options,
                seen.renames.budget_then(self.budget),
                earlier,
                standing,
            )
            certificate, after = outcome.certificate, list(outcome.earlier)
            if certificate not in after:
                certificate = self._described(
                    certificate, len(test_rows) + len(audits), unknown, notes
                )
                after.append(certificate)
            for index in map(earlier.index, cleared):
                after[index] = after[index].model_copy(update={"refuted_by": None})

            def save(db: sa.Connection) -> None:
                if upload and uploaded:
                    promise_queries.add_test_rows(db, task.id, uploaded, upload)
                log_queries.hold_audits(db, trained)
                promise_queries.save_certificates(db, task.id, self.number, earlier, after)
                if outcome.finding and self.number == now.live:
                    withdraw(db, state, now, self.number, outcome.finding)

            await state.run(save)
        return certificate

    async def check(self, by_samples: bool) -> None:
        """Tests the certificate in force, and makes no attempt."""
        state, task = self.state, self.task
        test_rows, audits = list[HeldRow](), list[Audit]()
        if by_samples:
            stale_before, audits = (
                state.stale_before(task),
                await state.run(log_queries.audits, task),
            )
            audits = [one for one in audits if one.sampled and one.created >= stale_before]
        else:
            test_rows = await state.run(promise_queries.held_rows, task.id)
            latest = max((row.held_at for row in test_rows), default=0)
            test_rows = [row for row in test_rows if row.held_at == latest]
        if not (test_rows or audits):
            return
        seen = await state.run(VersionRows, task, self.number, self.version)
        rows = await self._observed(seen, test_rows, audits)
        evidence = await self._evidence(rows)
        async with state.changing():
            now = await state.task(task.name, task.id)
            standing = state.standing(now, self.number)
            if standing and (finding := await asyncio.to_thread(evidence.finding, standing)):
                await state.run(withdraw, state, now, self.number, finding)

    async def _no_longer_refuted(
        self, seen: VersionRows, test_rows: Sequence[HeldRow], audits: Sequence[Audit]
    ) -> list[Certificate]:
        """The version's certificates whose refuting rows have been corrected or deleted since."""
        cleared = []
        for certificate in self.state.certificates(self.task, self.number):
            if certificate.refuted_by is None:
                continue
            first, last = certificate.refuted_by
            own_audits = [audit for audit in audits if first <= audit.created <= last]
            if first < last and not (own_audits and own_audits[0].created == first):
                continue  # They have only expired from the log.
            own_rows = [row for row in test_rows if first == row.held_at == last]
            evidence = await self._evidence(await self._observed(seen, own_rows, own_audits))
            if not evidence.refutation(certificate, slice(None)):
                cleared.append(certificate)
        return cleared

    async def _observed(
        self, seen: VersionRows, test_rows: Sequence[HeldRow], audits: Sequence[Audit]
    ) -> list[Observation]:
        read_at = await self.state.run(queries.read_at, self.task.id, self.number)
        known = seen.has_seen, seen.may_have_lost
        rows = await asyncio.to_thread(observations, test_rows, audits, read_at, *known)
        spelled = {label: seen.spelled(label) for label in {r.label for r in rows} if label}
        rows = [replace(row, label=row.label and spelled[row.label]) for row in rows]
        return [self._respelled(row, row.erased) if row.erased else row for row in rows]

    def _respelled(self, row: Observation, audit: Audit) -> Observation:
        """An erased audit was wrong, and stays so even if this version lacks its answer."""
        today = self.task.renames_since(audit.version).today(audit.choice)
        choice, own = self.task.renames_since(self.number).then(today), self.version.task
        given = split_labels(choice) if own.kind == "multilabel" else (choice,)
        label = row.label if set(given) <= set(own.options) else None
        return replace(row, label=label, erased=audit._replace(choice=choice))

    async def _evidence(self, rows: Sequence[Observation]) -> Evidence:
        document, resources = self.version.task, self.state.resources(self.task, self.progress)
        texts = list(dict.fromkeys(row.text for row in rows if not row.erased))
        answers = await predict_all(self.version, texts, resources) if texts else []
        results = dict(zip(texts, answers, strict=True))
        if warning := next((one.warning for one in results.values() if one.warning), None):
            raise Conflict(f"it cannot be certified: {warning}", "version")
        found = [
            _as_logged(row.erased, document) if row.erased else results[row.text] for row in rows
        ]
        labels, renames = [row.label for row in rows], self.task.renames_since(self.number)
        if renames.since:
            given = (answer_of(document.kind, document.options, one.probabilities) for one in found)
            pairs = zip(labels, given, strict=True)
            labels = [label and renames.then(label, answer.label) for label, answer in pairs]
        sample = Sample.of(
            document.options,
            probabilities=[one.probabilities for one in found],
            # A text that is too long for a stage that it needs is never accepted.
            out_of_scope=[1 if one.skipped else one.out_of_scope or 0 for one in found],
            labels=labels,
            doubtful=[row.doubtful for row in rows],
            tokens=[{step.stage: step.tokens for step in one.steps} for one in found],
            is_multilabel=document.kind == "multilabel",
        )
        return Evidence(rows, sample)

    def _described(
        self, found: Certificate, stored: int, unknown: Counter[str], notes: list[str]
    ) -> Certificate:
        message = " ".join([found.message, *notes])
        labels = dict(unknown.most_common(_MAX_UNKNOWN_LABELS))
        if unknown:
            message += f" {unknown.total()} rows count as errors, because the task lacks their "
            message += f"label: {listed(list(labels))}."
        if self.version.fitted_keys is None:
            message += " The version does not record what it was fitted to: it must not be these."
        details = {"left_out": stored - found.rows, "unknown_labels": labels, "message": message}
        return found.model_copy(update=details | {"created": time.time()})

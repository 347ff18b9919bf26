"""Certifies a stored version on its task's test set and audits, and stores the outcome."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from bicameral.errors import BicameralError, Conflict
from bicameral.schemas.promise import Budget, Certificate
from bicameral.tasks.catalog import listed, model_for
from bicameral.tasks.certify.evidence import HeldRow, Observation, merged, observations
from bicameral.tasks.certify.sample import Sample
from bicameral.tasks.certify.standing import Evidence
from bicameral.tasks.fitting.predict import predict
from bicameral.tasks.fitting.resources import Models, Progress, Resources
from bicameral.tasks.registry.budgets import voids_live, with_spelled_budget
from bicameral.tasks.registry.state import State, StoredFeatures
from bicameral.tasks.registry.test_set import VersionRows
from bicameral.tasks.registry.withdrawal import mark_stale
from bicameral.tasks.rows.upload import Upload
from bicameral.tasks.store import log_queries, promise_queries, queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.version import TaskVersion

_MAX_UNKNOWN_LABELS = 100


async def certify_on_request(
    state: State, models: Models, name: str, number: int, upload: Upload | None, asked: Budget
) -> Certificate:
    """What `asked` sets becomes the task's budget, unless that would stop the live version."""
    task = await state.task(name)
    changed = task.settings.model_copy(update=asked.model_dump(exclude_none=True))
    budget = (await with_spelled_budget(state, task, changed) if asked.is_set else changed).budget
    if not budget.is_set:
        remedy = "set its max_error or min_recall first"
        raise Conflict(f"{name} has no error budget; {remedy}", "max_error")
    version = await state.ready_version(name, number)
    certificate = await _Certification(state, models, task, number, version, budget).run(upload)
    if budget == task.settings.budget:
        return certificate
    async with state.changing():
        task = await state.task(name, task.id)
        if problem := voids_live(state, task, budget):
            message = f"{certificate.message} The task's budget is unchanged: {problem}."
            return certificate.model_copy(update={"message": message})
        settings = task.settings.model_copy(update=budget.model_dump())
        await state.run(queries.put_task, name, settings)
    return certificate


async def certify_new_version(
    state: State,
    models: Models,
    task: StoredTask,
    number: int,
    progress: Progress = lambda stage, done: None,
) -> str | None:
    """Certifies it if the task has a budget. Returns the cause, if it then accepts nothing."""
    task = await state.task(task.name, task.id)
    if not (budget := task.settings.budget).is_set:
        return None
    version = await state.ready_version(task.name, number)
    try:
        found = await _Certification(state, models, task, number, version, budget, progress).run()
    except BicameralError as error:
        return error.message
    return None if found.status == "passed" else found.message


@dataclass(frozen=True)
class _Certification:
    state: State
    models: Models
    task: StoredTask
    number: int
    version: TaskVersion
    budget: Budget
    progress: Progress = lambda stage, done: None

    async def run(self, upload: Upload | None = None) -> Certificate:
        """Nothing is stored until every row has been answered, so a bad file leaves no trace."""
        state, task = self.state, self.task
        seen = await state.run(VersionRows, task, self.version)
        uploaded = await asyncio.to_thread(seen.held, upload) if upload else []
        rows, stored = await self._observations(seen, uploaded)
        evidence = Evidence(rows, await self._sample(rows))
        unknown = Counter(row.label for row in rows if row.label and not seen.find(row.label))
        trained = await asyncio.to_thread(
            lambda: {r.audit: seen.was_fitted_to(r.text) for r in rows if r.audit and r.counted}
        )
        async with state.changing():
            # Under the lock, so that no two attempts spend the same risk.
            now = await state.task(task.name, task.id)
            if now.stale_before != task.stale_before:
                raise Conflict("some of the rows were found stale meanwhile; try again", "rows")
            earlier, standing = (
                state.certificates(now, self.number),
                state.standing(now, self.number),
            )
            outcome = await asyncio.to_thread(
                evidence.attempt, self.version.task.options, self.budget, earlier, standing
            )
            certificate, after = outcome.certificate, outcome.earlier
            if certificate not in after:
                certificate = self._described(certificate, stored, unknown)
                after = [*after, certificate]

            def save(db: sa.Connection) -> None:
                if uploaded:
                    promise_queries.add_test_rows(db, task.id, uploaded)
                log_queries.hold_audits(db, trained)
                promise_queries.save_certificates(db, task.id, self.number, earlier, after)
                promise_queries.mark_stale(db, now, outcome.stale_before)
                if outcome.finding:
                    mark_stale(db, state, now, self.number, outcome.finding)

            await state.run(save)
        return certificate

    async def _observations(
        self, seen: VersionRows, uploaded: Sequence[HeldRow]
    ) -> tuple[list[Observation], int]:
        """Those that can be used, and how many test rows and audits there are in all."""
        run, task = self.state.run, self.task
        read_at = await run(queries.read_at, task.id, self.number)
        audits = await run(log_queries.audits, task)
        test_rows = await asyncio.to_thread(
            merged, await run(promise_queries.held_rows, task.id), uploaded
        )
        promise_queries.check_test_size(test_rows)
        fresh = [row for row in test_rows if row.held_at >= task.stale_before]
        rows = await asyncio.to_thread(observations, fresh, audits, read_at, seen.was_fitted_to)
        if not rows:
            cause = "it has no test set"
            if test_rows:
                cause = "traffic has changed since its test set was given, so give new rows"
            problem = f"there are no rows to certify on: {cause}"
            raise Conflict(f"{problem}, and no audit since its fit has a label", "rows")
        spelled = {label: seen.find(label) or label for label in {r.label for r in rows} if label}
        rows = [replace(row, label=row.label and spelled[row.label]) for row in rows]
        return rows, len(test_rows) + len(audits)

    async def _sample(self, rows: Sequence[Observation]) -> Sample:
        config, document = self.state.config, self.version.task
        model = model_for(config, document, self.task.settings.model)
        cache = StoredFeatures(self.state.database)
        resources = Resources(config, model, self.models, cache, self.progress, bounded=True)
        texts = list(dict.fromkeys(row.text for row in rows))
        results = dict(zip(texts, await predict(self.version, texts, resources), strict=True))
        if warning := next((one.warning for one in results.values() if one.warning), None):
            raise Conflict(f"it cannot be certified: {warning}", "version")
        return Sample.of(
            document.options,
            probabilities=[results[row.text].probabilities for row in rows],
            out_of_scope=[results[row.text].out_of_scope or 0 for row in rows],
            labels=[row.label for row in rows],
            doubtful=[row.doubtful for row in rows],
        )

    def _described(self, found: Certificate, stored: int, unknown: Counter[str]) -> Certificate:
        message, labels = found.message, dict(unknown.most_common(_MAX_UNKNOWN_LABELS))
        if unknown:
            message += f" {unknown.total()} rows count as errors, because the task lacks their "
            message += f"label: {listed(list(labels))}."
        if self.version.fitted_keys is None:
            message += " The version does not record what it was fitted to: it must not be these."
        details = {"left_out": stored - found.rows, "unknown_labels": labels, "message": message}
        return found.model_copy(update=details | {"created": time.time()})

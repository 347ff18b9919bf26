"""One fit on a running server, from the stored rows to the stored version."""

import time
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from bicameral.data.labelled_rows import LabelledRow
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.certify.evidence import held_out_texts
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.training_set import Example, TrainingSet
from bicameral.tasks.registry.certify import certify_new_version
from bicameral.tasks.registry.comparison import compare, hold_back
from bicameral.tasks.registry.jobs import RunningJob
from bicameral.tasks.registry.promotion import promoting, verdict
from bicameral.tasks.registry.saved_jobs import Fitted, SavedFit
from bicameral.tasks.registry.state import State
from bicameral.tasks.stages.fit import fit_stages
from bicameral.tasks.store import job_queries, log_queries, promise_queries, queries, row_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.text import plain_text

_CUT_OFF = "the fit was cut off before that step; certify and promote the version"


async def fit_version(state: State, job: RunningJob[None], fit: SavedFit) -> None:
    """Fits with the settings that the task had when the job began, and the rows that it has now."""
    request, number = fit.request, job.record.version
    fitted = fit.fitted or await _store_version(state, job, fit)
    problem = await certify_new_version(state, job)
    if not request.promote:
        return
    async with promoting(state, job.task, number) as promotion:
        if request.promote is True:
            outcome = await promotion.attempt(request.force, problem)
        elif promotion.task.live not in (fitted.live, number):
            outcome = verdict(False, "another version was made live during the fit")
        else:
            outcome = await promotion.if_better(fitted.comparison, problem)
        await state.run(queries.save_promotion, job.task.id, number, outcome)


async def _store_version(state: State, job: RunningJob[None], fit: SavedFit) -> Fitted:
    job.report("Reading rows", 0)
    began, request, name, number = time.monotonic(), fit.request, job.task.name, job.record.version
    task = await state.task(name, job.task.id)
    resources = state.resources(replace(task, settings=fit.settings), job.report)
    stale_before = state.stale_before(task)
    examples, certifying, read_at = await state.run(_stored_rows, task, request, stale_before)
    data = await resources.compute(TrainingSet.of, fit.settings, examples)
    used = sum(not row.by_model for row in data.rows) + len(data.outside)
    unused = sum(not one.by_model for one in examples) - used
    counts = {"unused_rows": unused, "certifying_rows": certifying}

    live, held = None, list[LabelledRow]()
    if request.promote == "if_better" and task.live:
        live = await state.ready_version(name, task.live)
        data, held = await resources.compute(hold_back, data, live)
    if request.stages:
        version = await fit_stages(data, request.stages, resources)
    else:
        version = await fit_task(data, request.features, resources)
    version = version.with_report(**counts, seconds=time.monotonic() - began)
    comparison = await compare(version, live, held, resources) if live else None
    fitted = Fitted(live=task.live, comparison=comparison)
    saved = job.saved and fit.model_copy(update={"fitted": fitted}).as_json()

    def save(db: sa.Connection) -> None:
        queries.finish_version(db, task.id, number, version, read_at)
        if request.promote:
            queries.save_promotion(db, task.id, number, verdict(False, _CUT_OFF))
        if saved:
            job_queries.save(db, job.record.id, saved)

    job.report("Saving", 0)
    async with state.changing():
        await state.run(save)
        fit.fitted, job.saved = fitted, saved
    return fitted


def _stored_rows(
    db: sa.Connection, task: StoredTask, request: FitRequest, stale_before: float
) -> tuple[list[Example], int, float]:
    """The rows to fit to, how many are held out to certify on, and the moment of this read."""
    audits = (one for one in log_queries.audits(db, task) if one.created >= stale_before)
    held = held_out_texts(promise_queries.held_rows(db, task.id), audits)

    def usable(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [row for row in rows if not held or plain_text(row["state"]) not in held]

    kept = usable(rows := row_queries.page_of_rows(db, task.id))
    suggested = []
    if request.use_model_labels:
        suggested = usable(log_queries.suggestions(db, task, request.min_model_confidence))
    examples = [Example(f"row {row['id']}", row["state"], row["label"]) for row in kept]
    examples += [
        Example("a model-labelled decision", row["state"], row["label"], by_model=True)
        for row in suggested
    ]
    return examples, len(rows) - len(kept), log_queries.latest_time(db, task)

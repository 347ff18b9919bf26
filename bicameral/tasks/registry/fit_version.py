"""One fit on a running server, from the stored rows to the stored version."""

import time
from dataclasses import dataclass, replace

import sqlalchemy as sa

from bicameral.schemas.settings import FitRequest
from bicameral.tasks.certify.evidence import held_out_texts
from bicameral.tasks.fitting.as_asked import fit_as_asked
from bicameral.tasks.fitting.teacher import Suggestions
from bicameral.tasks.fitting.training_set import Example, TrainingSet
from bicameral.tasks.forgetting import Traces
from bicameral.tasks.registry import pool
from bicameral.tasks.registry.certify import certify_new_version
from bicameral.tasks.registry.comparison import compare, hold_back
from bicameral.tasks.registry.jobs import RunningJob
from bicameral.tasks.registry.promotion import promoting, verdict
from bicameral.tasks.registry.removal import forgotten
from bicameral.tasks.registry.saved_jobs import Fitted, SavedFit
from bicameral.tasks.registry.state import State
from bicameral.tasks.store import (
    job_queries,
    log_queries,
    promise_queries,
    queries,
    row_queries,
    text_queries,
    version_queries,
)
from bicameral.tasks.store.features import StoredFeatures
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.text import plain_text
from bicameral.tasks.version import TaskVersion

_CUT_OFF = "the fit was cut off before that step; certify and promote the version"


@dataclass(frozen=True)
class _Stored:
    examples: list[Example]
    certifying: int
    """The rows that are held out to certify on."""
    left_out: set[str]
    """The plain texts that have a label or are held out, and so are not in the pool."""
    read_at: float


async def fit_version(state: State, job: RunningJob[None], fit: SavedFit) -> None:
    """Fits with the settings that the task had when the job began, and the rows that it has now."""
    request, number = fit.request, job.record.version
    fitted = fit.fitted or await _store_version(state, job, fit)
    problem = await certify_new_version(state, job)
    if not request.promote:
        return
    async with promoting(state, job.task, number) as promotion:
        if (promotion.task.live or 0) > number:  # Another registry's fit, or a push, overtook it.
            outcome = verdict(False, "a newer version was made live during the fit")
        elif request.promote is True:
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
    stored = await state.run(_stored_rows, task, request, state.stale_before(task))
    data = await resources.compute(TrainingSet.of, fit.settings, stored.examples)
    if request.use_pool and (request.teacher or request.features != "model"):
        data = replace(data, pool=await pool.read(state, task, stored.left_out))
    used = sum(not row.by_model for row in data.rows) + len(data.outside)
    unused = sum(not one.by_model for one in stored.examples) - used
    counts = {"unused_rows": unused, "certifying_rows": stored.certifying}

    live, held = None, list[Example]()
    if request.promote == "if_better" and task.live:
        live = await state.ready_version(name, task.live)
        data, held = await resources.compute(hold_back, data, live)

    async def save_suggestions(found: Suggestions) -> None:
        await state.run(text_queries.save_suggestions, task.id, found)

    version = await fit_as_asked(data, request, resources, save_suggestions)
    version = version.with_report(**counts, seconds=time.monotonic() - began)
    comparison = (
        await compare(version, live, held, resources, task.renames_since(task.live or 0))
        if live
        else None
    )
    fitted = Fitted(live=task.live, comparison=comparison)
    saved = fit.model_copy(update={"fitted": fitted}).as_json()

    def save(db: sa.Connection, files: TaskVersion) -> None:
        queries.finish_version(db, task.id, number, files, stored.read_at)
        row_queries.save_predictions(db, task.id, version.held_out)
        version_queries.prune(db, task.id)
        if request.promote:
            queries.save_promotion(db, task.id, number, verdict(False, _CUT_OFF))
        job_queries.save(db, job.record.id, saved)

    job.report("Saving", 0)
    async with state.changing():
        assert isinstance(resources.cache, StoredFeatures)
        traces, files = Traces(list(resources.cache.removed.values())), version
        if await resources.compute(traces.are_in, version):  # They were deleted during the fit.
            files = (await forgotten(state, resources, version, traces)).version
        await state.run(save, files)
        fit.fitted, job.saved = fitted, saved
    return fitted


def _stored_rows(
    db: sa.Connection, task: StoredTask, request: FitRequest, stale_before: float
) -> _Stored:
    audits = log_queries.audits(db, task, with_waiting=True)
    fresh = (one for one in audits if one.created >= stale_before)
    held = held_out_texts(promise_queries.held_rows(db, task.id), fresh)
    rows = row_queries.page_of_rows(db, task.id)
    plain = [plain_text(row["state"]) for row in rows]
    examples = [
        Example(f"row {row['id']}", row["state"], row["label"])
        for row, text in zip(rows, plain, strict=True)
        if text not in held
    ]
    certifying, left_out = len(rows) - len(examples), held.union(plain)
    if request.use_model_labels:
        suggested = text_queries.suggestions(db, task.id, request.min_model_confidence)
        suggested += log_queries.suggestions(db, task, request.min_model_confidence)
        examples += [
            Example("a model-labelled text", text, label, by_model=True)
            for text, label in {row["state"]: row["label"] for row in suggested}.items()
            if plain_text(text) not in left_out
        ]
        left_out.update(plain_text(one.state) for one in examples if one.by_model)
    return _Stored(examples, certifying, left_out, log_queries.latest_time(db, task))

"""One fit on a running server, from the stored rows to the stored version."""

import time
from typing import Any

import sqlalchemy as sa

from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.errors import BadRequest
from bicameral.schemas.settings import FitRequest, TaskSettings
from bicameral.tasks.catalog import model_for
from bicameral.tasks.certify.evidence import held_out_texts
from bicameral.tasks.fitting.fit import fit_task
from bicameral.tasks.fitting.resources import Models, Resources, compute
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.registry.certify import certify_new_version
from bicameral.tasks.registry.comparison import compare, hold_back
from bicameral.tasks.registry.fits import Fit
from bicameral.tasks.registry.promotion import promoting, verdict
from bicameral.tasks.registry.state import State, StoredFeatures
from bicameral.tasks.rows.labels import Labels
from bicameral.tasks.store import log_queries, promise_queries, queries, row_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.text import plain_text

_CUT_OFF = "the fit was cut off before that step; certify and promote the version"


async def fit_version(state: State, models: Models, fit: Fit) -> None:
    began, name, request = time.monotonic(), fit.task.name, fit.request
    if (task := await state.task(name)).id != fit.task.id:
        return  # It was deleted, and another has its name.
    rows, certifying, read_at = await state.run(
        _stored_rows, task, request, state.stale_before(task)
    )
    data = await compute(_training_set, fit.task.settings, rows)
    people = sum(not row.by_model for row in data.rows) + len(data.outside)
    counts = {
        "unused_rows": sum("id" in row for row in rows) - people,
        "certifying_rows": certifying,
    }
    model = model_for(state.config, None, fit.task.settings.model)
    cache = StoredFeatures(state.database)
    resources = Resources(state.config, model, models, cache, fit.report, bounded=True)

    live, held = None, list[LabelledRow]()
    if request.promote == "if_better" and task.live:
        live = await state.ready_version(name, task.live)
        data, held = await compute(hold_back, data, live)
    version = await fit_task(data, request.features, resources)
    version = version.with_report(**counts, seconds=time.monotonic() - began)
    comparison = await compare(version, live, held, resources) if live else None

    def save(db: sa.Connection) -> None:
        queries.finish_version(db, task.id, fit.number, version, read_at)
        if request.promote:
            queries.save_promotion(db, task.id, fit.number, verdict(False, _CUT_OFF))

    fit.report("Saving", 0)
    async with state.changing():
        await state.run(save)
    fit.report("Certifying", 0)
    problem = await certify_new_version(state, models, task, fit.number, fit.report)
    if not request.promote:
        return
    async with promoting(state, models, task, fit.number) as promotion:
        if request.promote is True:
            outcome = await promotion.attempt(request.force, problem)
        elif promotion.task.live != task.live:
            outcome = verdict(False, "another version was made live during the fit")
        else:
            outcome = await promotion.if_better(comparison, problem)
        await state.run(queries.save_promotion, task.id, fit.number, outcome)


def _stored_rows(
    db: sa.Connection, task: StoredTask, request: FitRequest, stale_before: float
) -> tuple[list[dict[str, Any]], int, float]:
    """The rows to fit to, how many are held out to certify on, and the moment of this read."""
    audits = (one for one in log_queries.audits(db, task) if one.created >= stale_before)
    held = held_out_texts(promise_queries.held_rows(db, task.id), audits)

    def usable(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [row for row in rows if not held or plain_text(row["state"]) not in held]

    kept = usable(rows := row_queries.page_of_rows(db, task.id))
    suggested = []
    if request.use_model_labels:
        suggested = usable(log_queries.suggestions(db, task, request.min_model_confidence))
    return [*kept, *suggested], len(rows) - len(kept), log_queries.latest_time(db, task)


def _training_set(settings: TaskSettings, rows: list[dict[str, Any]]) -> TrainingSet:
    """Without the rows whose label is not an option. A model's rows have no id."""
    labels = Labels(settings, dict.fromkeys(row["label"] for row in rows if "id" in row))
    if len(options := tuple(labels.options)) < 2:
        raise BadRequest("the rows no longer have two labels")
    spelled = {label: labels.find(label) for label in {row["label"] for row in rows}}
    labelled, outside = [], []
    for row in rows:
        if (label := spelled[row["label"]]) in options:
            origin = f"row {row['id']}" if "id" in row else "a model-labelled decision"
            labelled.append(
                LabelledRow(origin, row["state"], options.index(label), "id" not in row)
            )
        elif label is not None:
            outside.append(row["state"])
    asks = settings.kind, settings.question, options, distinct_rows(labelled)
    return TrainingSet(*asks, settings.descriptions, settings.none_label, outside=sorted(outside))

"""One fit on a running server, from the stored rows to the stored version."""

import time
from typing import Any

import sqlalchemy as sa

from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.errors import BadRequest
from bicameral.jobs.fitting.fit import fit_task
from bicameral.jobs.fitting.resources import Models, Resources, compute
from bicameral.jobs.fitting.training_set import TrainingSet
from bicameral.registry.fits import Fit
from bicameral.registry.promotion import compare, hold_back, verdict
from bicameral.registry.state import State, StoredFeatures
from bicameral.tasks.catalog import model_for
from bicameral.tasks.labels import Labels
from bicameral.tasks.settings import FitRequest, TaskSettings
from bicameral.tasks.store import log_queries, queries, row_queries
from bicameral.tasks.store.queries import StoredTask
from bicameral.tasks.version import text_key


async def fit_version(state: State, models: Models, fit: Fit) -> None:
    began, name, request = time.monotonic(), fit.task.name, fit.request
    if (task := await state.task(name)).id != fit.task.id:
        return  # It was deleted, and another has its name.
    rows, certifying = await state.run(_stored_rows, task, request)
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
    promotion = None
    if live:
        promotion = await compare(version, live, held, resources)
    elif request.promote:
        promotion = verdict(
            True, "it was asked for" if request.promote is True else "none was live"
        )

    fit.report("Saving", 0)
    async with state.changing():
        if request.promote == "if_better" and (await state.task(name)).live != task.live:
            promotion = verdict(False, "another version was made live during the fit")
        await state.run(queries.finish_version, task.id, fit.number, version, promotion)


def _stored_rows(
    db: sa.Connection, task: StoredTask, request: FitRequest
) -> tuple[list[dict[str, Any]], int]:
    """The rows to fit to, and how many were left out because a certificate rests on them."""
    rows, certifying = row_queries.page_of_rows(db, task.id), queries.certified_keys(db, task)
    kept = [row for row in rows if text_key(row["state"]) not in certifying]
    suggested = []
    if request.use_model_labels:
        suggested = log_queries.suggestions(db, task, request.min_model_confidence)
    return [*kept, *suggested], len(rows) - len(kept)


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

"""One fit on a running server, from the stored rows to the stored version."""

import time
from typing import Any

from bicameral.data.labelled_rows import LabelledRow, distinct_rows
from bicameral.errors import BadRequest
from bicameral.jobs.fitting.fit import fit_task
from bicameral.jobs.fitting.resources import Models, Resources, compute
from bicameral.jobs.fitting.training_set import TrainingSet
from bicameral.registry.fits import Fit
from bicameral.registry.promotion import compare, hold_back, verdict
from bicameral.registry.state import State, StoredFeatures
from bicameral.tasks.catalog import model_for
from bicameral.tasks.settings import Labels, TaskSettings
from bicameral.tasks.store import queries


async def fit_version(state: State, models: Models, fit: Fit) -> None:
    began, name, request = time.monotonic(), fit.task.name, fit.request
    task = await state.task(name)
    rows = await state.run(queries.page_of_rows, task.id)
    data = await compute(_training_set, fit.task.settings, rows)
    unused = len(rows) - len(data.rows)
    model = model_for(state.config, None, fit.task.settings.model)
    cache = StoredFeatures(state.database)
    resources = Resources(state.config, model, models, cache, fit.report, bounded=True)

    live, held = None, list[LabelledRow]()
    if request.promote == "if_better" and task.live:
        live = await state.ready_version(name, task.live)
        data, held = await compute(hold_back, data, live)
    version = await fit_task(data, request.features, resources)
    version = version.with_report(unused_rows=unused, seconds=time.monotonic() - began)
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


def _training_set(settings: TaskSettings, rows: list[dict[str, Any]]) -> TrainingSet:
    """Without the rows whose label is not an option."""
    stored = dict.fromkeys(row["label"] for row in rows)
    labels = Labels(settings, stored)
    if len(options := tuple(labels.options)) < 2:
        raise BadRequest("the rows no longer have two labels")
    answers = {
        one: options.index(found) for one in stored if (found := labels.find(one)) in options
    }
    labelled = distinct_rows(
        LabelledRow(f"row {row['id']}", row["state"], answers[row["label"]])
        for row in rows
        if row["label"] in answers
    )
    asks = settings.kind, settings.question, options
    return TrainingSet(*asks, labelled, settings.descriptions, settings.none_label)

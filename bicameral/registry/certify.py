"""Certifies a version's error budget, on rows that a user gives or on audited decisions."""

import time
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from bicameral.decision.probability import first_maximum
from bicameral.decision.types import acceptance_score
from bicameral.errors import BadRequest, Conflict
from bicameral.jobs.fitting.predict import predict
from bicameral.jobs.fitting.resources import Models, Resources
from bicameral.registry.state import State
from bicameral.tasks.catalog import listed, model_for
from bicameral.tasks.labels import Labels
from bicameral.tasks.store import log_queries, queries, row_queries
from bicameral.tasks.store.queries import Json, StoredTask
from bicameral.tasks.upload import NewRow
from bicameral.tasks.version import TaskVersion, text_key
from bicameral.training import error_budget
from bicameral.training.error_budget import CONFIDENCE, Bound, rows_needed

Sample = list[tuple[str, str | None]]
"""Texts and their labels. An audit that was skipped has none, and so is never right."""


async def certify(
    state: State, models: Models, name: str, number: int, rows: Sequence[NewRow] | None
) -> Json:
    task = await state.task(name)
    if (max_error := task.settings.max_error) is None:
        raise Conflict(f"{name} has no error budget; set its max_error first", "max_error")
    version = await state.ready_version(name, number)
    too_early = 0
    if rows is None:
        sample, too_early = await state.run(_audited, task, number)
    else:
        sample = _spelled(
            task, version, (await state.run(row_queries.label_counts, task.id))[task.id], rows
        )
    fitted = version.fitted_keys
    if unrecorded := fitted is None:
        fitted = {
            text_key(row["state"]) for row in await state.run(row_queries.page_of_rows, task.id)
        }
    kept = [(text, label) for text, label in sample if text_key(text) not in (fitted or ())]
    if not kept:
        cause = "no audit since its fit has a label"
        cause = f"the version was fitted to all {len(sample)}" if sample else cause
        raise Conflict(f"there are no rows to certify on: {cause}; {_needed(max_error)}", "rows")

    model = model_for(state.config, version.task, task.settings.model)
    resources = Resources(state.config, model, models, bounded=True)
    results = await predict(version, [text for text, _ in kept], resources)
    if warning := next((result.warning for result in results if result.warning), None):
        raise Conflict(f"it cannot be certified: {warning}", "version")
    scores = [acceptance_score(max(one.probabilities), one.out_of_scope or 0) for one in results]
    choices = (version.task.options[first_maximum(one.probabilities)] for one in results)
    wrong = [choice != label for choice, (_, label) in zip(choices, kept, strict=True)]
    bound = error_budget.certify(np.array(scores), np.array(wrong), max_error)
    passed, skipped = bound.threshold is not None, sum(label is None for _, label in kept)
    certificate = {
        "max_error": max_error,
        "confidence": CONFIDENCE,
        "rows": len(kept),
        "left_out": len(sample) - len(kept) + too_early,
        "skipped": skipped,
        "threshold": bound.threshold,
        "coverage": bound.accepted / len(kept) if passed else 0.0,
        "errors": bound.errors if passed else 0,
        "source": "audits" if rows is None else "rows",
        "created": time.time(),
        "message": _message(bound, len(kept), max_error, skipped, unrecorded),
    }
    keys = {text_key(text) for text, _ in kept} if rows is None else set()
    async with state.changing():
        if (await state.task(name)).id != task.id:
            raise Conflict(f"{name} was replaced while it was being certified", "task")
        await state.run(queries.save_certificate, task.id, number, certificate, keys)
    return certificate


def _audited(db: sa.Connection, task: StoredTask, number: int) -> tuple[Sample, int]:
    """The audits that can certify the version, and how many others there are.

    A fit takes the audits that people have corrected, so the rest of those before it are too good.
    They count only if a certificate kept their whole run out of the fit.
    """
    fitted_at, kept_out = queries.kept_out_of(db, task.id, number)
    audits = log_queries.audits(db, task)
    usable = [one for one in audits if one.created > fitted_at or one.text_key in kept_out]
    return [(one.state, one.label) for one in usable], len(audits) - len(usable)


def _spelled(
    task: StoredTask, version: TaskVersion, stored: dict[str, int], rows: Sequence[NewRow]
) -> Sample:
    """A label may be the version's, or one that the task has gained since."""
    own = task.settings.model_copy(
        update={"kind": version.task.kind, "options": version.task.options, "descriptions": {}}
    )
    known, sample = [Labels(own), Labels(task.settings, stored)], Sample()
    for row in rows:
        if (
            label := next(filter(None, (labels.find(row.label) for labels in known)), None)
        ) is None:
            problem = f"the label {row.label[:100]!r} is neither the none_label nor an option"
            raise BadRequest(f"{row.origin}: {problem}: {listed(version.task.options)}", "rows")
        sample.append((row.state, label))
    return sample


def _needed(max_error: float) -> str:
    return f"it takes at least {rows_needed(max_error)} rows without an error"


def _message(bound: Bound, rows: int, max_error: float, skipped: int, unrecorded: bool) -> str:
    if bound.threshold is not None:
        message = (
            f"On traffic like these {rows} rows, about {bound.accepted / rows:.0%} is accepted, "
            f"and at most {max_error * 100:g}% of that is wrong, with {CONFIDENCE:.0%} confidence."
        )
    else:
        message = f"Nothing is accepted: {_needed(max_error)}."
        if bound.errors:
            message += f" Of the surest {bound.accepted}, {bound.errors} were wrong"
            message += f", which would take {rows_needed(max_error, bound.errors)} rows to allow."
        else:
            message += f" There were {rows}."
    if skipped:
        message += f" {skipped} audits have no label, and count as errors."
    if unrecorded:
        message += " The version does not record what it was fitted to: it must not be these rows."
    return message

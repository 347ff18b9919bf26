"""`promote: if_better`: holds rows back from a fit, and compares the two versions on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bicameral.data.labelled_rows import MIN_PER_LABEL
from bicameral.errors import BadRequest, Conflict
from bicameral.schemas.tasks import Promotion
from bicameral.tasks.fitting.background import predict_all
from bicameral.tasks.fitting.metrics import score
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.set_metrics import score_sets, truth_table
from bicameral.tasks.fitting.training_set import Example, TrainingSet
from bicameral.tasks.registry.promotion import verdict
from bicameral.tasks.rows.renames import Renames
from bicameral.tasks.version import TaskVersion

MIN_COMPARED = 10
MAX_COMPARED = 500


def hold_back(data: TrainingSet, live: TaskVersion) -> tuple[TrainingSet, list[Example]]:
    """Half of the rows that are new to the live version, or none if those would be too few."""
    if live.fitted_keys is None:
        return data, []
    # A model's label is no test of a version.
    seen = np.array(
        [live.was_fitted_to(row.state) or row.by_model for row in data.rows], dtype=bool
    )
    groups = data.groups
    unseen = np.setdiff1d(groups, groups[seen])
    # A label keeps the rows that a fit needs.
    spare = np.bincount(data.answers[np.unique(groups)])
    spare -= 0 if data.is_multilabel else MIN_PER_LABEL
    held: list[int] = []
    for group in np.random.default_rng(0).permutation(unseen).tolist():
        if spare[data.answers[group]] > 0 and len(held) < min(len(unseen) // 2, MAX_COMPARED):
            spare[data.answers[group]] -= 1
            held.append(group)
    if len(held) < MIN_COMPARED:
        return data, []
    kept = [data.rows[index] for index in np.flatnonzero(~np.isin(groups, held))]
    rows, names = (data.rows[group] for group in held), data.answer_names
    return replace(data, rows=kept), [Example(r.origin, r.state, names[r.answer]) for r in rows]


async def compare(
    new: TaskVersion,
    live: TaskVersion,
    rows: Sequence[Example],
    resources: Resources,
    renames: Renames,
) -> Promotion:
    """`renames` are those since the live version."""
    if live.fitted_keys is None:
        return verdict(False, "the live version does not record the rows that it was fitted to")
    if not rows:
        needed = f"at least {2 * MIN_COMPARED} rows that the live version was not fitted to"
        return verdict(False, f"comparing them takes {needed}, and there are too few")
    try:
        as_then = [row._replace(label=renames.then(row.label)) for row in rows]
        ours, theirs = (
            await _figures(new, rows, resources),
            await _figures(live, as_then, resources),
        )
    except (BadRequest, Conflict) as error:
        return verdict(False, f"they could not be compared: {error.message}")
    better = ours["log_loss"] < theirs["log_loss"] and ours["accuracy"] >= theirs["accuracy"]
    reason = (
        f"on {len(rows)} rows that neither was fitted to, it is {'' if better else 'not '}better: "
        f"accuracy {ours['accuracy']:.3f} against {theirs['accuracy']:.3f}, "
        f"log-loss {ours['log_loss']:.3f} against {theirs['log_loss']:.3f}"
    )
    return Promotion(promoted=better, reason=reason, rows=len(rows), new=ours, live=theirs)


async def _figures(
    version: TaskVersion, rows: Sequence[Example], resources: Resources
) -> dict[str, float]:
    """A label that is not one of the version's options has a probability of zero."""
    results = await predict_all(version, [row.state for row in rows], resources)
    probabilities = np.array([[*result.probabilities, 0.0] for result in results])
    options = version.task.options
    if version.task.kind == "multilabel":
        scores = score_sets(probabilities, truth_table([row.label for row in rows], options))
    else:
        answers = [options.index(r.label) if r.label in options else len(options) for r in rows]
        scores = score(probabilities, np.array(answers))
    return {"accuracy": scores.accuracy, "log_loss": scores.log_loss}

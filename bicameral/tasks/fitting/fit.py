"""Fits a task, with a server or without, and under `auto` chooses its features."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bicameral.data.labelled_rows import MIN_PER_LABEL, MIN_ROWS
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.settings import Features
from bicameral.tasks.fitting.held_out import HeldOut
from bicameral.tasks.fitting.methods import fit_on_encoder, fit_on_model, model_as_it_is
from bicameral.tasks.fitting.metrics import Floats, clearly_lower, losses, score
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import TrainingSet
from bicameral.tasks.version import TaskVersion

TRIAL_ROWS = (300, 1000)
"""The second round is run only if the model is ahead after the first, but not clearly."""
TRIAL_LABELS = 10
_UNBEATABLE = 0.95
"""Above this held-out accuracy, the trial's rows could not show the model to be clearly better."""


async def fit_task(data: TrainingSet, features: Features, resources: Resources) -> TaskVersion:
    if features == "encoder" or data.is_multilabel:
        return (await fit_on_encoder(data, resources)).version
    if features == "model":
        return (await fit_on_model(data, resources)).version
    if resources.model is None:
        version = (await fit_on_encoder(data, resources)).version
        return version.with_report(reason="the config has no language model")
    has_encoder = resources.config.encoder is not None
    encoder_learns = data.kind == "choice" or (len(data.rows) >= MIN_ROWS and data.has_two_answers)
    if not (encoder_learns if has_encoder else data.rows):
        reason = "with too few rows to learn from, the model answers as it is"
        return (await model_as_it_is(data, resources)).with_report(reason=reason)
    if not has_encoder:
        version = (await fit_on_model(data, resources)).version
        return version.with_report(reason="the config has no encoder")
    try:
        use_model, report = await _trial(data, resources)
        if use_model:
            return (await fit_on_model(data, resources)).version.with_report(**report)
    except (BadRequest, BadFile) as error:
        report = {"reason": f"the model could not be tried: {error.message}"}
    return (await fit_on_encoder(data, resources)).version.with_report(**report)


async def _trial(whole: TrainingSet, resources: Resources) -> tuple[bool, dict[str, Any]]:
    """Whether to use the model, and why. Both learn from the same rows, in the same folds."""
    # A model would win on its own labels.
    whole = replace(whole, rows=[row for row in whole.rows if not row.by_model])
    if whole.shortfall:
        raise BadRequest(
            f"it needs {MIN_ROWS} rows that people labelled, and {MIN_PER_LABEL} for each label"
        )
    first, second = (_sample(whole, rows) for rows in TRIAL_ROWS)
    use_model, report = await _round(first, resources, every_method=True)
    means = {side: figures["log_loss"] for side, figures in report["trial"].items()}
    is_ahead = means.get("model", np.inf) < means["encoder"]
    if is_ahead and not use_model and len(second.rows) > len(first.rows):
        return await _round(second, resources, every_method=False)
    return use_model, report


async def _round(
    data: TrainingSet, resources: Resources, every_method: bool
) -> tuple[bool, dict[str, Any]]:
    by_encoder = (await fit_on_encoder(data, resources)).held_out
    if by_encoder is None:
        raise BadRequest("too few of the rows differ from each other")
    trial = {"encoder": asdict(score(by_encoder.probabilities, data.answers))}
    if trial["encoder"]["accuracy"] >= _UNBEATABLE:
        reason = "the encoder is right so often that the model could not be clearly better"
        return False, {"reason": reason, "trial": trial}

    def loss(held_out: HeldOut) -> Floats:
        return losses(held_out.probabilities, data.answers[held_out.indices])

    by_model = await fit_on_model(data, resources, every_method)
    trial["model"], encoder_loss = by_model.version.task.report["held_out"], loss(by_encoder)
    # The first method is held out on all the rows, so it can show a gain that the others cannot.
    tried = [one for one in (by_model.held_out, by_model.first_held_out) if one]
    pairs = [(loss(one), encoder_loss[one.indices]) for one in tried]
    guessing = -np.log(np.bincount(data.answers)[data.answers] / len(data.answers))
    if any(clearly_lower(*pair) for pair in pairs):
        use_model, reason = True, "the model was clearly better on held-out rows"
    elif not clearly_lower(encoder_loss, guessing) and any(a.mean() < b.mean() for a, b in pairs):
        use_model, reason = True, "the encoder was no better than guessing, and the model beat it"
    else:
        use_model, reason = False, "the model was not clearly better on held-out rows"
    return use_model, {"reason": reason, "trial": trial}


def _sample(data: TrainingSet, rows: int) -> TrainingSet:
    """The commonest labels, each with its share of the trial's rows."""
    counts = np.bincount(data.answers)
    labels = sorted(
        i for i in np.argsort(-counts, kind="stable")[:TRIAL_LABELS].tolist() if counts[i]
    )
    share, draw = min(1, rows / counts[labels].sum()), np.random.default_rng(0)
    indices: list[int] = []
    for label in labels:
        own = draw.permutation(np.flatnonzero(data.answers == label))
        indices += own[: max(MIN_PER_LABEL, round(share * len(own)))].tolist()
    return data.among(sorted(indices), labels)

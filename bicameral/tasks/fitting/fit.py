"""Fits a task, and under `auto` chooses between the encoder and the language model."""

from dataclasses import asdict
from typing import Any

import numpy as np

from bicameral.data.labelled_rows import MIN_PER_LABEL, MIN_ROWS
from bicameral.errors import BadFile, BadRequest
from bicameral.schemas.settings import Features
from bicameral.tasks.fitting.encoder_fit import fit_encoder, has_two_answers
from bicameral.tasks.fitting.metrics import Floats, clearly_lower, losses, score
from bicameral.tasks.fitting.model_fit import ModelFitter
from bicameral.tasks.fitting.resources import Resources
from bicameral.tasks.fitting.training_set import HeldOut, TrainingSet
from bicameral.tasks.version import TaskVersion

TRIAL_ROWS = (300, 1000)
"""The second round is run only if the model is ahead after the first, but not clearly."""
TRIAL_LABELS = 10
_UNBEATABLE = 0.95
"""Above this held-out accuracy, the trial's rows could not show the model to be clearly better."""


async def fit_task(
    data: TrainingSet, features: Features, resources: Resources, compare: bool = True
) -> TaskVersion:
    if features == "encoder":
        return (await fit_encoder(data, resources))[0]
    if features == "model":
        return await _fit_model(data, resources, compare)
    has_encoder = resources.config.encoder is not None
    learns = data.kind == "choice" or (len(data.rows) >= MIN_ROWS and has_two_answers(data))
    if not (learns if has_encoder else data.rows):
        stock = (await ModelFitter.on(data, resources)).stock()
        return stock.with_report(
            reason="with too few rows to learn from, the model answers as it is"
        )
    if not has_encoder:
        fitted = await _fit_model(data, resources, compare)
        return fitted.with_report(reason="the config has no encoder")
    try:
        use_model, report = await _trial(data, resources, compare)
        if use_model:
            return (await _fit_model(data, resources, compare)).with_report(**report)
    except (BadRequest, BadFile) as error:
        report = {"reason": f"the model could not be tried: {error.message}"}
    return (await fit_encoder(data, resources))[0].with_report(**report)


async def _fit_model(data: TrainingSet, resources: Resources, compare: bool) -> TaskVersion:
    if data.shortfall:
        raise BadRequest(data.shortfall)
    return (await (await ModelFitter.on(data, resources)).fit(compare))[0]


async def _trial(
    whole: TrainingSet, resources: Resources, compare: bool
) -> tuple[bool, dict[str, Any]]:
    """Whether to use the model, and why. Both learn from the same rows, in the same folds."""
    if whole.shortfall:
        raise BadRequest(f"it needs {MIN_ROWS} rows, and {MIN_PER_LABEL} for each label")
    first, second = (_sample(whole, rows) for rows in TRIAL_ROWS)
    use_model, report = await _round(first, resources, compare)
    means = {side: figures["log_loss"] for side, figures in report["trial"].items()}
    is_ahead = means.get("model", np.inf) < means["encoder"]
    if is_ahead and not use_model and len(second.rows) > len(first.rows):
        return await _round(second, resources, compare=False)
    return use_model, report


async def _round(
    data: TrainingSet, resources: Resources, compare: bool
) -> tuple[bool, dict[str, Any]]:
    _, by_encoder = await fit_encoder(data, resources)
    if by_encoder is None:
        raise BadRequest("too few of the rows differ from each other")
    trial = {"encoder": asdict(score(by_encoder.probabilities, data.answers))}
    if trial["encoder"]["accuracy"] >= _UNBEATABLE:
        reason = "the encoder is right so often that the model could not be clearly better"
        return False, {"reason": reason, "trial": trial}

    def loss(held_out: HeldOut) -> Floats:
        return losses(held_out.probabilities, data.answers[held_out.indices])

    fitted, by_method = await (await ModelFitter.on(data, resources)).fit(compare)
    trial["model"], encoder_loss = fitted.task.report["held_out"], loss(by_encoder)
    tried = [by_method[method] for method in {"head", fitted.task.answerer.method}]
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

"""Fits the weights by which a stage's answers join the earlier ones, and chooses its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from bicameral.decision.narrowing import Weights
from bicameral.decision.probability import log_smoothed
from bicameral.decision.types import Distribution
from bicameral.tasks.fitting.folds import Mask, held_out
from bicameral.tasks.fitting.metrics import Floats, Ints

_MAX_BIASED_OPTIONS = 10
"""With more, a trial has too few rows of each for a bias."""
_KEPT_GAIN = 0.95


@dataclass(frozen=True)
class Case:
    """The arguments of `Weights.combine` for one row."""

    earlier: Distribution
    shown: list[int]
    opinion: Distribution
    finished: bool


def fit_weights(cases: Sequence[Case], answers: Ints) -> Weights:
    """By maximum likelihood, under a weak prior that the stage changes nothing."""
    known = [(one, a) for one, a in zip(cases, answers.tolist(), strict=True) if a in one.shown]
    if not known:
        return Weights()
    options = len(cases[0].earlier)
    biased = options if options <= _MAX_BIASED_OPTIONS else 0
    features = np.array([_features(case, biased) for case, _ in known])
    truth = np.array([np.equal(case.shown, answer) for case, answer in known], float)
    prior = np.r_[1.0, np.zeros(2 + biased)]

    def loss_and_slope(weights: Floats) -> tuple[float, Floats]:
        logprobs, offset = log_softmax(features @ weights, axis=1), weights - prior
        slope = np.einsum("ro,row->w", np.exp(logprobs) - truth, features) + offset
        return float(offset @ offset / 2 - (truth * logprobs).sum()), slope

    bounds = [(0, None)] * 3 + [(None, None)] * biased
    found = minimize(loss_and_slope, prior, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    return Weights(earlier=found[0], own=found[1], unfinished=found[2], bias=found[3:])


def _features(case: Case, biased: int) -> list[list[float]]:
    """For each option that was shown, in the order of the weights."""
    return [
        [
            log_smoothed(case.earlier[option]),
            log_smoothed(own) * case.finished,
            log_smoothed(own) * (not case.finished),
            *(float(option == other) for other in range(biased)),
        ]
        for option, own in zip(case.shown, case.opinion, strict=True)
    ]


def combined_held_out(cases: Sequence[Case], answers: Ints) -> Floats:
    """Each row's combined probabilities, by weights that were fitted without it."""

    def predict(held: Mask) -> Floats:
        weights = fit_weights([cases[i] for i in np.flatnonzero(~held)], answers[~held])
        own = (cases[index] for index in np.flatnonzero(held))
        return np.array([weights.combine(c.earlier, c.shown, c.opinion, c.finished) for c in own])

    return held_out(answers, len(cases[0].earlier), predict)


def threshold_for(confidence: Floats, count: int) -> float:
    """The highest that at most `count` of these are under."""
    return float(np.sort(confidence)[count]) if count < len(confidence) else 1.0


def least_sure_with(confidence: Floats, values: Floats) -> int:
    """How many rows, the least sure first, hold nearly all that the `values` can add up to."""
    totals = values[np.argsort(confidence, kind="stable")].cumsum()
    return int(np.argmax(totals >= _KEPT_GAIN * totals.max())) + 1


def squared_errors(probabilities: Floats, answers: Ints) -> Floats:
    """Each row's Brier score. Unlike its log-loss, no single row can decide a comparison."""
    given = probabilities[np.arange(len(answers)), answers]
    return np.asarray((probabilities**2).sum(1) - 2 * given + 1)

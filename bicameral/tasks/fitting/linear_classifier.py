"""A calibrated linear classifier: discriminant analysis with a shrunken covariance.

With few rows for each option it beats logistic regression on hidden states. It is solved here and
not by scikit-learn, so that one decomposition serves every shrinkage, in the space of the rows
when they are fewer than the features.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bicameral.tasks.fitting.calibration import ABSENT_SCORE, fit_temperature, mean_loss
from bicameral.tasks.fitting.folds import folds
from bicameral.tasks.fitting.metrics import Floats, Ints

_SHRINKAGES = (0.03, 0.1, 0.3, 0.6, 0.85, 0.97)
_MANY_ROWS = 2000


@dataclass(frozen=True)
class Linear:
    weight: NDArray[Any]
    bias: NDArray[Any]

    def scores(self, features: NDArray[np.floating[Any]]) -> Floats:
        return np.asarray(features @ self.weight.T + self.bias)

    def probabilities(self, features: Floats) -> Floats:
        return np.asarray(softmax(self.scores(features), axis=1))


def fit_classifier(
    features: Floats, answers: Ints, options: int, groups: Ints | None = None
) -> Linear:
    """The shrinkage and the temperature are those that do best on held-out folds."""
    counts = np.bincount(answers, minlength=options)
    prior = np.where(counts, np.log(np.maximum(counts, 1) / counts.sum()), ABSENT_SCORE)
    scores = np.zeros((len(_SHRINKAGES), len(answers), options))
    # With few rows, small folds keep the held-out fits close to the final one.
    for mask in folds(answers, 5 if len(answers) > _MANY_ROWS else 10, groups):
        fitted = _discriminants(features[~mask], answers[~mask], options)
        scores[:, mask] = [one.scores(features[mask]) for one in fitted]
    temperatures = [fit_temperature(one, answers, prior) for one in scores]
    losses = [mean_loss(s / t + prior, answers) for s, t in zip(scores, temperatures, strict=True)]
    best = int(np.argmin(losses))
    chosen, temperature = _discriminants(features, answers, options)[best], temperatures[best]
    return Linear(chosen.weight / temperature, chosen.bias / temperature + prior)


def _discriminants(features: Floats, answers: Ints, options: int) -> list[Linear]:
    """One for each shrinkage, without priors. An option with no rows scores the others' mean."""
    centre, spread = features.mean(0), np.maximum(features.std(0), 1e-6)
    standard = (features - centre) / spread
    members = np.eye(options)[answers]
    present = members.sum(0) > 0
    means = members.T @ standard / np.maximum(members.sum(0), 1)[:, None]
    variances, axes = _principal_axes(standard - means[answers])
    mean_variance = max(variances.sum() / features.shape[1], 1e-3)
    along = means @ axes
    classifiers = []
    for shrinkage in _SHRINKAGES:
        floor = shrinkage * mean_variance
        damped = 1 - floor / ((1 - shrinkage) * variances + floor)
        weight = (means - (along * damped) @ axes.T) / floor
        bias = -(weight * means).sum(1) / 2
        weight = (weight - weight[present].mean(0)) * present[:, None] / spread
        bias = (bias - bias[present].mean()) * present
        classifiers.append(Linear(weight, bias - weight @ centre))
    return classifiers


def _principal_axes(residuals: Floats) -> tuple[Floats, Floats]:
    """The variances, and the axes as columns, through the smaller of the two Gram matrices."""
    rows, width = residuals.shape
    gram = residuals @ residuals.T if rows < width else residuals.T @ residuals
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-9 * max(values.max(), 1)
    values, vectors = values[kept], vectors[:, kept]
    return values / rows, residuals.T @ vectors / np.sqrt(values) if rows < width else vectors

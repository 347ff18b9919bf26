"""A calibrated classifier of sentence embeddings: logistic regression, after a partial whitening.

The constants were chosen on held-out rows of Banking77's, HINT3's and VADER's training files.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from bicameral.tasks.fitting.calibration import ABSENT_SCORE, fit_temperature, mean_loss
from bicameral.tasks.fitting.folds import Mask, folds
from bicameral.tasks.fitting.linear_classifier import Linear
from bicameral.tasks.fitting.metrics import Floats, Ints

_WHITENING = 0.2
_NAME_WEIGHT = 6.0
"""A name counts as this many rows. It is what generalises to wordings that no row has."""
_INVERSE_PENALTIES = (10.0, 1.0)
_FEW_OPTIONS = 10
"""With more options than this, the stronger penalty never won, and is not tried."""
_DEFAULT_TEMPERATURE = 0.5
_MIN_HELD_OUT = 10
_MANY_ROWS = 2000
_PRIOR_GAIN = 0.9
"""Labels' frequencies count only if they cut the held-out loss to this share of what it was."""


@dataclass(frozen=True)
class Labelled:
    features: NDArray[np.floating[Any]]
    answers: Ints


@dataclass(frozen=True)
class Fitted:
    classifier: Linear
    held_out: Floats | None
    """Each row's probabilities from a fit without it, if there were rows enough."""


def fit_embeddings(
    rows: Labelled,
    names: Labelled,
    groups: Ints,
    options: int,
    advance: Callable[[float], None] = lambda _: None,
) -> Fitted:
    """`names` are rows made of the options' names and descriptions. They are in every fold."""

    def fit(kept: slice | Mask, inverse_penalty: float) -> Linear:
        features = np.vstack([rows.features[kept], names.features])
        answers = np.concatenate([rows.answers[kept], names.answers])
        weights = np.ones(len(answers))
        weights[len(answers) - len(names.answers) :] = _NAME_WEIGHT
        return _logistic(Labelled(features, answers), weights, options, inverse_penalty)

    counts = np.bincount(rows.answers, minlength=options)
    named = np.bincount(names.answers, minlength=options)
    absent = np.where(counts + named, 0.0, ABSENT_SCORE)
    if len(np.unique(groups)) < _MIN_HELD_OUT:
        whole = fit(slice(None), _INVERSE_PENALTIES[0])
        return Fitted(_tempered(whole, _DEFAULT_TEMPERATURE, absent), None)

    masks = list(folds(rows.answers, 5 if len(groups) > _MANY_ROWS else 10, groups))
    penalties = _INVERSE_PENALTIES[: 1 if options > _FEW_OPTIONS else None]
    # How often a label was written down says little of live traffic, so labels count equally
    # unless the texts alone cannot tell them apart.
    priors = {1.0: absent, 1 / _PRIOR_GAIN: absent + np.log(np.maximum(counts + named, 1))}
    candidates = []
    for penalty in penalties:
        scores = np.zeros((len(groups), options))
        for mask in masks:
            scores[mask] = fit(~mask, penalty).scores(rows.features[mask])
            advance(1 / (len(masks) * len(penalties) + 1))
        for handicap, prior in priors.items():
            temperature = fit_temperature(scores, rows.answers, prior)
            loss = mean_loss(final := scores / temperature + prior, rows.answers)
            candidates.append((loss * handicap, penalty, temperature, prior, final))
    _, penalty, temperature, prior, final = min(candidates, key=lambda one: one[0])
    classifier = _tempered(fit(slice(None), penalty), temperature, prior)
    return Fitted(classifier, softmax(final, axis=1))


def _tempered(linear: Linear, temperature: float, prior: Floats) -> Linear:
    return Linear(linear.weight / temperature, linear.bias / temperature + prior)


def _logistic(rows: Labelled, weights: Floats, options: int, inverse_penalty: float) -> Linear:
    """An option with no rows scores the others' mean."""
    features, answers = rows.features, rows.answers
    weight, bias = np.zeros((options, features.shape[1])), np.zeros(options)
    if len(np.unique(answers)) < 2:
        return Linear(weight, bias)
    centre = features.mean(0)
    whitening = _whitening(features - centre, answers)
    model = LogisticRegression(C=inverse_penalty, max_iter=300)
    totals = np.bincount(answers, weights)
    balanced = weights / totals[answers] * totals[totals > 0].mean()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit((features - centre) @ whitening, answers, sample_weight=balanced)
    # With two classes, scikit-learn keeps only the difference of their scores.
    halves = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1.0])
    weight[model.classes_] = halves[:, None] * model.coef_ @ whitening.T
    bias[model.classes_] = halves * model.intercept_
    return Linear(weight, bias - weight @ centre)


def _whitening(centred: Floats, answers: Ints) -> Floats:
    """Shrinks the directions in which one label's rows differ from each other."""
    residuals = centred.copy()
    for answer in np.unique(answers):
        residuals[answers == answer] -= centred[answers == answer].mean(0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    relative = np.maximum(variances, 0) / max(variances.mean(), 1e-9)
    axes = axes / np.sqrt(1 - _WHITENING + _WHITENING * relative)
    return np.asarray(axes / max(np.sqrt(((centred @ axes) ** 2).sum(1).mean()), 1e-6))

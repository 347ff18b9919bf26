"""How good a set of probabilities is, given the true answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import brier_score_loss, precision_recall_fscore_support

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

BINS = 15
TOLERATED_ERROR = 0.05
MIN_PROBABILITY = 1e-15
_CONFUSIONS = 10
_COVERAGE_STEPS = 20


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    rows: int


@dataclass(frozen=True)
class Scores:
    """Intervals are at 95%."""

    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    log_loss: float
    log_loss_interval: tuple[float, float]
    brier: float
    calibration_error: float
    decidable: float
    """The largest share of rows, surest first, of which at most 5% are wrong."""


def losses(probabilities: Floats, answers: Ints) -> Floats:
    """The log-loss of each row. scikit-learn gives only the mean, which has no interval."""
    given = probabilities[np.arange(len(answers)), answers]
    return np.asarray(-np.log(np.maximum(given, MIN_PROBABILITY)))


def outcomes(probabilities: Floats, answers: Ints) -> tuple[Floats, NDArray[np.bool_]]:
    """Each row's top probability, and whether that is the true answer's."""
    return probabilities.max(1), probabilities.argmax(1) == answers


def reliability(confidence: Floats, right: NDArray[np.bool_]) -> list[Bin]:
    """Bins by confidence. scikit-learn's calibration_curve does not give their sizes."""
    bins = np.clip(np.ceil(confidence * BINS), 1, BINS)
    members = (bins == number for number in np.unique(bins))
    return [Bin(float(confidence[m].mean()), float(right[m].mean()), int(m.sum())) for m in members]


def score(probabilities: Floats, answers: Ints) -> Scores:
    labels = range(probabilities.shape[1])
    brier = float(brier_score_loss(answers, probabilities, labels=labels, scale_by_half=False))
    return scores_of(*outcomes(probabilities, answers), losses(probabilities, answers), brier)


def scores_of(confidence: Floats, right: NDArray[np.bool_], loss: Floats, brier: float) -> Scores:
    rows, bins = len(right), reliability(confidence, right)
    interval = stats.binomtest(int(right.sum()), rows).proportion_ci(method="wilson")
    margin = 1.96 * loss.std(ddof=min(1, rows - 1)) / np.sqrt(rows)
    return Scores(
        rows=rows,
        accuracy=float(right.mean()),
        accuracy_interval=(float(interval.low), float(interval.high)),
        log_loss=float(loss.mean()),
        log_loss_interval=(float(max(0, loss.mean() - margin)), float(loss.mean() + margin)),
        brier=brier,
        calibration_error=sum(one.rows * abs(one.confidence - one.accuracy) for one in bins) / rows,
        decidable=_decidable(confidence, right),
    )


def label_scores(chosen: Ints, answers: Ints, labels: Sequence[str]) -> list[dict[str, Any]]:
    """Returns each label's rows, precision and recall.

    Precision is None for a label that was never chosen, and recall for one with no rows.
    """
    precision, recall, _, rows = precision_recall_fscore_support(
        answers, chosen, labels=range(len(labels)), zero_division=np.nan
    )
    return [
        {
            "label": label,
            "rows": int(rows[i]),
            "precision": None if np.isnan(precision[i]) else float(precision[i]),
            "recall": None if np.isnan(recall[i]) else float(recall[i]),
        }
        for i, label in enumerate(labels)
    ]


def confusions(chosen: Ints, answers: Ints, labels: Sequence[str]) -> list[dict[str, Any]]:
    """The commonest mistakes. Ties keep the rows' order, which a confusion matrix would lose."""
    wrong = chosen != answers
    pairs = Counter(zip(answers[wrong].tolist(), chosen[wrong].tolist(), strict=True))
    return [
        {"label": labels[answer], "choice": labels[choice], "rows": rows}
        for (answer, choice), rows in pairs.most_common(_CONFUSIONS)
    ]


def error_by_coverage(confidence: Floats, right: NDArray[np.bool_]) -> list[dict[str, float]]:
    """Points for a plot: the error among the surest rows, at each twentieth of them."""
    _, accepted, wrong = error_curve(confidence, ~right)
    steps = np.searchsorted(accepted, np.linspace(0, len(right), _COVERAGE_STEPS + 1)[1:])
    return [
        {"coverage": float(accepted[i] / len(right)), "error": float(wrong[i] / accepted[i])}
        for i in np.unique(steps)
    ]


def order_bias(probabilities: Floats, when_reversed: Floats) -> tuple[float, float]:
    """The share of rows whose choice changes, and the mean of each row's largest shift.

    Both arrays have the options in the same order.
    """
    changed = probabilities.argmax(1) != when_reversed.argmax(1)
    return float(changed.mean()), float(np.abs(probabilities - when_reversed).max(1).mean())


def clearly_lower(loss: Floats, other: Floats) -> bool:
    """Whether paired losses are lower, by a one-sided test at 95%."""
    gain = other - loss
    return bool(gain.mean() > 1.645 * gain.std(ddof=1) / np.sqrt(len(gain)))


def _decidable(confidence: Floats, right: NDArray[np.bool_]) -> float:
    _, accepted, wrong = error_curve(confidence, ~right)
    return float(accepted[wrong <= TOLERATED_ERROR * accepted].max(initial=0) / len(right))


def error_curve(scores: Floats, wrong: NDArray[np.bool_]) -> tuple[Floats, Ints, Ints]:
    """Each distinct score from the highest down, the rows at or above it, and their errors.

    scikit-learn's curves refuse the score -inf, which a row that is out of scope can have.
    """
    thresholds, group = np.unique(-scores, return_inverse=True)
    rows, errors = np.bincount(group), np.bincount(group, wrong).astype(np.int64)
    return -thresholds, rows.cumsum(), errors.cumsum()

"""How good a set of probabilities is, given the true answers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

BINS = 15
TOLERATED_ERROR = 0.05
_LEAST_PROBABILITY = 1e-15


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
    given = probabilities[np.arange(len(answers)), answers]
    return np.asarray(-np.log(np.maximum(given, _LEAST_PROBABILITY)))


def reliability(probabilities: Floats, answers: Ints) -> list[Bin]:
    """The bins of equal width that have any rows, by the top probability."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == answers
    bins = np.clip(np.ceil(confidence * BINS), 1, BINS)
    members = (bins == number for number in np.unique(bins))
    return [Bin(float(confidence[m].mean()), float(right[m].mean()), int(m.sum())) for m in members]


def score(probabilities: Floats, answers: Ints) -> Scores:
    rows, right = len(answers), probabilities.argmax(1) == answers
    interval = stats.binomtest(int(right.sum()), rows).proportion_ci(method="wilson")
    loss = losses(probabilities, answers)
    margin = 1.96 * loss.std(ddof=min(1, rows - 1)) / np.sqrt(rows)
    truth = np.eye(probabilities.shape[1])[answers]
    gaps = (
        one.rows * abs(one.confidence - one.accuracy) for one in reliability(probabilities, answers)
    )
    return Scores(
        rows=rows,
        accuracy=float(right.mean()),
        accuracy_interval=(float(interval.low), float(interval.high)),
        log_loss=float(loss.mean()),
        log_loss_interval=(float(max(0, loss.mean() - margin)), float(loss.mean() + margin)),
        brier=float(((probabilities - truth) ** 2).sum(1).mean()),
        calibration_error=sum(gaps) / rows,
        decidable=_decidable(probabilities.max(1), right),
    )


def _decidable(confidence: Floats, right: NDArray[np.bool_]) -> float:
    order = np.argsort(-confidence, kind="stable")
    taken = np.arange(1, len(order) + 1)
    # A threshold cannot part rows of equal confidence.
    can_stop = np.append(np.diff(confidence[order]) < 0, True)
    within = np.cumsum(~right[order]) <= TOLERATED_ERROR * taken
    return float(taken[can_stop & within].max(initial=0) / len(order))

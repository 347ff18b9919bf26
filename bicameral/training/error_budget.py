"""Certifies a threshold above which at most a given share of decisions is wrong.

Thresholds are tested from strict to loose, in an order that does not depend on which rows are
wrong, and testing stops at the first failure. So the tests together keep the confidence of one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from bicameral.training.metrics import Floats, error_curve

CONFIDENCE = 0.9
_FIRST_COVERAGE = 0.2
"""Fewer rows than this share could fail on one unlucky error, and so end the whole sequence."""
_STEP = 0.01
_ROUNDING = 1e-5
"""A text's score varies a little with its batch, and one at the threshold must stay accepted."""


@dataclass(frozen=True)
class Bound:
    threshold: float | None
    """The lowest score that is accepted. None if no threshold passed."""
    accepted: int
    errors: int
    """With no threshold, these two are of the strictest test, which failed."""


def within_budget(errors: int, rows: int, max_error: float) -> bool:
    """Whether the one-sided Clopper-Pearson upper bound is at most `max_error`."""
    return errors < rows and bool(bdtr(errors, rows, max_error) <= 1 - CONFIDENCE)


def rows_needed(max_error: float, errors: int = 0) -> int:
    """The fewest accepted rows that pass with this many errors."""
    low, high = errors, math.ceil((2 * errors + 5) / max_error)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if within_budget(errors, middle, max_error) else (middle, high)
    return high


def certify(scores: Floats, wrong: NDArray[np.bool_], max_error: float) -> Bound:
    count = len(scores)
    first = max(rows_needed(max_error), math.ceil(_FIRST_COVERAGE * count))
    if count < first:
        return Bound(None, count, int(wrong.sum()))
    thresholds, accepted, errors = error_curve(scores, wrong)
    sizes = [*range(first, count, math.ceil(_STEP * count)), count]
    passed = None
    # Rows with equal scores are accepted together.
    for threshold in thresholds[np.unique(np.searchsorted(accepted, sizes))] - _ROUNDING:
        index = np.searchsorted(-thresholds, -threshold, side="right") - 1
        counts = int(accepted[index]), int(errors[index])
        if not within_budget(counts[1], counts[0], max_error):
            return passed or Bound(None, *counts)
        passed = Bound(float(threshold), *counts)
    assert passed is not None
    return passed

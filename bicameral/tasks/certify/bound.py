"""The statistics of a promise: the thresholds that exact binomial tests allow. Arrays in and out.

`risk` is the chance of a false promise that a function may spend.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

CONFIDENCE = 0.9
_FIRST_RISK = 0.06
_STARTS = {0.1: 0.15, 0.2: 0.2, 0.5: 0.55, 1.0: 0.1}
"""Each share of the rows at which testing starts afresh, and its part of the risk."""
_STEP = 0.01
_ROUNDING = 1e-5
"""A text's score varies a little with its batch, and must stay on its side of a threshold."""


@dataclass(frozen=True)
class Check:
    """A promise that at most `limit` of the accepted `members` are `wrong`."""

    limit: float
    members: Mask
    wrong: Mask
    name: str = "answers"
    """As a message says it."""
    label: str | None = None
    """The one of a set's labels that it is about."""


@dataclass(frozen=True)
class Test:
    """The rows at or above a threshold, and how many of them were wrong."""

    threshold: float
    rows: int
    errors: int
    check: int = 0
    """The index of the check that came nearest to failing, whose rows these are."""


def attempt_risk(earlier_attempts: int) -> float:
    """The risk of a version's next attempt. Over all attempts, it adds up to 1 - CONFIDENCE."""
    if earlier_attempts == 0:
        return _FIRST_RISK
    return (1 - CONFIDENCE - _FIRST_RISK) / (earlier_attempts * (earlier_attempts + 1))


def within_limit(errors: int, rows: int, limit: float, risk: float) -> bool:
    """Whether the one-sided Clopper-Pearson upper bound on the error is at most `limit`."""
    return errors < rows and bool(bdtr(errors, rows, limit) <= risk)


def chance_of_so_many(errors: int, rows: int, limit: float) -> float:
    """The chance of that many errors or more, if the true error is `limit`."""
    return float(bdtrc(errors - 1, rows, limit)) if errors else 1.0


def rows_needed(limit: float, risk: float) -> int:
    """The fewest rows that pass, if none of them is wrong."""
    return math.ceil(math.log(risk) / math.log(1 - limit))


def joint_tests(
    scores: Floats, checks: Sequence[Check], risk: float
) -> tuple[list[Test], list[Test]]:
    """The thresholds that pass every check, and those that fail one, from strict to loose.

    This is Learn-then-Test with Wiens's fallback procedure. A test that passes hands its risk on
    to the next, and one that fails loses it. Which tests are made does not depend on `wrong`.
    The checks need not share the risk, since a false pass takes a false pass of a broken one.
    """
    passed: list[Test] = []
    failed: list[Test] = []
    order, limits = np.argsort(-scores), np.array([check.limit for check in checks])
    thresholds, sizes = _candidates(scores[order])
    members = np.array([one.members[order].cumsum()[sizes - 1] for one in checks])
    wrong = np.array([(one.members & one.wrong)[order].cumsum()[sizes - 1] for one in checks])
    starts, in_hand = dict(_STARTS), 0.0
    for threshold, size, rows, errors in zip(thresholds, sizes, members.T, wrong.T, strict=True):
        for share in [share for share in starts if share * len(scores) <= size]:
            in_hand += risk * starts.pop(share)
        if not in_hand or bdtr(0, rows, limits).max() > in_hand:
            continue  # Not even rows that are all right could pass.
        worst = int(np.argmax(bdtr(errors, rows, limits)))
        test = Test(float(threshold), int(rows[worst]), int(errors[worst]), worst)
        if within_limit(test.errors, test.rows, limits[worst], in_hand):
            passed.append(test)
        else:
            failed.append(test)
            in_hand = 0.0
    return passed, failed


def _candidates(ranked: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """A threshold for each hundredth of the rows, and how many reach it. Ties reach it together."""
    shares = np.arange(_STEP, 1 + _STEP / 2, _STEP)
    sizes = np.unique(np.ceil(shares * len(ranked) - 1e-6).astype(int))
    thresholds = np.unique(ranked[sizes[sizes > 0] - 1])[::-1] - _ROUNDING
    return thresholds, np.searchsorted(-ranked, -thresholds, side="right")


def recall_threshold(
    miss_scores: Floats, doubtful: Mask, rows: int, min_recall: float, risk: float
) -> float:
    """The lowest score at which other answers may be accepted, for a label to keep its recall.

    `rows` have the label. `miss_scores` are those of its rows that got another answer. A doubtful
    one is not among `rows`, and joins them only once it is missed. Infinite if `rows` are too few.
    """
    if not within_limit(0, rows, 1 - min_recall, risk):
        return math.inf
    order = np.argsort(-miss_scores)
    misses, counted = np.arange(1, len(order) + 1), rows + doubtful[order].cumsum()
    too_many = order[bdtr(misses, counted, 1 - min_recall) > risk]
    return float(miss_scores[too_many[0]]) + _ROUNDING if len(too_many) else 0.0

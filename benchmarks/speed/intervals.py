"""An interval for the ratio or difference of two sides, from rounds in which they took turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.stats import t

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def difference(ours: Sequence[float], other: Sequence[float]) -> Interval:
    """Student's t over the rounds. One round gives no bounds."""
    each = [a - b for a, b in zip(ours, other, strict=True)]
    mean, count, margin = fmean(each), len(each), math.inf
    if count > 1:
        margin = t.ppf((1 + _CONFIDENCE) / 2, count - 1) * stdev(each) / math.sqrt(count)
    return Interval(mean, mean - margin, mean + margin)


def ratio(ours: Sequence[float], other: Sequence[float]) -> Interval:
    logs = difference([*map(math.log, ours)], [*map(math.log, other)])
    return Interval(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))

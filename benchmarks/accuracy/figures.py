"""Shares and means as the page prints them, with intervals at 95%."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.pages import filled
from bicameral.tasks.fitting.metrics import reliability

section = partial(filled, Path(__file__).with_name("page"))
_RESAMPLES = 5000


def share(hits: Any, digits: int = 2) -> str:
    """With Wilson's interval."""
    if not len(hits):
        return "-"
    low, high = stats.binomtest(int(np.sum(hits)), len(hits)).proportion_ci(method="wilson")
    return _with_interval(float(np.mean(hits)), low, high, digits)


def ratio(values: Any, whole: Any = None, digits: int = 2) -> str:
    """The ratio of the sums, or the mean, with a paired bootstrap interval."""
    values = np.asarray(values, float)
    whole = np.ones(len(values)) if whole is None else np.asarray(whole, float)
    samples = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    low, high = np.quantile(values[samples].sum(1) / whole[samples].sum(1), [0.025, 0.975])
    return _with_interval(values.sum() / whole.sum(), low, high, digits)


def gain(hits: Any, other: Any, digits: int = 2) -> str:
    """The difference in accuracy on the same rows."""
    return ratio(np.subtract(hits, other, dtype=float), digits=digits)


def calibration_error(confidence: Any, hits: Any) -> str:
    bins = reliability(np.asarray(confidence), np.asarray(hits, bool))
    return f"{sum(one.rows * abs(one.confidence - one.accuracy) for one in bins) / len(hits):.2f}"


def _with_interval(value: float, low: float, high: float, digits: int) -> str:
    return f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"

"""Shares and ratios as the tables print them, with intervals at 95%."""

from typing import Any

import numpy as np
from scipy import stats


def share(hits: Any, digits: int = 3) -> str:
    """With Wilson's interval."""
    if not len(hits):
        return "-"
    low, high = stats.binomtest(int(np.sum(hits)), len(hits)).proportion_ci(method="wilson")
    return _with_interval(float(np.mean(hits)), low, high, digits)


def ratio(values: Any, whole: Any = None, digits: int = 3) -> str:
    """The ratio of the sums, or the mean, with a paired bootstrap interval."""
    values = np.asarray(values, float)
    whole = np.ones(len(values)) if whole is None else np.asarray(whole, float)
    samples = np.random.default_rng(0).integers(len(values), size=(10_000, len(values)))
    low, high = np.quantile(values[samples].sum(1) / whole[samples].sum(1), [0.025, 0.975])
    return _with_interval(values.sum() / whole.sum(), low, high, digits)


def _with_interval(value: float, low: float, high: float, digits: int) -> str:
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"

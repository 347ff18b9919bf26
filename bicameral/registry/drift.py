"""Whether live traffic is significantly worse than the rows that a certificate rests on."""

import math
from collections.abc import Collection
from statistics import NormalDist
from typing import Any

# A task is looked at again and again, so the level is far stricter than for a single test.
_LEVEL = 0.001
_MIN_DECISIONS = 50


def drift_reason(
    certificate: dict[str, Any], passed: Collection[bool], wrong: Collection[bool]
) -> str | None:
    """`passed` is of recent decisions, and `wrong` of the accepted ones that were audited."""
    if wrong and _binomial_tail(sum(wrong), len(wrong), certificate["max_error"]) < _LEVEL:
        found = f"{sum(wrong)} of {len(wrong)} audited decisions that were accepted are wrong"
        return f"{found}, against a budget of {certificate['max_error']:.1%}"
    rows, coverage = certificate["rows"], certificate["coverage"]
    if len(passed) < _MIN_DECISIONS or (share := sum(passed) / len(passed)) >= coverage:
        return None
    pooled = (sum(passed) + coverage * rows) / (len(passed) + rows)
    spread = math.sqrt(pooled * (1 - pooled) * (1 / len(passed) + 1 / rows))
    if NormalDist().cdf((share - coverage) / spread) >= _LEVEL:
        return None
    return f"{share:.1%} of the last {len(passed)} decisions were accepted, against {coverage:.1%}"


def _binomial_tail(errors: int, rows: int, rate: float) -> float:
    """The chance of that many errors or more."""
    from scipy.special import bdtrc

    return float(bdtrc(errors - 1, rows, rate))

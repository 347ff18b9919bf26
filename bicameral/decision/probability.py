"""Arithmetic on distributions."""

import math
from collections.abc import Iterable, Sequence

from bicameral.decision.types import Distribution
from bicameral.errors import EngineFault

_MIN_PROBABILITY = 1e-30
_SMOOTHING = 1e-6


def normalise(weights: Iterable[float]) -> Distribution:
    weights = list(weights)
    total = math.fsum(weights)
    if not 0 < total < math.inf:
        raise EngineFault("the model gave the options no usable probabilities")
    return [weight / total for weight in weights]


def softmax(scores: Sequence[float], temperature: float = 1.0) -> Distribution:
    top = max(scores)
    return normalise(math.exp((score - top) / temperature) for score in scores)


def temper(probabilities: Distribution, temperature: float) -> Distribution:
    return softmax([math.log(p) if p > 0 else -math.inf for p in probabilities], temperature)


def first_maximum(values: Sequence[float]) -> int:
    return max(range(len(values)), key=values.__getitem__)


def log_floored(probability: float) -> float:
    return math.log(max(probability, _MIN_PROBABILITY))


def log_smoothed(probability: float) -> float:
    """For combining answers: no single one can rule an option out."""
    return math.log(probability + _SMOOTHING)

"""The adaptive types: each sequence's strength, worked out from its earlier passes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_FLOAT = r"([-+]?(?:\d{1,9}\.?\d{0,18}|\.\d{1,18})(?:e[-+]?\d{1,2})?)"
_CONFIDENCE_THRESHOLD = 6.0
_MAX_K = 1000


@dataclass(frozen=True)
class Step:
    """The state after one pass. `factor` times the request's strength is the next pass's."""

    factor: float = 0.0
    confidence_sum: float = 0.0
    confidence_count: int = 0


def _logistic(x: float) -> float:
    return 0.5 * (1 + math.tanh(x / 2))


@dataclass(frozen=True)
class ProbeRule:
    temperature: float = 20.0
    bias: float = 6.0
    mid_reflect: bool = False

    def after(self, score: float) -> Step:
        if self.mid_reflect:
            return Step(3 - 4 * _logistic(abs(score - 2.5)))
        return Step(1 - 2 * _logistic((score - self.bias) / self.temperature))


@dataclass(frozen=True)
class ConfidenceRule:
    k: int = 5

    def after(self, before: Step, top_probabilities: Sequence[float], at_delimiter: bool) -> Step:
        confidence = -sum(math.log(p + 1e-6) for p in top_probabilities) / len(top_probabilities)
        total, count = before.confidence_sum + confidence, before.confidence_count + 1
        factor = float(total / count > _CONFIDENCE_THRESHOLD)
        return Step(factor) if at_delimiter else Step(factor, total, count)


def adaptive_rule(kind: str) -> ProbeRule | ConfidenceRule | None:
    if kind in ("probe_last_token", "probe_last_token_mid_reflect"):
        return ProbeRule(mid_reflect=kind.endswith("mid_reflect"))
    if found := re.fullmatch(f"probe_last_token_temp_{_FLOAT}_bias_{_FLOAT}", kind, re.ASCII):
        return ProbeRule(float(found[1]), float(found[2])) if float(found[1]) else None
    if found := re.fullmatch(r"step_confidence(?:_k_(\d{1,9}))?", kind, re.ASCII):
        k = int(found[1] or ConfidenceRule.k)
        return ConfidenceRule(k) if 1 <= k <= _MAX_K else None
    return None

"""The answer of a `multilabel` question. It is stored and compared as one label: a JSON list."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache


def join_labels(labels: Iterable[str]) -> str:
    return json.dumps(sorted(set(labels)), ensure_ascii=False)


@lru_cache(1 << 16)
def split_labels(label: str) -> tuple[str, ...]:
    return tuple(json.loads(label))


def shown_label(label: str, is_multilabel: bool) -> str | list[str]:
    """As a reply has it."""
    return list(split_labels(label)) if is_multilabel else label


def chosen(options: Sequence[str], probabilities: Iterable[float]) -> list[str]:
    return [option for option, p in zip(options, probabilities, strict=True) if p > 0.5]


def set_probability(probabilities: Iterable[float]) -> float:
    """That each of the labels is rightly given or left out, if they are independent."""
    return math.prod(max(p, 1 - p) for p in probabilities)

"""What a question's probabilities say as one answer."""

from collections.abc import Sequence
from typing import NamedTuple

from bicameral.config.types import Kind
from bicameral.schemas.label_sets import chosen, join_labels, set_probability


class Answer(NamedTuple):
    label: str
    """Under `multilabel`, the set as one label."""
    probability: float
    margin: float
    """How far it is from being another answer, from 0 to 1."""


def answer_of(kind: Kind, options: Sequence[str], probabilities: Sequence[float]) -> Answer:
    if kind == "multilabel":
        label, margin = chosen(options, probabilities), min(abs(2 * p - 1) for p in probabilities)
        return Answer(join_labels(label), set_probability(probabilities), margin)
    runner_up, top = sorted(probabilities)[-2:]
    return Answer(options[probabilities.index(top)], top, top - runner_up)

"""Cross-validation: predictions for each row from a fit that did not see it."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from bicameral.training.metrics import Floats, Ints

Mask = NDArray[np.bool_]
FOLDS = 5


def folds(answers: Ints, count: int = FOLDS) -> Iterator[Mask]:
    """Stratified folds, as masks of the held-out rows."""
    # StratifiedKFold refuses more folds than any label has rows, and a task may have 3 of each.
    shuffled = np.random.default_rng(0).permutation(len(answers))
    dealt = np.empty(len(answers), dtype=int)
    dealt[shuffled[np.argsort(answers[shuffled], kind="stable")]] = np.arange(len(answers)) % count
    return (dealt == fold for fold in range(min(count, len(answers))))


def held_out(answers: Ints, options: int, predict: Callable[[Mask], Floats]) -> Floats:
    """Every row's probabilities from a fit without it. `predict` gets the held-out rows' mask."""
    probabilities = np.zeros((len(answers), options))
    for mask in folds(answers):
        probabilities[mask] = predict(mask)
    return probabilities

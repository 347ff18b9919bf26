"""Cross-validation: predictions for each row from a fit that did not see it."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from bicameral.tasks.fitting.metrics import Floats, Ints

Mask = NDArray[np.bool_]
FOLDS = 5


def folds(answers: Ints, count: int = FOLDS, groups: Ints | None = None) -> Iterator[Mask]:
    """Stratified folds, as masks of the held-out rows. A group has one answer and one fold."""
    if groups is not None:
        _, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
        return (mask[member_of] for mask in folds(answers[first], count))
    # StratifiedKFold refuses more folds than any label has rows, and a task may have 3 of each.
    shuffled = np.random.default_rng(0).permutation(len(answers))
    dealt = np.empty(len(answers), dtype=int)
    dealt[shuffled[np.argsort(answers[shuffled], kind="stable")]] = np.arange(len(answers)) % count
    return (dealt == fold for fold in range(min(count, len(answers))))


def held_out(
    answers: Ints, options: int, predict: Callable[[Mask], Floats], groups: Ints | None = None
) -> Floats:
    """Every row's probabilities from a fit without it. `predict` gets the held-out rows' mask."""
    probabilities = np.zeros((len(answers), options))
    for mask in folds(answers, groups=groups):
        probabilities[mask] = predict(mask)
    return probabilities

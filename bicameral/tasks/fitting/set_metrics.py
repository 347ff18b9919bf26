"""How good independent probabilities are, given each row's true labels as [rows, options]."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicameral.schemas.label_sets import split_labels
from bicameral.tasks.fitting.metrics import MIN_PROBABILITY, Floats, Scores, scores_of

Truth = NDArray[np.bool_]


def truth_table(labels: Sequence[str], options: Sequence[str]) -> Truth:
    """From each row's set. One more column is for the labels that are not among the options."""
    places = {option: place for place, option in enumerate(options)}
    truth = np.zeros((len(labels), len(options) + 1), bool)
    for row, label in enumerate(labels):
        truth[row, [places.get(one, -1) for one in split_labels(label)]] = True
    return truth


def set_outcomes(probabilities: Floats, truth: Truth) -> tuple[Floats, Truth]:
    """The probability of each row's answer as a whole, and whether all of it is right."""
    confidence = np.maximum(probabilities, 1 - probabilities).prod(1)
    return confidence, np.asarray(((probabilities > 0.5) == truth).all(1))


def score_sets(probabilities: Floats, truth: Truth) -> Scores:
    """Accuracy and calibration are those of the whole set. The losses are summed over labels."""
    given = np.where(truth, probabilities, 1 - probabilities)
    loss = -np.log(np.maximum(given, MIN_PROBABILITY)).sum(1)
    brier = float(((1 - given) ** 2).sum(1).mean())
    return scores_of(*set_outcomes(probabilities, truth), loss, brier)


def set_figures(probabilities: Floats, truth: Truth) -> dict[str, Any]:
    given = probabilities > 0.5
    micro_f1 = 2 * (given & truth).sum() / max(1, given.sum() + truth.sum())
    return asdict(score_sets(probabilities, truth)) | {"micro_f1": float(micro_f1)}


def set_label_scores(
    probabilities: Floats, truth: Truth, labels: Sequence[str]
) -> list[dict[str, Any]]:
    """As `metrics.label_scores`."""
    given = probabilities > 0.5
    counts = (one.sum(0).tolist() for one in (truth, given, given & truth))
    return [
        {
            "label": label,
            "rows": rows,
            "precision": right / times if times else None,
            "recall": right / rows if rows else None,
        }
        for label, rows, times, right in zip(labels, *counts, strict=True)
    ]

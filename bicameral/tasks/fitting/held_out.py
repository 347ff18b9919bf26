"""A fit's answers to rows that it did not see, and what its report says of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bicameral.tasks.fitting import metrics, set_metrics
from bicameral.tasks.fitting.folds import Mask
from bicameral.tasks.fitting.metrics import Floats, Ints


@dataclass(frozen=True)
class HeldOut:
    """Probabilities for some of the rows, each from a fit that did not see it."""

    indices: Ints
    probabilities: Floats

    def of_rows(self, indices: Ints) -> Floats:
        """The probabilities of those rows, which must be among its own."""
        places = {row: place for place, row in enumerate(self.indices.tolist())}
        return np.asarray(self.probabilities[[places[row] for row in indices.tolist()]])


def held_out_figures(
    held_out: HeldOut, targets: Mask, options: Sequence[str], is_multilabel: bool
) -> dict[str, Any]:
    """`targets` is [all the rows, options]."""
    found, truth = held_out.probabilities, targets[held_out.indices]
    if is_multilabel:
        scores, outcomes = (
            set_metrics.set_figures(found, truth),
            set_metrics.set_outcomes(found, truth),
        )
        labels, confusions = set_metrics.set_label_scores(found, truth, options), []
    else:
        chosen, answers = found.argmax(1), truth.argmax(1)
        scores, outcomes = asdict(metrics.score(found, answers)), metrics.outcomes(found, answers)
        labels = metrics.label_scores(chosen, answers, options)
        confusions = metrics.confusions(chosen, answers, options)
    return {
        "held_out": scores,
        "labels": labels,
        "confusions": confusions,
        "error_by_coverage": metrics.error_by_coverage(*outcomes),
        "never_given": [one["label"] for one in labels if one["precision"] is None],
    }

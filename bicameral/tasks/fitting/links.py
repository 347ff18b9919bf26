"""From a linear classifier's scores to probabilities: of one label, or of each by itself.

`targets` is [rows, options] throughout, with a 1 for each label of a row.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, softmax

from bicameral.tasks.fitting.calibration import ABSENT_SCORE, fit_temperature, mean_loss

Table = NDArray[Any]

_EVENING = 0.75
"""1 would give each label the same share of a pool, which costs accuracy if the pool is skewed."""
_NEIGHBOURS_SHARE = 0.1
_PRIOR_POWERS = (0.25, 0.5, 0.75, 1)
"""Under a weak penalty, the scores have a part of the labels' frequencies in them already."""
_PRIOR_GAIN = 0.9
"""Labels' frequencies count only if they cut the held-out loss to this share of what it was."""


@dataclass(frozen=True)
class Scaling:
    """Calibrates scores, as `scores / temperature + offset`."""

    temperature: float
    offset: Table

    def __call__(self, scores: Table) -> Table:
        return np.asarray(scores / self.temperature + self.offset)


class Link(Protocol):
    pool_rounds: ClassVar[int]
    """How many times a pool is labelled, each time by the fit before."""

    def probabilities(self, scores: Table) -> Table: ...

    def losses(self, scores: Table, targets: Table) -> tuple[Table, Table]:
        """Each row's log-loss, and the probabilities."""

    def balanced(self, targets: Table, weights: Table) -> Table:
        """The rows' weights in a fit."""

    def calibrate(self, scores: Table, targets: Table, counts: Table) -> Scaling:
        """From held-out scores. `counts` has each option's rows and names in the fit."""

    def guess(self, temperature: float, counts: Table) -> Scaling:
        """For a fit that has no held-out scores."""
        return Scaling(temperature, np.where(counts, 0.0, ABSENT_SCORE))

    def as_targets(self, own: Table, spread: Table) -> Table:
        """What a pool is to teach, from its texts' probabilities alone and among neighbours."""


class Softmax(Link):
    pool_rounds = 3

    def probabilities(self, scores: Table) -> Table:
        return np.asarray(softmax(scores, axis=1))

    def losses(self, scores: Table, targets: Table) -> tuple[Table, Table]:
        shifted = scores - scores.max(1, keepdims=True)
        totals = (raised := np.exp(shifted)).sum(1)
        return np.log(totals) - (shifted * targets).sum(1), raised / totals[:, None]

    def balanced(self, targets: Table, weights: Table) -> Table:
        """How often a label was written down says little of live traffic, so all count equally."""
        totals = weights @ targets
        return np.asarray(weights / (targets @ totals) * totals[totals > 0].mean())

    def as_targets(self, own: Table, spread: Table) -> Table:
        """Evened out, since some labels would else take over their neighbours, and sharpened."""
        evened = (spread / (spread.sum(0) + 1) ** _EVENING) ** 2
        return np.asarray(evened / evened.sum(1, keepdims=True))

    def calibrate(self, scores: Table, targets: Table, counts: Table) -> Scaling:
        """With the labels' frequencies, if the texts alone cannot tell them apart."""
        answers, absent = targets.argmax(1), np.where(counts, 0.0, ABSENT_SCORE)
        priors = (absent + power * np.log(np.maximum(counts, 1)) for power in (0, *_PRIOR_POWERS))
        even, *others = (Scaling(fit_temperature(scores, answers, one), one) for one in priors)
        skewed = min(others, key=lambda scaling: mean_loss(scaling(scores), answers))
        gains = mean_loss(skewed(scores), answers) < _PRIOR_GAIN * mean_loss(even(scores), answers)
        return skewed if gains else even


class Sigmoid(Link):
    pool_rounds = 1

    def probabilities(self, scores: Table) -> Table:
        return np.asarray(expit(scores))

    def losses(self, scores: Table, targets: Table) -> tuple[Table, Table]:
        each = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - scores * targets
        return each.sum(1), expit(scores)

    def balanced(self, targets: Table, weights: Table) -> Table:
        return weights

    def as_targets(self, own: Table, spread: Table) -> Table:
        """Neighbours share only some of their labels, so they count for little."""
        return np.asarray(own + _NEIGHBOURS_SHARE * (spread - own))

    def calibrate(self, scores: Table, targets: Table, counts: Table) -> Scaling:
        """Platt's scaling, with an offset for each label that stays near one which they share."""

        def loss_and_slope(parameters: Table) -> tuple[float, Table]:
            sharpness, shared, own = np.exp(parameters[0]), parameters[1], parameters[2:]
            losses, found = self.losses(sharpness * scores + shared + own, targets)
            miss = found - targets
            slope = np.array([sharpness * (miss * scores).sum(), miss.sum(), *miss.sum(0)])
            return losses.sum() + parameters @ parameters / 2, slope + parameters

        start = np.zeros(2 + scores.shape[1])
        found = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B").x
        return Scaling(float(np.exp(-found[0])), found[1] + found[2:])

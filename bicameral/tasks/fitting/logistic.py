"""Logistic regression on embeddings and n-grams, for one label or for several.

It is solved here, because scikit-learn takes neither probabilities as targets nor a dense block
beside a sparse one, and SciPy's L-BFGS spends longer on a million weights than their gradient does.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bicameral.tasks.fitting.linear_classifier import Linear
from bicameral.tasks.fitting.links import Link

Singles = NDArray[np.float32]

_ITERATIONS = 200
_TOLERANCE = 1e-4
"""It ends when a step lowers the loss by less than this share."""
_HISTORY = 6
_HALVINGS = 20


@dataclass(frozen=True)
class TextFeatures:
    embeddings: Singles
    ngrams: sparse.csr_array
    """It has no columns if n-grams are not used."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        embeddings, ngrams = zip(*((one.embeddings, one.ngrams) for one in parts), strict=True)
        return cls(np.vstack(embeddings), sparse.vstack(ngrams, format="csr"))

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.embeddings[rows], self.ngrams[rows])

    @property
    def without_ngrams(self) -> Self:
        return type(self)(self.embeddings, self.ngrams[:, :0])

    @property
    def visible(self) -> NDArray[np.bool_]:
        """Which of the texts have any feature."""
        return np.asarray(self.embeddings.any(1) | (np.diff(self.ngrams.indptr) > 0))

    def times(self, weight: NDArray[Any]) -> NDArray[Any]:
        """`weight` is [the embedding's width and then the n-grams, options]."""
        width = self.embeddings.shape[1]
        return np.asarray(self.embeddings @ weight[:width] + self.ngrams @ weight[width:])

    def scores(self, linear: Linear) -> NDArray[Any]:
        return np.asarray(self.times(linear.weight.T) + linear.bias)


def fit_logistic(
    features: TextFeatures, targets: Singles, weights: Singles, link: Link, inverse_penalty: float
) -> Linear:
    """Minimises the rows' weighted log-loss, plus the squared weights over 2 `inverse_penalty`."""
    # The bias is scaled like a feature, or it would need far smaller steps than they do.
    bias_scale, weights = np.float32(0.1), weights[:, None]

    def loss_and_gradient(parameters: Singles) -> tuple[float, Singles]:
        weight, bias = parameters[:-1], parameters[-1]
        losses, probabilities = link.losses(features.times(weight) + bias_scale * bias, targets)
        miss = (probabilities - targets) * weights
        slopes = features.embeddings.T @ miss, features.ngrams.T @ miss, bias_scale * miss.sum(0)
        gradient = np.vstack(slopes)
        gradient[:-1] += weight / inverse_penalty
        penalty = np.vdot(weight, weight) / (2 * inverse_penalty)
        return float(losses @ weights[:, 0] + penalty), gradient

    width = features.embeddings.shape[1] + features.ngrams.shape[1]
    found = _minimise(loss_and_gradient, np.zeros((width + 1, targets.shape[1]), "f4"))
    return Linear(found[:-1].T, bias_scale * found[-1])


def _minimise(objective: Callable[[Singles], tuple[float, Singles]], point: Singles) -> Singles:
    """L-BFGS, for a convex function."""
    loss, gradient = objective(point)
    history: deque[tuple[Singles, Singles, float]] = deque(maxlen=_HISTORY)
    for _ in range(_ITERATIONS):
        step = _direction(gradient, history)
        for _ in range(_HALVINGS):
            new_loss, new_gradient = objective(point + step)
            if new_loss < loss + 1e-4 * np.vdot(gradient, step):
                break
            step /= 2
        else:
            break
        change, has_converged = new_gradient - gradient, loss - new_loss < _TOLERANCE * new_loss
        point, loss, gradient = point + step, new_loss, new_gradient
        if (curvature := float(np.vdot(step, change))) <= 0 or (has_converged and history):
            break
        history.append((step, change, curvature))
    return point


def _direction(gradient: Singles, history: Sequence[tuple[Singles, Singles, float]]) -> Singles:
    direction, shares = -gradient, []
    if not history:
        return direction / max(float(np.linalg.norm(gradient)), 1e-12)
    for step, change, curvature in reversed(history):
        shares.append(np.vdot(step, direction) / curvature)
        direction -= shares[-1] * change
    _, change, curvature = history[-1]
    direction *= curvature / np.vdot(change, change)
    for step, change, curvature in history:
        direction += (shares.pop() - np.vdot(change, direction) / curvature) * step
    return direction

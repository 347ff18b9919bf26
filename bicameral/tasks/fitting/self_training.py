"""Spreads rows' labels and a classifier's probabilities over the nearest neighbours in a pool.

The constants were chosen on held-out rows of Banking77's training file.
"""

import numpy as np
from scipy import sparse

from bicameral.tasks.fitting.folds import Mask
from bicameral.tasks.fitting.logistic import Singles

_NEIGHBOURS = 10
_PART_TEXTS = 12_000
"""More texts are dealt into random parts of at most this size, so that the time stays linear."""
_BLOCK = 500
_SPREAD = 0.75
"""The share of a text's probabilities that comes from its neighbours."""
_STEPS = 12
_ROW_WEIGHT = 5
"""A row's label counts as the probabilities of this many texts."""


class NeighbourGraph:
    def __init__(self, embeddings: Singles) -> None:
        """The labelled rows come first."""
        count, centre = len(embeddings), embeddings.mean(0)
        order = np.random.default_rng(0).permutation(count)
        parts = np.array_split(order, -(-count // _PART_TEXTS))
        links = sparse.block_diag([_nearest(embeddings[part], centre) for part in parts], "csr")
        places = np.argsort(order)
        links = (links + links.T)[places][:, places]
        self._shares = sparse.csr_array(sparse.diags_array(1 / links.sum(1)) @ links, dtype="f4")

    def spread(self, targets: Singles, known: Mask, probabilities: Singles) -> Singles:
        """For each text of the pool, a weighted mean. A row's targets count only if `known`."""
        weights = np.concatenate([_ROW_WEIGHT * known, np.ones(len(probabilities))], dtype="f4")
        values = np.column_stack([np.vstack([targets, probabilities]), np.ones_like(weights)])
        found = own = values * weights[:, None]
        for _ in range(_STEPS):
            found = (1 - _SPREAD) * own + _SPREAD * (self._shares @ found)
        return np.asarray(found[len(targets) :, :-1] / found[len(targets) :, -1:])


def _nearest(embeddings: Singles, centre: Singles) -> sparse.csr_array:
    """A text that the encoder cannot read has no neighbour but itself."""
    units = (embeddings - centre) * embeddings.any(1, keepdims=True)
    units /= np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-9)
    size, count, columns, weights = len(units), min(_NEIGHBOURS + 1, len(units)), [], []
    for start in range(0, size, _BLOCK):
        similarities = units[start : start + _BLOCK] @ units.T
        np.fill_diagonal(similarities[:, start:], 2)  # Ahead of its copies, and clipped below.
        columns.append(nearest := np.argpartition(similarities, -count, axis=1)[:, -count:].copy())
        weights.append(np.take_along_axis(similarities, nearest, 1).clip(0, 1) ** 3)
    entries = np.vstack(weights).ravel(), np.vstack(columns).ravel(), np.arange(size + 1) * count
    return sparse.csr_array(entries, shape=(size, size))

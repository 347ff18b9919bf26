"""Finds rows that are nearly the same text, which cross-validation must not split up."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from bicameral.tasks.fitting.metrics import Ints

_GRAM = 4
_DIMENSIONS = 512
_MIN_SIMILARITY = 0.8
"""About one changed word in a sentence of ten."""
_BLOCK = 256
_MAX_LINKS = 4


def near_duplicate_groups(texts: Sequence[str], answers: Ints) -> Ints:
    """A group for each row, named by its first row. Only rows with the same answer are joined."""
    groups = np.arange(len(texts))
    for answer in np.unique(answers):
        (rows,) = np.nonzero(answers == answer)
        components = _components([texts[row] for row in rows])
        groups[rows] = rows[np.unique(components, return_index=True)[1]][components]
    return groups


def _components(texts: Sequence[str]) -> Ints:
    # Signed hashing keeps the cosine between two sets, in a width that does not grow with them.
    hashed = FeatureHasher(_DIMENSIONS, input_type="string", dtype=np.float32)
    vectors = normalize(hashed.transform(map(_grams, texts)).toarray())
    links = []
    for start in range(0, len(texts), _BLOCK):
        similar = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T >= _MIN_SIMILARITY
        for row, earlier in enumerate(similar, start):
            links += [(row, other) for other in (row, *np.flatnonzero(earlier)[:_MAX_LINKS])]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(texts),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _grams(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.casefold()) or [text]
    plain = f" {' '.join(words)} "
    return {plain[i : i + _GRAM] for i in range(max(1, len(plain) - _GRAM + 1))}

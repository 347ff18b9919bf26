"""Finds groups of unlabelled texts that are nearer to each other than to any label's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bicameral.tasks.classifiers.protocol import Vector
from bicameral.tasks.fitting.metrics import Ints

MIN_SIZE = 3
_SEEDS = 1500
_NEIGHBOURS = 10
_MARGIN = 0.03
"""A text joins a group only if that is so much nearer than its nearest label."""
_ROUNDS = 3
_CANDIDATES_PER_GROUP = 4


@dataclass(frozen=True)
class Group:
    members: Ints
    """The most typical first."""
    nearest_label: str
    novelty: float
    """How much nearer the members are to their centre than to any one row, in sum."""


def missing_labels(
    texts: Vector, rows: Vector, labels: Sequence[Sequence[str]], limit: int
) -> list[Group]:
    """Takes the texts' embeddings, in a random order, and the rows' with their labels.

    It adds one centre at a time to those of the labels: the one that brings the texts nearest.
    Many such centres only split a broad label. Its rows are then close by, so those rank last.
    """
    names = sorted({label for own in labels for label in own})
    has_label = np.array([[name in own for own in labels] for name in names], "f4")
    centres = _unit(has_label @ rows) if names else np.zeros((1, texts.shape[1]), "f4")
    nearest = (texts @ centres.T).max(1) + _MARGIN
    seeds = texts[np.argsort(np.where(texts.any(1), nearest, np.inf), kind="stable")]
    seeds = seeds[: len(seeds) // 2 + MIN_SIZE][:: 1 + len(seeds) // (2 * _SEEDS)]
    count = min(len(texts), _NEIGHBOURS, max(MIN_SIZE, len(texts) // 20))
    around = np.argpartition(-(seeds @ texts.T), count - 1, axis=1)[:, :count]
    candidates = _unit(texts[around].sum(1))
    similarities, groups = candidates @ texts.T, list[Group]()
    is_free = np.ones(len(texts), bool)
    while len(groups) < _CANDIDATES_PER_GROUP * limit:
        gains = np.maximum(similarities - nearest, 0)[:, is_free].sum(1)
        if gains[best := gains.argmax()] <= 0:
            break
        centre, similarities[best] = candidates[best], -1
        for _ in range(_ROUNDS):
            centre = _unit(texts[is_free & (texts @ centre > nearest)].sum(0))
        own = texts @ centre
        members = np.flatnonzero(is_free & (own > nearest))
        if len(members) >= MIN_SIZE:
            label = names[(centres @ centre).argmax()] if names else ""
            to_rows = (texts[members] @ rows.T).max(1) if names else 0
            novelty = float((own[members] - to_rows).sum())
            groups.append(Group(members[np.argsort(-own[members], kind="stable")], label, novelty))
            nearest = np.maximum(nearest, own + _MARGIN)
        is_free[members] = False
    return sorted(groups, key=lambda group: -group.novelty)[:limit]


def _unit(vectors: Vector) -> Vector:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-9))

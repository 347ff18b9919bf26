"""A calibrated classifier of sentence embeddings, with n-grams and a pool where those help.

It is a logistic regression, after a partial whitening. The constants were chosen on held-out rows
of the training files that docs/accuracy.md names.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from bicameral.tasks.fitting.folds import Mask, folds
from bicameral.tasks.fitting.linear_classifier import Linear
from bicameral.tasks.fitting.links import Link, Scaling, Table
from bicameral.tasks.fitting.logistic import Singles, TextFeatures, fit_logistic
from bicameral.tasks.fitting.metrics import Ints
from bicameral.tasks.fitting.self_training import NeighbourGraph

MIN_HELD_OUT = 10
_WHITENING = 0.2
_INVERSE_PENALTIES = (10.0, 1.0, 0.1)
_FEW_OPTIONS = 10
"""With more options than this, a stronger penalty never won, and is not tried."""
_MANY_ROWS = 2000
_SCREENING_ROWS = 300
"""N-grams are slow to fit, and are tried no further if they are behind on so many rows."""
_NGRAM_GAIN = 0.97
"""They are used only if they cut the held-out loss to this share of what it was."""
_NEGLIGIBLE_LOSS = 0.05
"""Added to both, since a share of a loss that is near zero is only noise."""
_DEFAULT_TEMPERATURE = 0.5
_POOL_ROW_WEIGHT = 5.0
"""Beside a pool, a labelled row counts as this many of its texts."""
_POOL_TOTAL_WEIGHT = 10_000
"""A larger pool counts no more than this, so that it cannot drown the rows."""


@dataclass(frozen=True)
class Labelled:
    features: TextFeatures
    targets: Singles
    """[rows, options]."""
    weights: Singles

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            TextFeatures.joined([part.features for part in parts]),
            np.vstack([part.targets for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(self.features[rows], self.targets[rows], self.weights[rows])


@dataclass(frozen=True)
class Recipe:
    ngrams: bool = False
    inverse_penalty: float = _INVERSE_PENALTIES[0]
    pool: "Pool | None" = None


@dataclass(frozen=True, eq=False)
class Pool:
    features: TextFeatures
    graph: NeighbourGraph
    """Of the rows, the names and the pool, in that order."""
    scaling: Scaling
    """That of the classifier which has not seen it."""

    @property
    def own_scaling(self) -> Scaling:
        """A guess for one that has. Its scores grow with the texts that it has for each option."""
        each = min(len(self.features), _POOL_TOTAL_WEIGHT) / len(self.scaling.offset)
        factor = max(1, 0.9 + 0.3 * math.log(each))
        return Scaling(factor * self.scaling.temperature, self.scaling.offset)


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    scaling: Scaling
    held_out: Table | None = None
    """Each row's probabilities from a fit without it, if there were rows enough."""
    loss: float | None = None


@dataclass
class Problem:
    labelled: Labelled
    """The rows, and then the options' names and descriptions, which are in every fold."""
    answers: Ints
    groups: Ints
    judged: Mask
    """The rows by which a fit is calibrated and compared."""
    link: Link
    has_pool: bool = False
    progress: Callable[[str, float], None] = lambda stage, done: None
    _scores: dict[tuple[Recipe, int], Table] = field(default_factory=dict)

    def without_pool(self) -> Trial:
        """The best on held-out rows. With too few, n-grams are for what the encoder cannot read."""
        is_read = self.labelled.features.embeddings.any(1)
        if len(np.unique(self.groups[self.judged])) < MIN_HELD_OUT:
            recipe = Recipe(ngrams=not is_read.all())
            return Trial(recipe, self.link.guess(_DEFAULT_TEMPERATURE, self._counts(recipe)))
        is_small = self.labelled.targets.shape[1] <= _FEW_OPTIONS
        penalties = _INVERSE_PENALTIES if is_small else _INVERSE_PENALTIES[:1]
        plain = _best([self._trial(Recipe(False, penalty)) for penalty in penalties])
        held = np.cumsum([(mask & self.judged).sum() for mask in self._masks])
        first = int(np.searchsorted(held, _SCREENING_ROWS)) + 1
        screened = [self._trial(Recipe(True, penalty), first) for penalty in penalties]
        if _best([self._trial(plain.recipe, first), *screened]).recipe.ngrams:
            return _best([plain, *(self._trial(one.recipe) for one in screened)], _NGRAM_GAIN)
        return plain

    def with_pool(self, trial: Trial, pool: TextFeatures) -> Trial:
        """Each fold labels the pool afresh, so that no held-out row's label reaches it."""
        self.progress("Linking the pool's texts", 0)
        graph = NeighbourGraph(np.vstack([self.labelled.features.embeddings, pool.embeddings]))
        own = Pool(pool, graph, trial.scaling)
        recipe = Recipe(trial.recipe.ngrams, trial.recipe.inverse_penalty, own)
        return Trial(recipe, own.own_scaling) if trial.loss is None else self._trial(recipe)

    def classifier(self, trial: Trial) -> Linear:
        self.progress("Fitting the classifier", 0)
        linear, scaling = self._fit(trial.recipe, np.zeros(len(self.groups), bool)), trial.scaling
        return Linear(linear.weight / scaling.temperature, scaling(linear.bias))

    @cached_property
    def _masks(self) -> list[Mask]:
        is_slow = self.has_pool or len(self.groups) > _MANY_ROWS
        return list(folds(self.answers, 5 if is_slow else 10, self.groups))

    def _features(self, recipe: Recipe) -> TextFeatures:
        features = self.labelled.features
        return features if recipe.ngrams else features.without_ngrams

    def _counts(self, recipe: Recipe) -> Table:
        return np.asarray(self.labelled.targets[self._features(recipe).visible].sum(0), float)

    def _trial(self, recipe: Recipe, first_folds: int | None = None) -> Trial:
        """A row that the features cannot see is held out at chance."""
        count, features = len(self.groups), self._features(recipe)
        targets, masks = self.labelled.targets[:count], self._masks[:first_folds]
        scores, kind = np.zeros(targets.shape), "n-grams" if recipe.ngrams else "embeddings"
        for fold, mask in enumerate(masks):
            if (recipe, fold) not in self._scores:
                self.progress(f"Trying {'the pool' if recipe.pool else kind}", fold / len(masks))
                held = features[np.flatnonzero(mask)]
                self._scores[recipe, fold] = held.scores(self._fit(recipe, mask))
            scores[mask] = self._scores[recipe, fold]
        judged, visible = self.judged & np.any(masks, 0), features.visible[:count]
        counts, seen = self._counts(recipe), judged & visible
        scaling = self.link.guess(_DEFAULT_TEMPERATURE, counts)
        if seen.any():
            scaling = self.link.calibrate(scores[seen], targets[seen], counts)
        losses, probabilities = self.link.losses(scaling(scores) * visible[:, None], targets)
        return Trial(recipe, scaling, probabilities, float(losses[judged].mean()))

    def _fit(self, recipe: Recipe, held_out: Mask) -> Linear:
        every = Labelled(self._features(recipe), self.labelled.targets, self.labelled.weights)
        kept = every.features.visible
        kept[np.flatnonzero(held_out)] = False
        rows = every[kept]
        linear = _whitened_fit(rows, self.link, recipe.inverse_penalty)
        if (pool := recipe.pool) is None:
            return linear
        rows = Labelled(rows.features, rows.targets, np.full_like(rows.weights, _POOL_ROW_WEIGHT))
        weights = np.full(len(pool.features), min(1, _POOL_TOTAL_WEIGHT / len(pool.features)), "f4")
        scaling = pool.scaling
        for _ in range(self.link.pool_rounds):
            own = self.link.probabilities(scaling(pool.features.scores(linear))).astype("f4")
            spread = pool.graph.spread(every.targets, kept, own)
            guessed = Labelled(pool.features, self.link.as_targets(own, spread), weights)
            linear = _whitened_fit(
                Labelled.joined([rows, guessed]), self.link, recipe.inverse_penalty
            )
            scaling = pool.own_scaling
        return linear


def _best(trials: Sequence[Trial], ngram_gain: float = 1) -> Trial:
    def handicapped(trial: Trial) -> float:
        return ((trial.loss or 0) + _NEGLIGIBLE_LOSS) / (ngram_gain if trial.recipe.ngrams else 1)

    return min(trials, key=handicapped)


def _whitened_fit(rows: Labelled, link: Link, inverse_penalty: float) -> Linear:
    """Shrinks the directions in which one label's embeddings differ from each other."""
    embeddings, targets = rows.features.embeddings, rows.targets
    width = embeddings.shape[1]
    if not len(targets):
        weight = np.zeros((targets.shape[1], width + rows.features.ngrams.shape[1]), "f4")
        return Linear(weight, np.zeros(len(weight)))
    centred = embeddings - (centre := embeddings.mean(0))
    by_label = targets.T @ centred
    explained = by_label.T @ np.linalg.pinv(targets.T @ targets, 1e-6, hermitian=True) @ by_label
    variances, axes = np.linalg.eigh(centred.T @ centred - explained)
    # With one row for each label, all that is left is rounding.
    variances = np.where(variances > 1e-5 * np.vdot(centred, centred), variances, 0)
    axes /= np.sqrt(1 - _WHITENING + _WHITENING * variances / max(variances.mean(), 1e-9))
    whitened = centred @ axes
    length = max(float(np.sqrt(np.vdot(whitened, whitened) / len(whitened))), 1e-6)
    features = TextFeatures(np.divide(whitened, length, out=whitened), rows.features.ngrams)
    weights = link.balanced(targets, rows.weights).astype("f4")
    found = fit_logistic(features, targets, weights, link, inverse_penalty)
    dense = found.weight[:, :width] @ axes.T / length
    return Linear(np.hstack([dense, found.weight[:, width:]]), found.bias - dense @ centre)

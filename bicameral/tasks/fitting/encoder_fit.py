"""From a training set to the tensors of a classifier on the encoder, and what it was chosen by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bicameral.errors import BadRequest
from bicameral.schemas.tasks import PoolReport
from bicameral.tasks.classifiers.ngrams import Vocabulary
from bicameral.tasks.classifiers.protocol import Tensors
from bicameral.tasks.fitting.embedding_classifier import Labelled, Problem, Trial
from bicameral.tasks.fitting.held_out import HeldOut
from bicameral.tasks.fitting.links import Sigmoid, Softmax
from bicameral.tasks.fitting.logistic import Singles, TextFeatures
from bicameral.tasks.fitting.metrics import Ints
from bicameral.tasks.fitting.resources import Progress, Resources
from bicameral.tasks.fitting.training_set import TrainingSet

MAX_EXEMPLARS = 2048
"""Each decision is compared with these, in the Router."""
MAX_NGRAMS = 30_000
MAX_NGRAM_WEIGHTS = 1_000_000
MIN_POOL = 50
"""Fewer texts have no neighbours to speak of."""
_NGRAM_SCALE = 1.5
"""Against an embedding's length of 1."""
_NAME_WEIGHT = 6
"""A name counts as this many rows. It is what generalises to wordings that no row has. Under
`multilabel` it counts as one, since it also says that no other label applies."""


@dataclass(frozen=True)
class EncoderFit:
    tensors: Tensors
    held_out: HeldOut | None
    pool: Sequence[str]
    """The unlabelled texts that it has learnt from."""
    report: dict[str, Any]


async def fit_encoder(data: TrainingSet, resources: Resources) -> EncoderFit:
    pool = data.pool if len(data.pool) >= MIN_POOL else ()
    texts = [*data.texts, *data.name_rows]
    vectors = await resources.embeddings([*texts, *data.outside, *pool])
    parts = np.split(vectors, np.cumsum([len(texts), len(data.outside)]))
    return await resources.compute(_fit, data, texts, pool, parts, resources.progress)


def _fit(
    data: TrainingSet,
    texts: list[str],
    pool: Sequence[str],
    vectors: list[Singles],
    progress: Progress,
) -> EncoderFit:
    """`texts` are the rows and the names. `vectors` are theirs, `outside`'s and the pool's."""
    (labelled, outside, unlabelled), count = vectors, len(data.rows)
    progress("Counting n-grams", 0)
    vocabulary = Vocabulary.of(texts, min(MAX_NGRAMS, MAX_NGRAM_WEIGHTS // len(data.options)))
    targets = np.vstack([data.targets, np.eye(len(data.options))[data.name_answers]], dtype="f4")
    weights = np.ones(len(texts), "f4")
    weights[count:] = 1 if data.is_multilabel else _NAME_WEIGHT
    rows = Labelled(_features(texts, labelled, vocabulary), targets, weights)
    link = Sigmoid() if data.is_multilabel else Softmax()
    problem = Problem(rows, data.answers, data.groups, data.judged, link, bool(pool), progress)

    trial = alone = problem.without_pool()
    used = vocabulary if trial.recipe.ngrams else None
    if not used and len(np.unique(targets[labelled.any(1)], axis=0)) < 2:
        raise BadRequest("the encoder can read the rows or names of fewer than two answers")
    pooled, features = None, _features(pool, unlabelled, used)
    if features.visible.sum() >= MIN_POOL:
        pooled = problem.with_pool(alone, features[features.visible])
        trial = pooled if (pooled.loss or 0) <= (alone.loss or 0) else alone
    linear, width = problem.classifier(trial), labelled.shape[1]

    # Only what has a label says what is in scope.
    inside, outside = _seen(texts, labelled, used), _seen(data.outside, outside, used)
    tensors: dict[str, Any] = {
        "weight": linear.weight[:, :width],
        "bias": linear.bias,
        "in_scope": np.vstack(
            [
                _exemplars(inside[:count], data.answers),
                _exemplars(inside[count:], data.name_answers),
            ]
        ),
        "out_of_scope": _exemplars(outside, np.zeros(len(outside), np.int64)),
    }
    if used:
        tensors["ngram_weight"] = _NGRAM_SCALE * linear.weight[:, width:].T
        tensors |= {"ngram_hashes": used.hashes, "ngram_idf": used.idf}
    readable = int(inside[:count].any(1).sum())
    report = {
        "rows": readable,
        "ngrams": used is not None,
        "unreadable_rows": count - readable,
        "pool": _pool_report(len(data.pool), alone, pooled, trial).model_dump()
        if data.pool
        else None,
    }
    held_out = None if trial.held_out is None else HeldOut(np.arange(count), trial.held_out)
    return EncoderFit(tensors, held_out, pool if trial is pooled else (), report)


def _features(texts: Sequence[str], vectors: Singles, used: Vocabulary | None) -> TextFeatures:
    if used is None or not texts:
        return TextFeatures(vectors, sparse.csr_array((len(texts), 0), dtype="f4"))
    places, values = zip(*map(used.vector, texts), strict=True)
    starts = np.cumsum([0, *map(len, places)], dtype="i4")
    entries = _NGRAM_SCALE * np.concatenate(values), np.concatenate(places, dtype="i4"), starts
    return TextFeatures(vectors, sparse.csr_array(entries, shape=(len(texts), len(used.idf))))


def _seen(texts: Sequence[str], vectors: Singles, used: Vocabulary | None) -> Singles:
    """The embeddings, with the n-grams in place of those that the encoder cannot read."""
    found = vectors.copy()
    if used:
        for index in np.flatnonzero(~vectors.any(1)):
            found[index] = used.sketch(texts[index], vectors.shape[1])
    return found


def _exemplars(vectors: Singles, answers: Ints) -> Singles:
    """A sample, taken from each label in turn, so that a rare one keeps all of its rows."""
    vectors, answers = vectors[vectors.any(1)], answers[vectors.any(1)]
    order = np.random.default_rng(0).permutation(len(answers))
    turns = np.zeros(len(answers))
    for answer in np.unique(answers):
        own = order[answers[order] == answer]
        turns[own] = np.arange(len(own))
    return np.asarray(vectors[np.argsort(turns, kind="stable")[:MAX_EXEMPLARS]])


def _pool_report(texts: int, alone: Trial, pooled: Trial | None, kept: Trial) -> PoolReport:
    if pooled is None:
        reason = f"it needs {MIN_POOL} texts that the features can see"
    elif pooled.loss is None:
        reason = "there are too few labelled rows to test it"
    else:
        reason = f"the held-out log-loss is {pooled.loss:.3f} with it, and {alone.loss:.3f} without"
    return PoolReport(texts=texts, used=kept is pooled, reason=reason)

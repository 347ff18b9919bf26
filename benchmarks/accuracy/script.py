"""What a user would write in place of a task: embeddings, and scikit-learn."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.semi_supervised import SelfTrainingClassifier

from benchmarks.accuracy.data import Rows
from benchmarks.banking77 import ENCODER
from bicameral.tasks.fitting.metrics import Floats

_PENALTIES = {"C": [1, 10, 100, 1000]}
_MULTILABEL_PENALTY = 100
_known: dict[str, Any] = {}


@cache
def _encoder() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(ENCODER, device="cpu")


def _embeddings(texts: Sequence[str]) -> Floats:
    if new := sorted(set(texts) - _known.keys()):
        _known.update(zip(new, _encoder().encode(new), strict=True))
    return np.array([_known[text] for text in texts])


def _log_likelihood(model: LogisticRegression, features: Floats, labels: Sequence[object]) -> float:
    """scikit-learn's `neg_log_loss` fails on a fold that lacks a rare label."""
    is_right = np.asarray(labels)[:, None] == model.classes_
    return float(model.predict_log_proba(features)[is_right].mean())


def tuned_classifier() -> GridSearchCV:
    model = LogisticRegression(max_iter=1000)
    return GridSearchCV(model, _PENALTIES, scoring=_log_likelihood, cv=3, error_score="raise")


def predict(rows: Rows, pool: Sequence[str], options: list[str], asked: Sequence[str]) -> Floats:
    """The probability of each option for each text that is asked."""
    texts, labels = zip(*rows, strict=True)
    known, new = _embeddings(texts), _embeddings(asked)
    if isinstance(labels[0], list):
        each = OneVsRestClassifier(LogisticRegression(C=_MULTILABEL_PENALTY, max_iter=1000))
        each.fit(known, MultiLabelBinarizer(classes=options).fit_transform(labels))
        return np.asarray(each.predict_proba(new), float)
    answers = [options.index(label) for label in labels]
    model = tuned_classifier().fit(known, answers).best_estimator_
    if pool:
        every = np.vstack([known, _embeddings(pool)])
        model = SelfTrainingClassifier(model).fit(every, answers + [-1] * len(pool))
    probabilities = np.zeros((len(asked), len(options)))
    probabilities[:, model.classes_] = model.predict_proba(new)
    return probabilities

"""What a user would write in place of a task: embeddings, and scikit-learn's self-training."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.semi_supervised import SelfTrainingClassifier

from benchmarks.banking77 import ENCODER
from benchmarks.embeddings_baseline import tuned_classifier
from benchmarks.learning.cases import Case
from bicameral.tasks.fitting.metrics import Floats

_MULTILABEL_PENALTY = 100
_known: dict[str, Any] = {}


@cache
def _encoder() -> SentenceTransformer:
    return SentenceTransformer(ENCODER, device="cpu")


def _embeddings(texts: Sequence[str]) -> Floats:
    if new := list(set(texts) - _known.keys()):
        _known.update(zip(new, _encoder().encode(new), strict=True))
    return np.array([_known[text] for text in texts])


def predict(case: Case) -> tuple[list[str], Floats]:
    """The options, and the test rows' probabilities."""
    texts, labels = zip(*case.rows, strict=True)
    known, test = _embeddings(texts), _embeddings([text for text, _ in case.test])
    if case.settings.get("kind") == "multilabel":
        options = list(case.settings["options"] or ())
        each = OneVsRestClassifier(LogisticRegression(C=_MULTILABEL_PENALTY, max_iter=1000))
        each.fit(known, MultiLabelBinarizer(classes=options).fit_transform(labels))
        return options, each.predict_proba(test)
    options = sorted(set(labels))
    answers = [options.index(label) for label in labels]
    model = tuned_classifier().fit(known, answers).best_estimator_
    if case.pool:
        every = np.vstack([known, _embeddings(case.pool)])
        model = SelfTrainingClassifier(model).fit(every, answers + [-1] * len(case.pool))
    return options, model.predict_proba(test).astype(float)

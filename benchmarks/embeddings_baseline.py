"""What a user would write in place of a task: embeddings and scikit-learn's logistic regression.

It has the rows of `benchmarks.task_accuracy`, and needs no server.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from benchmarks.banking77 import ENCODER
from benchmarks.task_accuracy import cases
from bicameral.tasks.fitting.metrics import Floats, score

_PENALTIES = {"C": [1, 10, 100, 1000]}


def _log_likelihood(model: LogisticRegression, features: Floats, labels: Sequence[object]) -> float:
    """scikit-learn's `neg_log_loss` fails on a fold that lacks a rare label."""
    is_right = np.asarray(labels)[:, None] == model.classes_
    return float(model.predict_log_proba(features)[is_right].mean())


def tuned_classifier() -> GridSearchCV:
    model = LogisticRegression(max_iter=1000)
    return GridSearchCV(model, _PENALTIES, scoring=_log_likelihood, cv=3, error_score="raise")


def main(data: Path, sets: list[str], source: str = ENCODER) -> None:
    """Scores scikit-learn's default C, and the C with the best cross-validated log-loss."""
    encoder = SentenceTransformer(source, device="cpu")
    for title, _, train, test in (case for one in sets for case in cases(data, one)):
        if not (train and test):
            continue
        known, new = (encoder.encode([text for text, _ in rows]) for rows in (train, test))
        default = LogisticRegression(max_iter=1000)
        for name, model in (("default", default), ("tuned", tuned_classifier())):
            labels = list(model.fit(known, [label for _, label in train]).classes_)
            answers = np.array([labels.index(label) for _, label in test])
            probabilities = model.predict_proba(new).astype(float)
            found = score(probabilities / probabilities.sum(1, keepdims=True), answers)
            figures = (
                f"log-loss {found.log_loss:.3f}, calibration error {found.calibration_error:.3f}"
            )
            print(f"{title}, {name}: accuracy {found.accuracy:.3f}, {figures}", flush=True)


if __name__ == "__main__":
    typer.run(main)

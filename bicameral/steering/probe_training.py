"""Trains the probe that predicts, from the last layer's MLP output, whether an answer is right."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from bicameral.errors import BadFile
from bicameral.steering.grading import is_correct
from bicameral.steering.local_model import LocalModel, Trace
from bicameral.steering.probe import Probe

_MIN_PER_CLASS = 3


@dataclass(frozen=True)
class TrainedProbe:
    probe: Probe
    replies: int
    correct: int
    held_out: int
    accuracy: float
    majority_accuracy: float
    """What always guessing the training rows' commoner outcome scores on the held-out rows."""


def train_probe(
    model: LocalModel, answered: Iterable[tuple[Trace, str]], balance: bool
) -> TrainedProbe:
    features, labels = [], []
    for trace, answer in answered:
        if trace.finished and trace.reply:
            ids = trace.prompt + trace.reply
            activations = model.activations(ids, [len(ids) - 1])
            features.append(activations[max(activations)[0], "mlp"][0])
            text = model.decode(trace.reply)
            reply = text.split(model.markers.end, 1)[-1] if model.markers else text
            labels.append(is_correct(reply, answer))
    correct = sum(labels)
    if min(correct, len(labels) - correct) < _MIN_PER_CLASS:
        raise BadFile(
            f"of {len(labels)} finished replies {correct} were correct; "
            f"a probe needs at least {_MIN_PER_CLASS} right and {_MIN_PER_CLASS} wrong"
        )
    train_x, test_x, train_y, test_y = train_test_split(
        torch.stack(features).numpy(), labels, test_size=0.2, random_state=42, stratify=labels
    )
    regression = LogisticRegression(max_iter=2000, class_weight="balanced" if balance else None)
    regression.fit(train_x, train_y)
    weights = torch.tensor(regression.coef_[0]).float()
    bias = torch.tensor(regression.intercept_).float()
    commoner = 2 * sum(train_y) > len(train_y)
    return TrainedProbe(
        Probe(weights, bias, model.name),
        replies=len(labels),
        correct=correct,
        held_out=len(test_y),
        accuracy=float(regression.score(test_x, test_y)),
        majority_accuracy=test_y.count(commoner) / len(test_y),
    )

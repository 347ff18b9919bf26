"""`encoder`: a logistic regression on a sentence encoder's embeddings."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from bicameral.decision.probability import softmax
from bicameral.errors import BadRequest, Conflict
from bicameral.tasks.classifiers.protocol import (
    Classifier,
    Fitted,
    Prediction,
    Tensors,
    Vector,
    check_linear,
)
from bicameral.tasks.task import Task

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Resources
    from bicameral.tasks.fitting.training_set import TrainingSet

MAX_EXEMPLARS = 2048
"""Each decision is compared with these, in the Router."""
_MIN_DISTANCE = 1e-4
_CLEARLY_NEARER = 2


@dataclass(frozen=True)
class EncoderClassifier(Classifier[Vector]):
    method = "encoder"
    features = "encoder"

    options: int
    tensors: Tensors
    """`weight` [options, width] and `bias` [options]. `in_scope` and `out_of_scope` [rows, width]
    are embeddings of rows, to compare a text with."""

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        from bicameral.tasks.fitting.embedding_classifier import Labelled, fit_embeddings
        from bicameral.tasks.fitting.training_set import HeldOut

        names, count = data.name_rows, len(data.rows)
        vectors = await resources.embeddings([*data.texts, *names, *data.outside])
        by_row, by_name, outside = np.split(vectors, [count, count + len(names)])
        readable = by_name.any(1)
        rows = Labelled(by_row, data.answers)
        named = Labelled(by_name[readable], data.name_answers[readable])
        if len({*rows.answers, *named.answers}) < 2:
            raise BadRequest("the encoder can read the rows or names of fewer than two answers")

        def fit() -> Fitted:
            advance = resources.counter("Fitting the classifier")
            fitted = fit_embeddings(rows, named, data.groups, len(data.options), advance)
            tensors = asdict(fitted.classifier) | {
                "in_scope": np.vstack([_exemplars(by_row, data.answers), named.features]),
                "out_of_scope": _exemplars(outside, np.zeros(len(outside), np.int64)),
            }
            held_out = None
            if fitted.held_out is not None:
                held_out = HeldOut(np.arange(count), fitted.held_out)
            return Fitted(cls(len(data.options), tensors), held_out, data.outside)

        return await resources.compute(fit)

    async def predict_proba(self, vector: Vector, /) -> Prediction:
        weight, bias = self.tensors["weight"], self.tensors["bias"]
        if weight.shape[1] != len(vector):
            raise Conflict("its classifier does not fit the encoder's width; fit it again", "task")
        return Prediction(softmax((weight @ vector + bias).tolist()), self._out_of_scope(vector))

    def save(self) -> tuple[dict[str, Any], Tensors]:
        return {}, self.tensors

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        return cls(len(task.options), tensors)

    def check_tensors(self) -> None:
        check_linear(self.tensors, self.options)
        width = self.tensors["weight"].shape[1:]
        for name in ("in_scope", "out_of_scope"):
            if name not in self.tensors or self.tensors[name].shape[1:] != width:
                raise BadRequest(f"needs {name}, as wide as its weight", "weights")

    def _out_of_scope(self, vector: Vector) -> float:
        """The distance to the nearest row, raised if a row that fits no option is about as near."""
        inside, outside = self.tensors["in_scope"] @ vector, self.tensors["out_of_scope"] @ vector
        similarity = min(1.0, float(inside.max(initial=0)))
        if len(outside):
            ratio = max(0.0, 1 - float(outside.max())) / max(1 - similarity, _MIN_DISTANCE)
            similarity *= min(1.0, ratio / _CLEARLY_NEARER)
        return 1 - similarity


def _exemplars(vectors: NDArray[Any], answers: NDArray[np.int64]) -> NDArray[Any]:
    """A sample, taken from each label in turn, so that a rare one keeps all of its rows."""
    order = np.random.default_rng(0).permutation(len(answers))
    turns = np.zeros(len(answers))
    for answer in np.unique(answers):
        own = order[answers[order] == answer]
        turns[own] = np.arange(len(own))
    return np.asarray(vectors[np.argsort(turns, kind="stable")[:MAX_EXEMPLARS]])

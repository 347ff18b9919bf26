"""`encoder`: a logistic regression on a sentence encoder's embeddings, and perhaps on n-grams."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bicameral.decision.probability import softmax
from bicameral.errors import BadRequest, Conflict
from bicameral.tasks.classifiers.ngrams import Vocabulary
from bicameral.tasks.classifiers.protocol import (
    Classifier,
    EncodedText,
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

_MIN_DISTANCE = 1e-4
_CLEARLY_NEARER = 2
_SAME_TEXT = 0.999
"""Two embeddings of one text are at least this similar."""
_SAME_SKETCH = 0.9
"""Less, since a sketch changes as n-grams are erased."""


@dataclass(frozen=True)
class EncoderClassifier(Classifier[EncodedText]):
    method = "encoder"
    features = "encoder"
    takes_sets = True

    options: int
    tensors: Tensors
    """`weight` [options, width] and `bias` [options]. `in_scope` and `out_of_scope` [rows, width]
    are embeddings of rows, to compare a text with. With n-grams, there are also `ngram_hashes`,
    `ngram_idf` and `ngram_weight` [n-grams, options]."""
    is_multilabel: bool = False

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        from bicameral.tasks.fitting.encoder_fit import fit_encoder

        found = await fit_encoder(data, resources)
        classifier = cls(len(data.options), found.tensors, data.is_multilabel)
        return Fitted(classifier, found.held_out, data.outside, found.pool, found.report)

    async def predict_proba(self, given: EncodedText, /) -> Prediction:
        weight, vector = self.tensors["weight"], given.vector
        if weight.shape[1] != len(vector):
            raise Conflict("its classifier does not fit the encoder's width; fit it again", "task")
        scores = weight @ vector + self.tensors["bias"]
        if vocabulary := self._vocabulary:
            places, values = vocabulary.vector(given.text)
            scores += values @ self.tensors["ngram_weight"][places]
            vector = vector if vector.any() else vocabulary.sketch(given.text, len(vector))
        if self.is_multilabel:
            probabilities = np.exp(-np.logaddexp(0, -scores.astype(float))).tolist()
        else:
            probabilities = softmax(scores.tolist())
        return Prediction(probabilities, self._out_of_scope(vector))

    def save(self) -> tuple[dict[str, Any], Tensors]:
        return {"ngrams": True} if self._vocabulary else {}, self.tensors

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        return cls(len(task.options), tensors, task.kind == "multilabel")

    def check_tensors(self) -> None:
        check_linear(self.tensors, self.options)
        width = self.tensors["weight"].shape[1:]
        for name in ("in_scope", "out_of_scope"):
            if name not in self.tensors or self.tensors[name].shape[1:] != width:
                raise BadRequest(f"needs {name}, as wide as its weight", "weights")
        shapes = {name: one.shape for name, one in self.tensors.items() if "ngram" in name}
        size = max((1, *shapes.get("ngram_hashes", ())))
        needed = {
            "ngram_hashes": (size,),
            "ngram_idf": (size,),
            "ngram_weight": (size, self.options),
        }
        if shapes and shapes != needed:
            raise BadRequest(f"has {shapes}, and its n-grams need {needed}", "weights")

    @property
    def embedding_width(self) -> int:
        return int(self.tensors["weight"].shape[1])

    def without(self, texts: Set[str], encoded: Sequence[EncodedText]) -> Self:
        if not encoded:
            return self
        tensors, vocabulary = dict(self.tensors), self._vocabulary
        exemplars = np.vstack([tensors["in_scope"], tensors["out_of_scope"]])
        kept, found = np.ones(len(exemplars), bool), set()
        directions = exemplars / np.linalg.norm(exemplars, axis=1, keepdims=True)
        for text, vector in ((one.text, one.vector) for one in encoded):
            limit = _SAME_TEXT
            if vocabulary and not vector.any():
                vector, limit = vocabulary.sketch(text, len(vector)), _SAME_SKETCH
            similarities = kept * (directions @ vector) / (np.linalg.norm(vector) or 1)
            # One for each text, since another row may differ from it only in case.
            if text not in found and similarities.max(initial=0) > limit:
                kept[similarities.argmax()] = False
                found.add(text)
        inside = len(tensors["in_scope"])
        tensors["in_scope"] = exemplars[:inside][kept[:inside]]
        tensors["out_of_scope"] = exemplars[inside:][kept[inside:]]
        if vocabulary:
            shared = ~vocabulary.only_in({one.text for one in encoded})
            for name in ("ngram_hashes", "ngram_idf", "ngram_weight"):
                tensors[name] = tensors[name][shared]
                if not shared.any():
                    del tensors[name]
        return replace(self, tensors=tensors)

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        if "ngram_hashes" not in self.tensors:
            return None
        return Vocabulary(self.tensors["ngram_hashes"], self.tensors["ngram_idf"])

    def _out_of_scope(self, vector: Vector) -> float:
        """The distance to the nearest row, raised if a row that fits no option is about as near.

        It is 1 for a text that the features cannot see.
        """
        inside, outside = self.tensors["in_scope"] @ vector, self.tensors["out_of_scope"] @ vector
        similarity = min(1.0, float(inside.max(initial=0)))
        if len(outside):
            ratio = max(0.0, 1 - float(outside.max())) / max(1 - similarity, _MIN_DISTANCE)
            similarity *= min(1.0, ratio / _CLEARLY_NEARER)
        return 1 - similarity

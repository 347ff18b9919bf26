"""What a sentence encoder returns, and how an encoder task answers from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bicameral.decision.probability import softmax
from bicameral.decision.types import Question, System1Result, Usage
from bicameral.errors import Conflict
from bicameral.model.identity import Identity
from bicameral.tasks.scorer import as_asked
from bicameral.tasks.version import TaskVersion

_MIN_DISTANCE = 1e-4
_CLEARLY_NEARER = 2


@dataclass(frozen=True)
class Embedding:
    vector: NDArray[np.float32]
    """Of unit length."""
    tokens: int
    identity: Identity


@dataclass(frozen=True)
class Embeddings:
    vectors: NDArray[np.float32]
    tokens: list[int]
    identity: Identity

    def __getitem__(self, index: int) -> Embedding:
        return Embedding(self.vectors[index], self.tokens[index], self.identity)


class TextEncoder(Protocol):
    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        """With no texts, it only reports its identity."""


def out_of_scope(version: TaskVersion, vector: NDArray[np.float32]) -> float:
    """The distance to the nearest row, raised if a row that fits no option is about as near."""
    inside, outside = (version.tensors[key] @ vector for key in ("in_scope", "out_of_scope"))
    similarity = min(1.0, float(inside.max(initial=0)))
    if len(outside):
        ratio = max(0.0, 1 - float(outside.max())) / max(1 - similarity, _MIN_DISTANCE)
        similarity *= min(1.0, ratio / _CLEARLY_NEARER)
    return 1 - similarity


def classify(version: TaskVersion, question: Question, embedding: Embedding) -> System1Result:
    weight, bias = version.tensors["weight"], version.tensors["bias"]
    if weight.shape[1] != len(embedding.vector):
        raise Conflict("its classifier does not fit the encoder's width; fit it again", "task")
    probabilities = softmax((weight @ embedding.vector + bias).tolist())
    usage = Usage(embedding.tokens, passes=1)
    result = System1Result(probabilities, "native", True, usage, encoder=version.task.model)
    result = replace(result, out_of_scope=out_of_scope(version, embedding.vector))
    return as_asked(result, question, version.task, embedding.identity)

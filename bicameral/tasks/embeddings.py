"""What a sentence encoder returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bicameral.model.identity import Identity


@dataclass(frozen=True)
class Embedding:
    vector: NDArray[np.float32]
    """Of unit length, or all zeros for a text that the encoder cannot read."""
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

"""A config's sentence encoders, each loaded when first needed, and their combinations."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bicameral.config.server import Config
from bicameral.decision.fan_out import fan_out
from bicameral.encoder.model import load_encoder
from bicameral.model.identity import Identity
from bicameral.tasks.embeddings import Embeddings, TextEncoder


@dataclass(frozen=True)
class CombinedEncoder:
    """Puts the embeddings of several encoders side by side."""

    members: Sequence[TextEncoder]

    async def encode(self, texts: Sequence[str], background: bool = False) -> Embeddings:
        parts = await fan_out(member.encode(texts, background) for member in self.members)
        vectors = np.hstack([part.vectors for part in parts])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        np.divide(vectors, lengths, out=vectors, where=lengths > 0)
        revision = hashlib.sha256(repr([part.identity for part in parts]).encode()).hexdigest()
        tokens = list(map(sum, zip(*(part.tokens for part in parts), strict=True)))
        return Embeddings(vectors, tokens, Identity(revision[:40], "float32"))


class Encoders:
    def __init__(self, config: Config) -> None:
        self._config, self._loaded = config, dict[str, TextEncoder]()

    def load(self, name: str) -> TextEncoder:
        own = self._config.find_encoder(name)
        if own.name not in self._loaded:
            members = list(map(self.load, own.combine or ()))
            self._loaded[own.name] = CombinedEncoder(members) if members else load_encoder(own)
        return self._loaded[own.name]

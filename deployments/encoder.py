"""Encoder: turns texts into sentence embeddings. It knows nothing of tasks."""

from collections.abc import Sequence

from bicameral.config.encoder import EncoderConfig
from bicameral.tasks.embeddings import Embeddings
from deployments.serve.progress import announce
from deployments.serve.retries import returns_errors


class Encoder:
    def __init__(self, config: EncoderConfig) -> None:
        announce(f"{config.source}: loading the encoder")
        # Imported here, because the builder imports this module.
        from bicameral.backend.encoder import SentenceEncoder

        self._encoder = SentenceEncoder(config)

    @returns_errors
    async def encode(self, texts: Sequence[str], background: bool) -> Embeddings:
        return await self._encoder.encode(texts, background)

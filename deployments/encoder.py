"""Encoder: turns texts into sentence embeddings. It knows nothing of tasks."""

import gc
import os
from collections.abc import Sequence

from bicameral.config.encoder import EncoderConfig
from bicameral.tasks.embeddings import Embeddings
from deployments.serve.progress import announce
from deployments.serve.retries import returns_errors


class Encoder:
    def __init__(self, config: EncoderConfig) -> None:
        announce(f"{config.source}: loading the encoder")
        # By default torch's threads spin while they wait, and so starve each other on busy cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        gc.disable()  # It would walk torch's objects again and again while they are imported.
        try:
            # Imported here, because the builder imports this module.
            from bicameral.backend.encoder import SentenceEncoder
        finally:
            gc.freeze()
            gc.enable()
        self._encoder = SentenceEncoder(config)

    @returns_errors
    async def encode(self, texts: Sequence[str], background: bool) -> Embeddings:
        return await self._encoder.encode(texts, background)

"""Encoder: turns texts into sentence embeddings. It knows nothing of tasks."""

import gc
import os
from collections.abc import Sequence

from bicameral.config.server import Config
from bicameral.encoder.copies import EncoderCopy, copy_of
from bicameral.tasks.embeddings import Embeddings
from deployments.serve.progress import announce
from deployments.serve.retries import returns_errors


class Encoder:
    def __init__(self, config: Config) -> None:
        announce(f"{', '.join(one.name for one in config.all_encoders)}: loading the encoder")
        # By default torch's threads spin while they wait, and so starve each other on busy cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        gc.disable()  # It would walk torch's objects again and again while they are imported.
        try:
            # Imported here, because the builder imports this module.
            from bicameral.encoder.encoders import Encoders
        finally:
            gc.freeze()
            gc.enable()
        encoders = Encoders(config)
        self._encoders = {one.source: encoders.load(one.source) for one in config.all_encoders}

    @returns_errors
    async def encode(self, source: str, texts: Sequence[str], background: bool) -> Embeddings:
        return await self._encoders[source].encode(texts, background)

    @returns_errors
    async def copy(self, source: str) -> EncoderCopy | None:
        return copy_of(self._encoders[source])

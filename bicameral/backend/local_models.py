"""The models of a fit that has no server. Each is loaded in this process when first needed."""

import os
import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from bicameral.backend.output_capture import captured_output
from bicameral.config.server import Config
from bicameral.decision.reader import FeatureReader
from bicameral.errors import BadRequest
from bicameral.model.spec import ModelSpec
from bicameral.tasks.embeddings import TextEncoder

if TYPE_CHECKING:
    from bicameral.encoder.encoders import Encoders

# Hidden states come from one engine, which must compute all of them.
_NOT_FOR_FITTING = ("data_parallel_size", "kv_sharing_fast_prefill")


class LocalModels:
    def __init__(self, config: Config, cleanup: AsyncExitStack) -> None:
        self._config, self._cleanup = config, cleanup
        self._encoders: Encoders | None = None
        self._loaded: dict[str, tuple[ModelSpec, FeatureReader]] = {}

    async def encoder(self, source: str) -> TextEncoder:
        if self._encoders is None:
            print(f"Loading {source}", file=sys.stderr)
        with captured_output(lambda _: None, show=False):
            from bicameral.encoder.encoders import Encoders

            self._encoders = self._encoders or Encoders(self._config)
            return self._encoders.load(source)

    async def language_model(self, name: str) -> tuple[ModelSpec, FeatureReader]:
        if name not in self._loaded:
            model = self._config.find_model(name)
            flags = {key: one for key, one in model.engine.items() if key not in _NOT_FOR_FITTING}
            print(f"Loading {model.source}", file=sys.stderr)
            os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
            with captured_output(lambda _: None, show=False):
                from bicameral.backend.engine import VllmEngine

                engine = VllmEngine(model.model_copy(update={"engine": flags}), self._config.media)
                if engine.spec is None:
                    raise BadRequest(
                        "this model does not continue text, so it cannot decide", "--model"
                    )
                await engine.start()
            self._cleanup.push_async_callback(engine.stop)
            engine.reader.dedicate_to_fitting()
            self._loaded[name] = engine.spec, engine.reader
        return self._loaded[name]

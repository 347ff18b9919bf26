"""Engine: one vLLM engine for each replica."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from logging.handlers import MemoryHandler

from bicameral.config import Config, ModelConfig
from bicameral.decision.card import ModelCard, check_edition
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.errors import BadRequest, BicameralError, ConfigError
from bicameral.wire import HttpRequest, ReplyPart
from deployments.calls import as_value, carries_errors
from deployments.progress import announce


@contextmanager
def _serve_log_kept() -> Iterator[None]:
    """vLLM's logging set-up closes every handler, which cuts Serve's off from its file."""
    handlers = logging.getLogger("ray.serve").handlers
    targets = {one: one.target for one in handlers if isinstance(one, MemoryHandler)}
    try:
        yield
    finally:
        for handler, target in targets.items():
            handler.setTarget(target)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """To unpickle an error of vLLM's, the controller or a caller would stop to import vLLM."""
    try:
        yield
    except BicameralError:
        raise
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


@contextmanager
def _naming(model_key: str) -> Iterator[None]:
    """Says which of the config's models an error is about."""
    try:
        yield
    except ConfigError as error:
        raise error.under(model_key) from error.__cause__


class Engine:
    async def __init__(self, model: ModelConfig, config: Config) -> None:  # type: ignore[misc]
        with _serve_log_kept(), _naming(f"models[{config.models.index(model)}]"):
            announce(f"{model.name}: reading its config and tokenizer")
            # Imported here, because the builder and the other deployments import this module.
            from bicameral.backend.engine import VllmEngine
            from bicameral.backend.pulse import Pulse

            self._engine = VllmEngine(model, config.media)
            announce(f"{model.name}: loading its weights")
            await self._engine.start(ray_metrics=True)
        announce(f"{model.name}: loaded")
        self._pulse = Pulse(self._engine.llm, config.timeouts.stall_s)

    async def __del__(self) -> None:
        if hasattr(self, "_engine"):
            await self._engine.stop()

    async def check_health(self) -> None:
        with _plain_errors():
            await self._pulse.check()

    @carries_errors
    async def card(self) -> ModelCard:
        return self._card()

    async def batch_size(self) -> int:
        return self._engine.batch_size

    @carries_errors
    async def edition(self) -> str:
        return self._card().edition

    @carries_errors
    async def read(self, read: Read, edition: str) -> Logprobs:
        check_edition(edition, self._card().edition)
        with _plain_errors():
            return await self._engine.reader.read(read)

    @carries_errors
    async def generate(self, generation: Generation, edition: str) -> Generated:
        check_edition(edition, self._card().edition)
        with _plain_errors():
            return await self._engine.reader.generate(generation)

    async def http(self, request: HttpRequest) -> AsyncGenerator[ReplyPart | BicameralError, None]:
        try:
            with _plain_errors():
                async with aclosing(self._engine.serve_http(request)) as reply:
                    async for part in reply:
                        yield part
        except BicameralError as error:
            yield as_value(error)

    def _card(self) -> ModelCard:
        if self._engine.card is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "model")
        return self._engine.card

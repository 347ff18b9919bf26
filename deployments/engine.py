"""Engine: one vLLM engine for each replica."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from logging.handlers import MemoryHandler

from bicameral.api.graph import Capacity
from bicameral.chat.http import HttpRequest, ReplyPart
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.decision.reader import Generated, Generation, Logprobs, Read
from bicameral.errors import BadRequest, BicameralError, ConfigError, Unavailable
from bicameral.model.prompt import Tokens
from bicameral.model.spec import ModelSpec, check_fingerprint
from deployments.serve.progress import announce
from deployments.serve.retries import as_value, returns_errors


@contextmanager
def _preserve_serve_log() -> Iterator[None]:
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
    """Replaces vLLM's exceptions, because unpickling one would import vLLM in the caller."""
    try:
        yield
    except BicameralError:
        raise
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


@contextmanager
def _error_prefix(model_key: str) -> Iterator[None]:
    """Says which of the config's models an error is about."""
    try:
        yield
    except ConfigError as error:
        raise error.under(model_key) from error.__cause__


class Engine:
    async def __init__(self, model: ModelConfig, key: str, config: Config) -> None:  # type: ignore[misc]
        self._name = model.name
        with _preserve_serve_log(), _error_prefix(key):
            announce(f"{model.name}: reading its config and tokenizer")
            # Imported here, because the builder and the other deployments import this module.
            from bicameral.backend.engine import VllmEngine
            from bicameral.backend.serving.watchdog import Watchdog

            self._engine = VllmEngine(model, config.media)
            announce(f"{model.name}: loading its weights")
            await self._engine.start(ray_metrics=True)
            spec, speed = self._engine.spec, await self._engine.prefill_speed()
            self._capacity = Capacity(self._engine.batch_size, speed, spec.context if spec else 0)
        announce(f"{model.name}: loaded")
        self._watchdog = Watchdog(self._engine.llm, config.timeouts.stall_s)

    async def __del__(self) -> None:
        if hasattr(self, "_engine"):
            await self._engine.stop()

    async def check_health(self) -> None:
        with _plain_errors():
            await self._watchdog.check()

    @returns_errors
    async def describe(self, name: str) -> ModelSpec:
        if name != self._name:  # A lone model's Engine is replaced before its callers are.
            raise Unavailable(f"{name} has been replaced by {self._name}")
        return self._spec()

    async def capacity(self) -> Capacity:
        return self._capacity

    @returns_errors
    async def fingerprint(self) -> str:
        return self._spec().fingerprint

    @returns_errors
    async def read(self, read: Read, fingerprint: str) -> Logprobs:
        check_fingerprint(fingerprint, self._spec().fingerprint)
        with _plain_errors():
            return await self._engine.reader.read(read)

    @returns_errors
    async def features(self, prompt: Tokens, start: int, fingerprint: str) -> list[float]:
        check_fingerprint(fingerprint, self._spec().fingerprint)
        with _plain_errors():
            return await self._engine.reader.features(prompt, start)

    @returns_errors
    async def generate(self, generation: Generation, fingerprint: str) -> Generated:
        check_fingerprint(fingerprint, self._spec().fingerprint)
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

    def _spec(self) -> ModelSpec:
        if self._engine.spec is None:
            raise BadRequest("this model does not continue text, so it cannot decide", "model")
        return self._engine.spec

"""The two calls that the decision logic makes to an engine: read and generate."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from bicameral.config.decide import EarlyExit
from bicameral.decision.types import TracedRead, Usage
from bicameral.model.prompt import Tokens
from bicameral.steering.settings import Controls, Steering


@dataclass(frozen=True)
class Pooling:
    """Asks for a task's linear classifier over the hidden states, averaged from `start` on."""

    start: int
    classifier: str
    """The digest of the task's version."""
    weights: bytes | None = field(default=None, repr=False)
    """Sent only after a replica has answered that it does not have them."""


@dataclass(frozen=True)
class Read:
    prompt: Tokens
    labels: list[int]
    """Token ids, or the rows of a model's code read-out."""
    adapter: str | None = None
    steering: Steering | None = None
    generated: int = 0
    """How many tokens at the prompt's end are a reply, which adaptive steering must replay."""
    pooling: Pooling | None = None
    background: bool = False
    """A fit's reads wait behind live traffic."""


@dataclass(frozen=True)
class Logprobs:
    values: list[float]
    """One for each label of the read, in its order."""
    usage: Usage


@dataclass(frozen=True)
class ExitReads:
    """Ends a generation once the labels, read after it and `closing`, satisfy the rule."""

    rule: EarlyExit
    closing: list[int]
    labels: list[int]


@dataclass(frozen=True)
class Generation:
    prompt: Tokens
    max_tokens: int | None
    reserve: int
    """Tokens of the context to leave free."""
    stop: str
    seed: int
    controls: Controls
    inside: bool
    """Whether the prompt has opened a thought."""
    exit_reads: ExitReads | None = None
    background: bool = False


@dataclass(frozen=True)
class Generated:
    ids: list[int]
    """Up to and with the token that completes the stop string; never an end-of-text token."""
    ended_text: bool
    usage: Usage
    exit_logprobs: list[float] | None = None
    """The read after `ids` that ended it early."""


class Reader(Protocol):
    async def read(self, read: Read) -> Logprobs: ...

    async def generate(self, generation: Generation) -> Generated: ...


class FeatureReader(Reader, Protocol):
    async def features(self, prompt: Tokens, start: int) -> list[float]:
        """The pooled hidden states that a task's linear classifier takes as input."""


class BackgroundReader:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def read(self, read: Read) -> Logprobs:
        return await self._reader.read(replace(read, background=True))

    async def generate(self, generation: Generation) -> Generated:
        return await self._reader.generate(replace(generation, background=True))


class UsageReader:
    """Gives one decision's passes its cache key, and adds up their usage."""

    def __init__(self, reader: Reader, cache_key: str | None, traced: bool = False) -> None:
        self._cache_key = cache_key
        self._reader = reader
        self._traced = traced
        self.usage = Usage()
        self.reads: tuple[TracedRead, ...] = ()

    async def read(self, read: Read) -> Logprobs:
        result = await self._reader.read(replace(read, prompt=self._keyed(read.prompt)))
        if self._traced:
            self.reads += (TracedRead(read.prompt.ids, read.labels, result.values, read.adapter),)
        self.usage += result.usage
        return result

    async def generate(self, generation: Generation) -> Generated:
        keyed = replace(generation, prompt=self._keyed(generation.prompt))
        result = await self._reader.generate(keyed)
        self.usage += result.usage
        return result

    def _keyed(self, prompt: Tokens) -> Tokens:
        return replace(prompt, cache_key=self._cache_key)

"""The little that the decision logic asks of an engine."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from bicameral.decision.types import Image, Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Tokens:
    """A prompt, with one placeholder in `ids` for each image."""

    ids: list[int]
    images: tuple[Image, ...] = ()

    def then(self, ids: Sequence[int]) -> "Tokens":
        return Tokens([*self.ids, *ids], self.images)


@dataclass(frozen=True)
class Read:
    prompt: Tokens
    labels: list[int]
    adapter: str | None = None


@dataclass(frozen=True)
class Logprobs:
    values: list[float]
    """One for each label of the read, in its order."""
    usage: Usage


@dataclass(frozen=True)
class Generation:
    prompt: Tokens
    max_tokens: int | None
    reserve: int
    """Tokens of the context to leave free."""
    stop: str
    seed: int


@dataclass(frozen=True)
class Generated:
    ids: list[int]
    """Up to and with the token that completes the stop string; never an end-of-text token."""
    ended_text: bool
    usage: Usage


class Reader(Protocol):
    async def read(self, read: Read) -> Logprobs: ...

    async def generate(self, generation: Generation) -> Generated: ...


class MeteredReader:
    """Adds up the usage of one decision's passes."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.usage = Usage()

    async def read(self, read: Read) -> Logprobs:
        result = await self._reader.read(read)
        self.usage += result.usage
        return result

    async def generate(self, generation: Generation) -> Generated:
        result = await self._reader.generate(generation)
        self.usage += result.usage
        return result


async def in_parallel(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure cancels the rest."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()

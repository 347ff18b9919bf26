"""One request's calls to the models and the encoder, each admitted to its queue."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from bicameral.api.admission import Loads, Reservations
from bicameral.api.backlog import Prefill
from bicameral.api.costs import expected_passes, read_prefill, size_factor, thought_prefill
from bicameral.api.graph import Graph
from bicameral.chat.cache_salt import caller_salt
from bicameral.chat.http import HttpRequest, Reply, ResponseStart
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import MEBIBYTE
from bicameral.decision.fan_out import fan_out
from bicameral.decision.strategies import count_passes
from bicameral.decision.types import (
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    Thinking,
)
from bicameral.errors import TooMuchText
from bicameral.tasks.embeddings import Embedding, Embeddings
from bicameral.tasks.task import Task
from bicameral.tasks.text import text_key

NameCache = LRUCache[tuple[str | None, bytes], Embedding]
"""The embeddings of options' names, by a request's cache key and the name's hash."""

MAX_ENCODED_CHARACTERS = 5_000_000
"""Of one request. They take a CPU some minutes."""
_CHARACTERS_PER_PLACE = 500
_PLACES_PER_CALL = 256
"""A call's texts are tokenized at once, which a hang-up cannot stop."""


@dataclass
class _Call:
    """Texts that go to an encoder together."""

    texts: list[str] = field(default_factory=list)
    places: int = 0
    is_sent: bool = False
    result: asyncio.Task[Embeddings] = field(init=False)


class AdmittedBackend:
    def __init__(
        self, config: Config, graph: Graph, loads: Loads, names: NameCache, caller: str | None
    ) -> None:
        self._graph, self._names, self._caller = graph, names, caller
        self._places = Reservations(config, graph, loads)
        self._infos: dict[str, ModelInfo] = {}
        self._asking_info = asyncio.Lock()
        self._embeddings: dict[tuple[str, str], tuple[_Call, int]] = {}
        self._last_calls: dict[str, _Call] = {}
        self._characters = 0

    async def relay(
        self,
        model: ModelConfig,
        request: HttpRequest,
        sequences: int,
        prefill: Prefill | None = None,
    ) -> Reply:
        request = replace(request, caller=self._caller)
        if prefill:
            prefill = replace(prefill, cache_key=caller_salt(self._caller, prefill.cache_key))
        places = sequences + len(request.body) // MEBIBYTE
        async with (
            self._places.reserve(model.name, "replies", places, prefill) as end_prefill,
            aclosing(self._graph.relay(model.name, request)) as reply,
        ):
            async for part in reply:
                if not isinstance(part, ResponseStart):
                    if prefill and prefill.observed:
                        end_prefill(True)
                elif part.status != 200:
                    end_prefill(False)
                yield part

    async def info(self, model: str) -> ModelInfo:
        async with self._asking_info:
            if model not in self._infos:
                # This call waits while the model loads, so it takes a place in the queue.
                async with self._places.reserve(model, "reads", 1):
                    info = await self._graph.info(model)
                self._places.forget(model, "reads")
                self._infos[model] = info
            return self._infos[model]

    def forget_infos(self) -> None:
        self._infos.clear()

    async def system1(
        self, model: str, question: Question, task: Task | None = None, weights: bytes | None = None
    ) -> System1Result:
        info = await self.info(model)
        places = expected_passes(info, question) * size_factor(question)
        async with self._places.reserve(model, "reads", places, read_prefill(info, question)):
            return await self._graph.system1(model, question, task, weights)

    async def system2(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        thoughts = count_passes(thinking.strategy(question), len(question.options))
        places = thoughts * size_factor(question)
        prefill = thought_prefill(question, thoughts, thinking.budget)
        async with self._places.reserve(model, "thoughts", places, prefill):
            return await self._graph.system2(model, question, thinking)

    async def embed(self, encoder: str, text: str) -> Embedding:
        """Each text is encoded once, and texts that are wanted at the same moment share a call."""
        if (encoder, text) not in self._embeddings:
            call = self._last_calls.get(encoder)
            if call is None or call.is_sent or call.places >= _PLACES_PER_CALL:
                call = self._last_calls[encoder] = _Call()
                call.result = asyncio.create_task(self._encode(encoder, call))
            self._embeddings[encoder, text] = call, len(call.texts)
            call.texts.append(text)
            call.places += 1 + len(text) // _CHARACTERS_PER_PLACE
            self._characters += len(text)
        call, index = self._embeddings[encoder, text]
        return (await call.result)[index]

    async def similarities(
        self, encoder: str, text: str, groups: Sequence[Sequence[str]], cache_key: str | None
    ) -> list[float] | None:
        own = await self.embed(encoder, text)

        async def vector(name: str) -> NDArray[np.float32]:
            key = cache_key, text_key(name)
            if (known := self._names.get(key)) is None or known.identity != own.identity:
                found = await self.embed(encoder, name)
                # A copy, or it would keep the whole of its batch in memory.
                self._names[key] = known = replace(found, vector=found.vector.copy())
            return known.vector

        names = list({name for group in groups for name in group})
        vectors = dict(zip(names, await fan_out(map(vector, names)), strict=True))
        sums = np.array([sum(vectors[name] for name in group) for group in groups])
        lengths = np.linalg.norm(sums, axis=1)
        if not (own.vector.any() and lengths.all()):
            return None
        return [float(cosine) for cosine in sums @ own.vector / lengths]

    async def _encode(self, encoder: str, call: _Call) -> Embeddings:
        call.is_sent = True
        if self._characters > MAX_ENCODED_CHARACTERS:
            limit = f"the encoder's limit of {MAX_ENCODED_CHARACTERS} characters"
            raise TooMuchText(f"the texts together are over {limit}; send fewer at a time", "body")
        async with self._places.reserve("the encoder", "texts", call.places):
            return await self._graph.encode(encoder, call.texts)

"""One request's use of the graph: the task that answers it, and its admitted calls."""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from dataclasses import replace

from starlette.requests import Request

from bicameral.api.admission import Load, Loads, Reservations
from bicameral.api.auth import caller_of
from bicameral.api.backlog import Prefill
from bicameral.api.costs import expected_passes, read_prefill, size_factor, thought_prefill
from bicameral.api.dialects.decision_fields import deciding_model
from bicameral.api.graph import Graph
from bicameral.chat.cache_salt import caller_salt
from bicameral.chat.http import HttpRequest, Reply, ResponseStart
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.types import MEBIBYTE
from bicameral.decision.pipeline import Decision, SkippedTask, decide
from bicameral.decision.strategies import count_passes
from bicameral.decision.types import (
    ModelInfo,
    Question,
    System1Result,
    System2Result,
    TaskInfo,
    Thinking,
)
from bicameral.errors import BadRequest, Conflict, WeightsNotLoaded
from bicameral.steering.settings import SteeringRequest
from bicameral.tasks.catalog import Catalog, check_named, model_problem
from bicameral.tasks.embeddings import Embedding, Embeddings, classify
from bicameral.tasks.log import new_id
from bicameral.tasks.text import task_text

_CHARACTERS_PER_PLACE = 500


class Contexts:
    def __init__(self, config: Config, graph: Graph) -> None:
        self._config = config
        self._graph = graph
        self._loads: Loads = defaultdict(Load)

    def new(self, request: Request) -> "RequestContext":
        return RequestContext(self._config, self._graph, self._loads, caller_of(request).id)


class RequestContext:
    def __init__(self, config: Config, graph: Graph, loads: Loads, caller: str | None) -> None:
        self._caller = caller
        self._config = config
        self._graph = graph
        self._places = Reservations(config, graph, loads)
        self._infos: dict[str, ModelInfo] = {}
        self._asking_info = asyncio.Lock()
        self._catalog: Catalog | None = None
        self._embeddings: dict[str, tuple[asyncio.Task[Embeddings], int]] = {}
        self._unsent: list[str] = []

    async def catalog(self) -> Catalog:
        """The same throughout the request, so that a batch never mixes two live versions."""
        if self._catalog is None:
            catalog = await self._graph.tasks.catalog()
            self._catalog = self._catalog or catalog
        return self._catalog

    async def find(
        self, model: str | None, task: str | None, version: int | None = None
    ) -> tuple[ModelConfig, TaskInfo | None]:
        """With a task and no model, the model that has the task."""
        if task is None:
            if version is not None:
                raise BadRequest("needs a task", "task_version")
            return deciding_model(self._config, model), None
        named = None if model is None else deciding_model(self._config, model).name
        entry = (await self.catalog()).find(task, named)
        info = await self._graph.tasks.info(entry, version)
        return self._config.find_model(info.model), info

    async def match(
        self, model: ModelConfig, question: Question, thinking: Thinking
    ) -> tuple[TaskInfo | None, SkippedTask | None]:
        """`question.task` is the task that the request named, if it did."""
        if question.task is None:
            return (await self.catalog()).match(model.name, question, thinking)
        check_named(question.task, question, thinking)
        return question.task, None

    async def decide(
        self,
        model: ModelConfig,
        question: Question,
        thinking: Thinking,
        steering: SteeringRequest,
    ) -> Decision:
        started = time.perf_counter()
        task, skipped = await self.match(model, question, thinking)
        salt = caller_salt(self._caller, question.cache_key)
        question = replace(question, task=task, cache_key=salt)
        if task:
            is_stored = task.policy.task_id is not None
            if is_stored and question.traced and task.method == "examples":
                raise BadRequest(
                    "would show the task's rows, which are in its prompt", "debug_info"
                )
            # The text that it is fitted to, certified on and logged with.
            question = replace(question, state=(task_text(question.state),))
        thinker = self._config.system2_model(model, thinking.model)
        decision = await decide(self, model, thinker, question, thinking, steering)
        decision = replace(
            decision,
            id=new_id(question.logged and task.policy.audit_rate is not None) if task else None,
            skipped=skipped,
        )
        seconds = time.perf_counter() - started
        self._graph.metrics.record_decision(model.name, question, decision, seconds)
        if task and question.logged and not self._graph.log.record(question, decision):
            self._graph.metrics.record_dropped(task.name)
        return decision

    async def was_fitted_to(self, task: TaskInfo, question: Question) -> bool:
        version = await self._graph.tasks.version(task.digest)
        return version.was_fitted_to(task_text(question.state))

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
                    self._infos[model] = await self._graph.info(model)
                self._places.forget(model, "reads")
        return self._infos[model]

    async def system1(self, model: str, question: Question) -> System1Result:
        version = await self._graph.tasks.version(question.task.digest) if question.task else None
        if question.task and version:
            if problem := model_problem(self._config, self._config.find_model(model), version.task):
                raise Conflict(f"{question.task.name} {problem}", "task")
            if question.task.uses_encoder:
                return classify(version, question, await self._embed(task_text(question.state)))
        info = await self.info(model)
        places = expected_passes(info, question) * size_factor(question)
        async with self._places.reserve(model, "reads", places, read_prefill(info, question)):
            if version is None:
                return await self._graph.system1(model, question)
            try:
                return await self._graph.system1(model, question, version.bare_task)
            except WeightsNotLoaded:
                return await self._graph.system1(
                    model, question, version.bare_task, version.weights
                )

    async def system2(self, model: str, question: Question, thinking: Thinking) -> System2Result:
        thoughts = count_passes(thinking.strategy(question), len(question.options))
        places, prefill = thoughts * size_factor(question), thought_prefill(question, thoughts)
        async with self._places.reserve(model, "thoughts", places, prefill):
            return await self._graph.system2(model, question, thinking)

    async def _embed(self, text: str) -> Embedding:
        """Each text is encoded once, and texts that are wanted at the same moment share a call."""
        if text not in self._embeddings:
            if self._unsent:
                call = self._embeddings[self._unsent[0]][0]
            else:
                call = asyncio.create_task(self._encode_unsent())
            self._embeddings[text] = call, len(self._unsent)
            self._unsent.append(text)
        call, index = self._embeddings[text]
        return (await call)[index]

    async def _encode_unsent(self) -> Embeddings:
        texts, self._unsent = self._unsent, []
        cost = sum(1 + len(text) // _CHARACTERS_PER_PLACE for text in texts)
        async with self._places.reserve("the encoder", "texts", cost):
            return await self._graph.encode(texts)

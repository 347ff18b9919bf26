"""One request's decisions: which task answers each, its stages, and what is recorded of it."""

import time
from collections import defaultdict
from dataclasses import replace

from starlette.requests import Request

from bicameral.api.admission import Load, Loads
from bicameral.api.auth import Caller, caller_of
from bicameral.api.backend import AdmittedBackend, NameCache
from bicameral.api.dialects.decision_fields import deciding_model
from bicameral.api.graph import Graph
from bicameral.chat.cache_salt import caller_salt
from bicameral.config.model import ModelConfig
from bicameral.config.server import DEFAULT_MODEL_ALIAS, Config
from bicameral.decision.fan_out import fan_out
from bicameral.decision.multilabel import each_option, merged
from bicameral.decision.pipeline import Decision, decide
from bicameral.decision.shortlist import first_stage
from bicameral.decision.stages import Stage
from bicameral.decision.types import (
    Question,
    SkippedTask,
    TaskInfo,
    Thinking,
)
from bicameral.errors import BadRequest, Forbidden, ModelChanged
from bicameral.schemas.data import Neighbour
from bicameral.steering.settings import SteeringRequest
from bicameral.tasks.catalog import Catalog, check_named, default_model, encoder_for
from bicameral.tasks.log import new_id
from bicameral.tasks.predict import TaskStage
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.stages.ask import Asker
from bicameral.tasks.stages.cascade import Cascade, Outages
from bicameral.tasks.stages.overrides import decide_in_stages, plan_for
from bicameral.tasks.text import task_text

_CACHED_NAMES = 8192
_ATTEMPTS = 3


class Contexts:
    """What all of a Router's requests share."""

    def __init__(self, config: Config, graph: Graph) -> None:
        self._config, self._graph = config, graph
        self.loads: Loads = defaultdict(Load)
        self._names, self._outages = NameCache(_CACHED_NAMES), Outages()

    def new(self, request: Request) -> "RequestContext":
        config, graph, caller = self._config, self._graph, caller_of(request)
        backend = AdmittedBackend(config, graph, self.loads, self._names, caller.id)
        return RequestContext(config, graph, backend, self._outages, caller)


class RequestContext:
    def __init__(
        self,
        config: Config,
        graph: Graph,
        backend: AdmittedBackend,
        outages: Outages,
        caller: Caller,
    ) -> None:
        self._config, self._graph, self._caller = config, graph, caller
        self.backend, self._outages = backend, outages
        self._catalog: Catalog | None = None

    async def catalog(self) -> Catalog:
        """The same throughout the request, so that a batch never mixes two live versions."""
        if self._catalog is None:
            catalog = await self._graph.tasks.catalog()
            self._catalog = self._catalog or catalog
        return self._catalog

    async def find(
        self, model: str | None, task: str | None, version: int | None = None
    ) -> tuple[ModelConfig | None, TaskInfo | None]:
        """The model and the task that a request names. The model is None if the server has none."""
        config = self._config
        if config.models:
            names_none = model is None and task is not None
        else:  # The SDKs always send a model.
            sources = (encoder.source for encoder in config.all_encoders)
            names_none = model in (None, DEFAULT_MODEL_ALIAS, *sources)
        named = None if names_none else deciding_model(config, model)
        if task is None:
            if version is not None:
                raise BadRequest("needs a task", "task_version")
            return named, None
        entry = (await self.catalog()).find(task, named.name if named else None)
        info = await self._graph.tasks.info(entry, version)
        return config.find_model(info.model) if info.model else named or default_model(config), info

    async def match(
        self, model: ModelConfig | None, question: Question, thinking: Thinking
    ) -> tuple[TaskInfo | None, SkippedTask | None]:
        """The task that answers. `question.task` is the one that the request named, if it did."""
        if question.task is None:
            return (await self.catalog()).match(model.name if model else None, question, thinking)
        check_named(question.task, question, thinking)
        return question.task, None

    async def decide(
        self,
        model: ModelConfig | None,
        question: Question,
        thinking: Thinking,
        steering: SteeringRequest,
    ) -> Decision:
        started = time.perf_counter()
        task, skipped = await self.match(model, question, thinking)
        salt = caller_salt(self._caller.id, question.cache_key)
        question = replace(question, task=task, cache_key=salt)
        if task:
            _refuse_showing_rows(task, question, thinking)
            # The text that it is fitted to, certified on and logged with.
            question = replace(question, state=(task_text(question.state),))
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                decision = await self._answer(model, question, thinking, steering, skipped)
                break
            except ModelChanged:  # A replica with other files has taken over.
                self.backend.forget_infos()
                if attempt == _ATTEMPTS:
                    raise
        decision = replace(
            decision,
            id=new_id(question.logged and task.policy.audit_rate is not None) if task else None,
            skipped=skipped,
        )
        seconds = time.perf_counter() - started
        self._graph.metrics.record_decision(decision.model, question, decision, seconds)
        if task and question.logged and not self._graph.log.record(question, decision):
            self._graph.metrics.record_dropped(task.name)
        return decision

    async def _answer(
        self,
        model: ModelConfig | None,
        question: Question,
        thinking: Thinking,
        steering: SteeringRequest,
        skipped: SkippedTask | None,
    ) -> Decision:
        config, backend = self._config, self.backend
        first: Stage
        if task := question.task:
            version, cascade = await self._graph.tasks.version(task.digest), None
            if record := version.task.stages:
                plan = plan_for(config, record, question, thinking, steering)
                cascade = Cascade(version, plan, Asker(config, backend), self._outages)
            first = TaskStage(config, version, backend, cascade)
            if model and cascade and "thinking" in task.stages:
                return await decide_in_stages(first, cascade, model, question, thinking)
        elif model and question.kind == "multilabel":
            asked = each_option(question)
            answers = (self._answer(model, one, thinking, steering, None) for one in asked[1:])
            # The first goes alone, so that a state which is too long is refused only once.
            first_answer = await self._answer(model, asked[0], thinking, steering, None)
            return merged([first_answer, *await fan_out(answers)])
        elif model:
            first = first_stage(config, model, backend, question, thinking)
        else:
            cause = (
                f"{skipped.task} cannot answer: {skipped.reason}" if skipped else "none asks this"
            )
            raise BadRequest(
                f"this server has no language model, so it needs a task; {cause}", "task"
            )
        return await decide(
            first,
            backend,
            model=model,
            thinker=config.system2_model(model, thinking.model) if model else None,
            question=question,
            thinking=thinking,
            steering=steering,
        )

    def check_may_explain(self) -> None:
        if self._caller.is_foreign or not self._caller.is_admin:
            raise Forbidden("shows a task's rows, and so needs an admin key", "explain")

    async def neighbours(self, task: TaskInfo | None, question: Question) -> list[Neighbour]:
        if task is None or task.policy.task_id is None:
            raise BadRequest("needs a stored task, whose rows it shows", "explain")
        version = await self._graph.tasks.version(task.digest)
        if (encoder := encoder_for(self._config, version.task) or self._config.encoder) is None:
            raise BadRequest("needs an encoder in the server's config", "explain")
        own = await self.backend.embed(encoder.source, task_text(question.state))
        return await self._graph.registry(Registry.neighbours, task.name, encoder.name, own.vector)

    async def was_fitted_to(self, task: TaskInfo, question: Question) -> bool:
        version = await self._graph.tasks.version(task.digest)
        text = task_text(question.state)
        # The pool has other callers' traffic in it.
        return version.was_fitted_to(text) or (self._caller.is_admin and version.had_in_pool(text))


def _refuse_showing_rows(task: TaskInfo, question: Question, thinking: Thinking) -> None:
    """A stored task's rows are for admins, and any key can ask for these."""
    if not task.shows_rows or task.policy.task_id is None:
        return
    if question.traced:
        raise BadRequest("would show the task's rows, which are in its prompt", "debug_info")
    if thinking.returned and "thinking" in task.stages:
        raise BadRequest("could quote the task's rows, which are in its prompt", "return_reasoning")

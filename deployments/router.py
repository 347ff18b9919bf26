"""Router: owns HTTP, and calls the rest of the graph."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from bicameral.api.app import create_app
from bicameral.config import Config
from bicameral.decision.types import Intuition, ModelInfo, Question, Reflection, Thinking
from bicameral.wire import HttpRequest, ReplyPart
from deployments.calls import items_of, result_of


class Router:
    def __init__(
        self,
        config: Config,
        system1: DeploymentHandle,
        system2: DeploymentHandle,
        engines: dict[str, DeploymentHandle],
    ) -> None:
        self._config = config
        self._system1 = system1
        self._system2 = system2
        self._engines = {name: engine.options(stream=True) for name, engine in engines.items()}
        self._app_name = serve.get_replica_context().app_name
        self._infos: dict[str, ModelInfo] = {}

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._config, self)

    async def info(self, model: str) -> ModelInfo:
        if model not in self._infos:
            self._infos[model] = await result_of(self._system1.info.remote(model), ModelInfo)
        return self._infos[model]

    async def intuit(self, model: str, question: Question) -> Intuition:
        return await result_of(self._system1.decide.remote(model, question), Intuition)

    async def reflect(self, model: str, question: Question, thinking: Thinking) -> Reflection:
        return await result_of(self._system2.think.remote(model, question, thinking), Reflection)

    def relay(self, model: str, request: HttpRequest) -> AsyncGenerator[ReplyPart, None]:
        return items_of(self._engines[model].http.remote(request))

    async def models_up(self) -> set[str]:
        # The controller is asked, not the Engine, so that a busy model never looks down.
        status = await asyncio.to_thread(serve.status)
        deployments = status.applications[self._app_name].deployments
        return {
            name
            for name, engine in self._engines.items()
            if deployments[engine.deployment_name].replica_states.get("RUNNING")
        }

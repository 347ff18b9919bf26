"""Router: owns HTTP, and calls the rest of the graph."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

from fastapi import FastAPI
from ray.serve.handle import DeploymentHandle

from bicameral.api.app import create_app
from bicameral.api.graph import Census
from bicameral.config import Config
from bicameral.decision.types import Intuition, ModelInfo, Question, Reflection, Thinking
from bicameral.errors import ModelChanged
from bicameral.wire import HttpRequest, ReplyPart
from deployments.calls import call, stream
from deployments.census import CensusTaker
from deployments.metrics import RayMeter

T = TypeVar("T")


class Router:
    def __init__(
        self,
        config: Config,
        system1: DeploymentHandle,
        system2: DeploymentHandle,
        engines: dict[str, DeploymentHandle],
    ) -> None:
        self._config = config
        self._info, self._decide, self._think = system1.info, system1.decide, system2.think
        self._http = {name: engine.http.options(stream=True) for name, engine in engines.items()}
        self._census = CensusTaker(config, engines)
        self._infos: dict[str, ModelInfo] = {}
        self.meter = RayMeter()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._config, self)

    async def info(self, model: str) -> ModelInfo:
        if model not in self._infos:
            self._infos[model] = await self._call(self._info, ModelInfo, model)
        return self._infos[model]

    async def intuit(self, model: str, question: Question) -> Intuition:
        return await self._call(self._decide, Intuition, model, question)

    async def reflect(self, model: str, question: Question, thinking: Thinking) -> Reflection:
        return await self._call(self._think, Reflection, model, question, thinking)

    async def relay(self, model: str, request: HttpRequest) -> AsyncGenerator[ReplyPart, None]:
        reply = stream(self._http[model], request, affinity=request.affinity)
        async with aclosing(reply):
            async with self._census.serving(model):
                head = await anext(reply)
            yield head
            async for part in reply:
                yield part

    async def census(self, model: str | None = None) -> Census:
        return await self._census.current(model)

    async def _call(self, method: DeploymentHandle, kind: type[T], model: str, *args: Any) -> T:
        try:
            async with self._census.serving(model):
                return await call(method, kind, model, *args)
        except ModelChanged:
            self._infos.pop(model, None)
            raise

"""The routes that describe the server: its health and its models."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from starlette.responses import Response

from bicameral.api.admission import Loads
from bicameral.api.graph import Graph
from bicameral.api.routes.openai import respond
from bicameral.api.routes.task_chat import TASK_PREFIX
from bicameral.chat.http import HttpRequest
from bicameral.config.model import ModelConfig
from bicameral.config.server import DEFAULT_MODEL_ALIAS, Config
from bicameral.errors import NotFound, Unavailable, listed
from bicameral.schemas.status import (
    DeploymentReplicas,
    ModelEntry,
    ModelList,
    QueueLoad,
    ServerStatus,
    ServerSummary,
    TypeSafeModel,
    Versions,
)

_Purpose = Annotated[
    Literal["tasks"] | None,
    Query(alias="for", description="`tasks`: ask only whether the encoder's tasks can answer."),
]


class EngineDocuments:
    """Caches each Engine's replies to GET requests, which never change."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[tuple[str, str], dict[str, Any]] = {}

    async def get(self, model: str, path: str) -> dict[str, Any]:
        """Empty if it is not cached and the model has no replica, so that none is started."""
        known = (model, path) in self._known
        if not known and (await self._graph.replica_status()).engines[model].running:
            reply = await respond(path, self._graph.relay(model, HttpRequest("GET", path)))
            if reply.status_code == 200:
                self._known[model, path] = json.loads(bytes(reply.body))
        return self._known.get((model, path), {})


def _outage(down: list[str]) -> str:
    return f"not serving: {', '.join(down)}"


def status_routes(
    config: Config, graph: Graph, documents: EngineDocuments, loads: Loads
) -> APIRouter:
    routes = APIRouter(tags=["status"])
    started = int(time.time())
    default_model = config.models[0].name if config.models else None

    @routes.get("/")
    async def root() -> ServerSummary:
        down = (await graph.replica_status()).down
        return ServerSummary(
            status="unavailable" if down else "ok",
            message=_outage(down) if down else "Bicameral is serving; /docs lists the routes",
            initialized=not down,
            model=default_model,
        )

    @routes.get("/version")
    async def versions() -> Versions:
        """vLLM's version, as its clients expect, and ours."""
        engine = await documents.get(default_model, "/version") if default_model else {}
        return Versions(version=engine.get("version"), bicameral=version("bicameral"))

    @routes.get("/health", response_class=Response)
    @routes.get("/ping", response_class=Response)
    @routes.post("/ping", response_class=Response)
    async def health(purpose: _Purpose = None) -> Response:
        """200 while the encoder and every model can serve, or are scaled to zero; else 503."""
        status = await graph.replica_status()
        if down := status.down_for_tasks if purpose else status.down:
            raise Unavailable(_outage(down))
        if purpose:
            await graph.tasks.catalog()  # Raises if this Router has never had the list of tasks.
        return Response()

    @routes.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Ours, vLLM's and Ray Serve's, from every node, for Prometheus."""
        tasks = None
        with suppress(Unavailable):
            tasks = {entry.name for entry in (await graph.tasks.catalog()).entries}
        return Response(await graph.metrics.scrape(tasks), media_type="text/plain; version=0.0.4")

    @routes.get("/v1/status")
    async def replicas() -> ServerStatus:
        """Each deployment's replicas, as Ray Serve counted them a moment ago."""
        status = await graph.replica_status()
        deployments = [DeploymentReplicas(**asdict(counts)) for counts in status.deployments]
        load = [QueueLoad(model=m, queue=q, **one.figures()) for (m, q), one in loads.items()]
        return ServerStatus(load=load, deployments=deployments, dashboard=status.dashboard)

    def entry(name: str, engines_own: dict[str, Any] | None = None) -> ModelEntry:
        ours = {"id": name, "object": "model", "created": started, "owned_by": "bicameral"}
        return ModelEntry.model_validate((engines_own or {}) | ours)

    async def entries(model: ModelConfig) -> list[ModelEntry]:
        given = (await documents.get(model.name, "/v1/models")).get("data", [])
        by_name = {one["id"]: one for one in given}
        return [entry(name, by_name.get(name)) for name in model.served_names]

    @routes.get("/v1/models")
    async def models() -> ModelList:
        """Models with their aliases and adapters, tasks that have a live version, and encoders."""
        data = [one for model in config.models for one in await entries(model)]
        names = [one.id for one in data]
        tasks = []
        with suppress(Unavailable):  # The models answer without the registry.
            tasks = [
                TASK_PREFIX + one.name for one in (await graph.tasks.catalog()).entries if one.live
            ]
        others = dict.fromkeys([*tasks, *(encoder.name for encoder in config.all_encoders)])
        data += [entry(name) for name in others if name not in names]
        day = datetime.fromtimestamp(started, UTC).date().isoformat()
        if names and DEFAULT_MODEL_ALIAS not in names:
            names.append(DEFAULT_MODEL_ALIAS)
        described = [
            TypeSafeModel(
                name=name,
                description=f"Served from {config.find_model(name).name}",
                release_date=day,
            )
            for name in names
        ]
        return ModelList(object="list", data=data, models=described)

    @routes.get("/v1/models/{name:path}")
    async def one_model(name: str) -> ModelEntry:
        """Its entry in the list."""
        wanted = default_model if name == DEFAULT_MODEL_ALIAS else name
        data = (await models()).data
        if (found := next((one for one in data if one.id == wanted), None)) is None:
            served = listed([one.id for one in data])
            raise NotFound(f"no model is named {name[:200]!r}; this server has {served}", "model")
        return found

    return routes

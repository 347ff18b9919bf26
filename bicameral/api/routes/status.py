"""The routes that describe the server: its health and its models."""

import json
import time
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from starlette.responses import Response

from bicameral.api.graph import Graph
from bicameral.api.routes.openai import respond
from bicameral.chat.http import HttpRequest
from bicameral.config.model import ModelConfig
from bicameral.config.server import DEFAULT_MODEL_ALIAS, Config
from bicameral.errors import Unavailable
from bicameral.schemas.status import (
    DeploymentReplicas,
    ModelEntry,
    ModelList,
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


def status_routes(config: Config, graph: Graph, documents: EngineDocuments) -> APIRouter:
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
        return Response(await graph.metrics.scrape(), media_type="text/plain; version=0.0.4")

    @routes.get("/v1/status")
    async def replicas() -> ServerStatus:
        """Each deployment's replicas, as Ray Serve counted them a moment ago."""
        status = await graph.replica_status()
        deployments = [DeploymentReplicas(**asdict(counts)) for counts in status.deployments]
        return ServerStatus(deployments=deployments, dashboard=status.dashboard)

    async def entries(model: ModelConfig) -> list[ModelEntry]:
        listed = (await documents.get(model.name, "/v1/models")).get("data", [])
        by_name = {entry["id"]: entry for entry in listed}
        ours = {"object": "model", "created": started, "owned_by": "bicameral"}
        merged = ({"id": name, **by_name.get(name, {}), **ours} for name in model.served_names)
        return [ModelEntry.model_validate(entry) for entry in merged]

    @routes.get("/v1/models")
    async def models() -> ModelList:
        """Models, their aliases and their adapters."""
        data = [entry for model in config.models for entry in await entries(model)]
        day = datetime.fromtimestamp(started, UTC).date().isoformat()
        names = [entry.id for entry in data]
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

    return routes

"""The routes that describe the server: its health and its models."""

import json
import time
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from bicameral.api.graph import Graph
from bicameral.api.routes.openai import respond
from bicameral.chat.http import HttpRequest
from bicameral.config.model import ModelConfig
from bicameral.config.server import DEFAULT_MODEL_ALIAS, Config
from bicameral.errors import Unavailable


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

    @routes.get("/")
    async def root() -> dict[str, Any]:
        down = (await graph.replica_status()).down
        return {
            "status": "unavailable" if down else "ok",
            "message": _outage(down) if down else "Bicameral is serving; /docs lists the routes",
            "initialized": not down,
            "model": config.models[0].name,
        }

    @routes.get("/version")
    async def versions() -> dict[str, Any]:
        """vLLM's version, as its clients expect, and ours."""
        engine = await documents.get(config.models[0].name, "/version")
        return {"version": engine.get("version"), "bicameral": version("bicameral")}

    @routes.get("/health")
    @routes.get("/ping")
    @routes.post("/ping")
    async def health() -> Response:
        """200 while every model can serve, or is scaled to zero on purpose; else 503."""
        if down := (await graph.replica_status()).down:
            raise Unavailable(_outage(down))
        return Response()

    @routes.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Ours, vLLM's and Ray Serve's, from every node, for Prometheus."""
        return Response(await graph.metrics.scrape(), media_type="text/plain; version=0.0.4")

    @routes.get("/v1/status")
    async def replicas() -> dict[str, Any]:
        """Each deployment's replicas, as Ray Serve counted them a moment ago."""
        status = await graph.replica_status()
        return {"deployments": list(map(asdict, status.deployments)), "dashboard": status.dashboard}

    async def entries(model: ModelConfig) -> list[dict[str, Any]]:
        listed = (await documents.get(model.name, "/v1/models")).get("data", [])
        by_name = {entry["id"]: entry for entry in listed}
        ours = {"object": "model", "created": started, "owned_by": "bicameral"}
        return [{"id": name, **by_name.get(name, {}), **ours} for name in model.served_names]

    @routes.get("/v1/models")
    async def models() -> dict[str, Any]:
        """Models, their aliases and their adapters."""
        data = [entry for model in config.models for entry in await entries(model)]
        # TypeSafe's SDK reads `models` from the same body.
        day = datetime.fromtimestamp(started, UTC).date().isoformat()
        names = dict.fromkeys([*(entry["id"] for entry in data), DEFAULT_MODEL_ALIAS])
        about = {name: f"Served from {config.find_model(name).name}" for name in names}
        described = [{"name": n, "description": about[n], "release_date": day} for n in names]
        return {"object": "list", "data": data, "models": described}

    return routes

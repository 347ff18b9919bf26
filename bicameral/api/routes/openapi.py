"""One OpenAPI document: the Router's own routes, with the Engines' schemas for theirs."""

import copy
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import HTMLResponse

from bicameral.api.body import schema_of
from bicameral.api.routes.openai import ENGINE_PATHS
from bicameral.api.routes.status import EngineDocuments
from bicameral.chat.options import ReplyOptions
from bicameral.config.server import Config
from bicameral.steering.settings import SteeringRequest


def documentation_routes(app: FastAPI, config: Config, documents: EngineDocuments) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/openapi.json")
    async def openapi() -> dict[str, Any]:
        engines = [await documents.get(model.name, "/openapi.json") for model in config.models]
        return _merge(copy.deepcopy(app.openapi()), copy.deepcopy(engines))

    @routes.get("/docs")
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(openapi_url="openapi.json", title=app.title)

    return routes


def _merge(document: dict[str, Any], engines: list[dict[str, Any]]) -> dict[str, Any]:
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    for engine in filter(None, engines):
        schemas.update(engine["components"]["schemas"])
        for public, own in ENGINE_PATHS.items():
            if operation := engine["paths"].get(own, {}).get("post"):
                ours = document["paths"][public]["post"]
                ours.update(operation, operationId=ours["operationId"])
    for operation in (one for path in document["paths"].values() for one in path.values()):
        content = operation.get("requestBody", {}).get("content", {})
        schemas.update(content.get("application/json", {}).get("schema", {}).pop("$defs", {}))
    steering = schema_of(SteeringRequest)
    schemas.update(steering["$defs"])
    added = schema_of(ReplyOptions)["properties"] | steering["properties"]
    for name in schemas.keys() & {"ChatCompletionRequest", "CompletionRequest"}:
        schemas[name]["properties"] |= added
    return document

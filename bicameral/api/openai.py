"""The routes that an Engine serves. The Router only picks the Engine and passes bytes."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, Request
from starlette.responses import Response, StreamingResponse

from bicameral.api.body import parse_object, parsed_form, read_body
from bicameral.api.error_shapes import as_known, error_body
from bicameral.api.graph import Graph
from bicameral.config import Config
from bicameral.errors import BadRequest, EngineFault
from bicameral.wire import AMENDED_PATHS, GENERATING_PATHS, HttpHead, HttpRequest, ReplyPart

_POOLING = ("/pooling", "/classify", "/score", "/rerank")
_SAME = (
    *GENERATING_PATHS,
    *(f"{path}/render" for path in AMENDED_PATHS),
    *_POOLING,
    "/v1/tokenize",
    "/tokenize",
    "/detokenize",
    "/v1/embeddings",
)
_UPLOADS = ("/v1/audio/transcriptions", "/v1/audio/translations")
ENGINE_PATHS = {
    **{path: path for path in (*_SAME, *_UPLOADS)},
    **{f"/v1{path}": path for path in _POOLING},
}
"""All of vLLM's app that can be reached: each public path, and the Engine's path for it."""

_PASSED_HEADERS = (
    "content-type",
    "x-request-id",
    "x-session-id",
    "x-vllm-priority",
    "x-data-parallel-rank",
    "traceparent",
    "tracestate",
    "endpoint-load-metrics-format",
)


def openai_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(tags=["openai"])

    async def relay(request: Request) -> Response:
        path = request.scope["route"].path
        body = await read_body(request, config.max_body_bytes)
        headers = {key: request.headers[key] for key in _PASSED_HEADERS if key in request.headers}
        if path in _UPLOADS:
            async with parsed_form(request, body) as form:
                name = form.get("model")
        else:
            name = parse_object(body).get("model")
            headers["content-type"] = "application/json"
        if not isinstance(name, str | None):
            raise BadRequest("must be a string", "model")
        model = config.find_model(name or None)
        relayed = HttpRequest("POST", ENGINE_PATHS[path], headers, body)
        return await respond(path, graph.relay(model.name, relayed))

    @routes.get("/v1/steering")
    async def steering(model: str | None = None) -> Response:
        """A model's directions, and its steering defaults."""
        request = HttpRequest("GET", "/v1/steering")
        return await respond(request.path, graph.relay(config.find_model(model).name, request))

    for path in ENGINE_PATHS:
        routes.add_api_route(path, relay, methods=["POST"], summary=path)
    return routes


async def respond(path: str, reply: AsyncGenerator[ReplyPart, None]) -> Response:
    head = await anext(reply)
    if not isinstance(head, HttpHead):
        raise EngineFault("the engine's reply has no head")
    if head.is_event_stream:
        return StreamingResponse(_events(path, reply), head.status, head.headers)
    body = b"".join([part async for part in reply if isinstance(part, bytes)])
    return Response(body, head.status, head.headers)


async def _events(path: str, reply: AsyncGenerator[ReplyPart, None]) -> AsyncIterator[bytes]:
    try:
        async with aclosing(reply):
            async for part in reply:
                if isinstance(part, bytes):
                    yield part
    except Exception as error:  # noqa: BLE001 (the status has been sent, so it must be an event)
        body = error_body(path, as_known(error))
        if path in AMENDED_PATHS + _UPLOADS:
            yield f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n".encode()
        else:
            yield f"event: error\ndata: {json.dumps({'type': 'error', **body})}\n\n".encode()

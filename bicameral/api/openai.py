"""The routes that an Engine serves. The Router only picks the Engine and passes bytes."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, Request
from starlette.responses import Response, StreamingResponse

from bicameral.api.body import parse_object, read_body
from bicameral.api.error_shapes import as_known, error_body
from bicameral.api.graph import Graph
from bicameral.config import Config
from bicameral.errors import BadRequest, EngineFault
from bicameral.wire import HttpHead, HttpRequest, ReplyPart

RELAYED_PATHS = ("/v1/chat/completions", "/v1/completions")
_PASSED_HEADERS = ("content-type", "x-request-id")


def openai_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(tags=["openai"])

    async def relay(request: Request) -> Response:
        body = await read_body(request, config.max_body_bytes)
        name = parse_object(body).get("model")
        if not isinstance(name, str | None):
            raise BadRequest("must be a string", "model")
        model = config.find_model(name or None)
        headers = {key: request.headers[key] for key in _PASSED_HEADERS if key in request.headers}
        path = request.url.path
        return await respond(
            path, graph.relay(model.name, HttpRequest("POST", path, headers, body))
        )

    for path in RELAYED_PATHS:
        routes.add_api_route(path, relay, methods=["POST"])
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
        name = "event: error\n" if path in ("/v1/messages", "/v1/responses") else ""
        yield f"{name}data: {json.dumps(error_body(path, as_known(error)))}\n\n".encode()

"""The routes that an Engine serves. The Router only picks the Engine and passes bytes."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from bicameral.api.auth import caller_of
from bicameral.api.body import parsed_form, read_body, read_object
from bicameral.api.context import Contexts
from bicameral.api.costs import relayed_prefill
from bicameral.api.error_handlers import error_reply, public_error
from bicameral.api.images import ImageLoader
from bicameral.api.limits import check_relayed
from bicameral.api.routes import embeddings
from bicameral.api.routes.task_chat import task_completion, task_named
from bicameral.chat.cache_salt import salt_media_ids
from bicameral.chat.http import (
    COMPLETION_PATHS,
    GENERATING_PATHS,
    PROMPT_FIELDS,
    HttpRequest,
    Reply,
    ResponseStart,
)
from bicameral.chat.options import refuse_reserved_arguments
from bicameral.config.server import Config
from bicameral.decision.affinity import key_of, text_affinity
from bicameral.errors import BadRequest, EngineFault

_POOLING = ("/pooling", "/classify", "/score", "/rerank")
_RELAYED_AS_IS = (
    *GENERATING_PATHS,
    *(f"{path}/render" for path in COMPLETION_PATHS),
    *_POOLING,
    "/v1/tokenize",
    "/tokenize",
    "/detokenize",
    embeddings.PATH,
)
_UPLOADS = ("/v1/audio/transcriptions", "/v1/audio/translations")
ENGINE_PATHS = {
    **{path: path for path in (*_RELAYED_AS_IS, *_UPLOADS)},
    **{f"/v1{path}": path for path in _POOLING},
}
"""Maps each public path to the Engine's path for it. vLLM's other routes cannot be reached."""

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


def openai_routes(config: Config, contexts: Contexts) -> APIRouter:
    routes = APIRouter(tags=["openai"])

    async def relay(request: Request) -> Response:
        path = request.scope["route"].path
        body = await read_body(request, config.max_body_bytes)
        headers = {key: request.headers[key] for key in _PASSED_HEADERS if key in request.headers}
        fields: dict[str, Any] = {}
        if path in _UPLOADS:
            async with parsed_form(request, body) as form:
                name = form.get("model")
                for extras in form.getlist("vllm_xargs"):
                    with suppress(ValueError, RecursionError):  # vLLM refuses what is not JSON.
                        refuse_reserved_arguments(isinstance(extras, str) and json.loads(extras))
        else:
            fields = await read_object(body)
            name = fields.get("model")
            headers["content-type"] = "application/json"
        if not isinstance(name, str | None):
            raise BadRequest("must be a string", "model")
        sequences = check_relayed(path, fields)
        if task := task_named(config, name):
            return await task_completion(path, task, fields, config, contexts.new(request))
        if path == embeddings.PATH and (encoder := embeddings.encoder_named(config, name)):
            return await embeddings.embeddings(encoder, fields, contexts.new(request))
        model = config.find_model(name or None)
        await ImageLoader(config.media).check_inline(fields)
        if (caller := caller_of(request).id) and salt_media_ids(list(fields.values()), caller):
            body = json.dumps(fields).encode()
        affinity = _affinity(fields, headers) if path in GENERATING_PATHS else None
        relayed = HttpRequest("POST", ENGINE_PATHS[path], headers, body, affinity)
        prefill = relayed_prefill(path, fields)
        return await respond(
            path, contexts.new(request).backend.relay(model, relayed, sequences, prefill)
        )

    @routes.get("/v1/steering")
    async def steering(request: Request, model: str | None = None) -> Response:
        """A model's directions, and its steering defaults."""
        relayed = HttpRequest("GET", "/v1/steering")
        reply = contexts.new(request).backend.relay(config.find_model(model), relayed, sequences=1)
        return await respond(relayed.path, reply)

    for path in ENGINE_PATHS:
        routes.add_api_route(path, relay, methods=["POST"], summary=path)
    return routes


def _affinity(fields: dict[str, Any], headers: dict[str, str]) -> str | None:
    """The routing key: the client's session id or cache key, or a hash of the prompt's start."""
    if named := headers.get("x-session-id") or fields.get("prompt_cache_key"):
        return key_of([str(named)])
    return text_affinity([fields[key] for key in PROMPT_FIELDS if fields.get(key)])


class _EventStream(StreamingResponse):
    """Closes the Engine's reply even if the client left before its first event was read."""

    def __init__(self, path: str, start: ResponseStart, reply: Reply) -> None:
        super().__init__(_events(path, reply), start.status, start.headers)
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._reply):
            await super().__call__(scope, receive, send)


async def respond(path: str, reply: Reply) -> Response:
    start = await anext(reply)
    if not isinstance(start, ResponseStart):
        raise EngineFault("the engine's reply has no status")
    if start.is_event_stream:
        return _EventStream(path, start, reply)
    body = b"".join([part async for part in reply if isinstance(part, bytes)])
    return Response(body, start.status, start.headers)


async def _events(path: str, reply: Reply) -> AsyncIterator[bytes]:
    try:
        async for part in reply:
            if isinstance(part, bytes):
                yield part
    except Exception as error:  # noqa: BLE001 (the status has been sent, so it must be an event)
        _, body = error_reply(path, public_error(error))
        if path in COMPLETION_PATHS + _UPLOADS:
            yield f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n".encode()
        else:
            yield f"event: error\ndata: {json.dumps({'type': 'error', **body})}\n\n".encode()

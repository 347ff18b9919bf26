"""Turns every failure into an HTTP response, in the shape that the route's clients expect."""

import logging
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Scope

from bicameral.api.dialects import DIALECTS
from bicameral.api.error_shapes import anthropic_error, openai_error
from bicameral.errors import BadRequest, BicameralError

_SHAPES = {path: dialect.error_shape for dialect in DIALECTS for path in dialect.paths}
_SHAPES["/v1/messages"] = anthropic_error
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    503: {"retry-after": "5"},
}

logger = logging.getLogger("ray.serve")


def route_path(scope: Scope) -> str:
    """Without the application's `route_prefix`."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def public_error(error: Exception) -> BicameralError:
    """An unexpected error is logged with its traceback, and shown to the client without detail."""
    if isinstance(error, BicameralError):
        return error
    if isinstance(error, RequestValidationError):  # Of a path or a query.
        fault = error.errors()[0]
        return BadRequest.at(fault["loc"][1:], fault["msg"])
    if isinstance(error, ClientDisconnect):
        return BadRequest("the client hung up before its end", "body")
    if isinstance(error, HTTPException):
        known = BicameralError(error.detail)
        known.status = error.status_code
        return known
    logger.error("Unforeseen failure", exc_info=error)
    return BicameralError("the server failed; its log has the cause, under this request's id")


def error_reply(path: str, error: BicameralError) -> tuple[int, dict[str, Any]]:
    return _SHAPES.get(path, openai_error)(error)


def error_response(path: str, error: BicameralError) -> JSONResponse:
    status, body = error_reply(path, error)
    wait = {"retry-after": f"{error.retry_after:.0f}"} if error.retry_after else {}
    return JSONResponse(body, status, _HEADERS.get(status, {}) | wait)


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> JSONResponse:
        response = error_response(route_path(request.scope), public_error(error))
        if isinstance(error, HTTPException):
            response.headers.update(error.headers or {})
        return response

    expected = BicameralError, HTTPException, RequestValidationError, ClientDisconnect
    for family in (*expected, Exception):
        app.add_exception_handler(family, respond)

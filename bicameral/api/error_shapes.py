"""Every failure becomes HTTP here, in the shape that the route's clients expect."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Scope

from bicameral.errors import BicameralError

TYPESAFE_PATHS = ("/v1/systemone", "/api/v1/systemone", "/api/alpha/decisions")
_SNAKE_KINDS = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "5"},
}

logger = logging.getLogger("ray.serve")


def route_path(scope: Scope) -> str:
    """Without the application's `route_prefix`."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def as_known(error: Exception) -> BicameralError:
    """Anything unforeseen is logged whole and shown with no detail."""
    if isinstance(error, BicameralError):
        return error
    if isinstance(error, HTTPException):
        known = BicameralError(error.detail)
        known.status = error.status_code
        return known
    logger.error("Unforeseen failure", exc_info=error)
    return BicameralError("the server failed; its log has the cause, under this request's id")


def error_body(path: str, error: BicameralError) -> dict[str, Any]:
    if path in TYPESAFE_PATHS:
        if error.status == 400:
            location = ["body", *(() if error.param == "body" else error.location)]
            return {"detail": [{"loc": location, "msg": error.message, "type": "value_error"}]}
        return {"detail": {"error_type": _snake_kind(error), "message": str(error)}}
    if path == "/v1/messages":
        kind, outer = _snake_kind(error), {"type": "error"}
    else:
        phrase = HTTPStatus(error.status).phrase.replace(" ", "")
        kind, outer = phrase.removesuffix("Error") + "Error", {}
    inner = {"message": str(error), "type": kind, "param": error.param, "code": error.status}
    return {**outer, "error": inner}


def error_response(path: str, error: BicameralError) -> JSONResponse:
    status = 422 if path in TYPESAFE_PATHS and error.status == 400 else error.status
    return JSONResponse(error_body(path, error), status, _HEADERS.get(status))


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> JSONResponse:
        response = error_response(route_path(request.scope), as_known(error))
        if isinstance(error, HTTPException):
            response.headers.update(error.headers or {})
        return response

    for family in (BicameralError, HTTPException, Exception):
        app.add_exception_handler(family, respond)


def _snake_kind(error: BicameralError) -> str:
    other = "invalid_request_error" if error.status < 500 else "api_error"
    return _SNAKE_KINDS.get(error.status, other)

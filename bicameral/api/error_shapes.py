"""Every failure becomes HTTP here, in the shape that the route's clients expect."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from bicameral.errors import BicameralError

logger = logging.getLogger("ray.serve")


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
    kind = HTTPStatus(error.status).phrase.replace(" ", "").removesuffix("Error") + "Error"
    body = {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.status}
    }
    return {"type": "error", **body} if path.startswith("/v1/messages") else body


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> JSONResponse:
        known = as_known(error)
        headers = error.headers if isinstance(error, HTTPException) else None
        return JSONResponse(error_body(request.url.path, known), known.status, headers)

    for family in (BicameralError, HTTPException, Exception):
        app.add_exception_handler(family, respond)

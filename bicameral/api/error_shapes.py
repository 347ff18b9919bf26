"""The error bodies that OpenAI's and Anthropic's clients expect."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from bicameral.errors import BicameralError

ErrorShape = Callable[[BicameralError], tuple[int, dict[str, Any]]]
"""Gives the status and the body of an error's reply."""
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def error_type(error: BicameralError) -> str:
    other = "invalid_request_error" if error.status < 500 else "api_error"
    return _ERROR_TYPES.get(error.status, other)


def openai_error(error: BicameralError) -> tuple[int, dict[str, Any]]:
    kind = HTTPStatus(error.status).phrase.replace(" ", "").removesuffix("Error") + "Error"
    fields = {"message": str(error), "type": kind, "param": error.param, "code": error.status}
    return error.status, {"error": fields}


def anthropic_error(error: BicameralError) -> tuple[int, dict[str, Any]]:
    status, body = openai_error(error)
    return status, {"type": "error", "error": body["error"] | {"type": error_type(error)}}

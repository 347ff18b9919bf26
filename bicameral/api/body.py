"""Reading and checking request bodies."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from bicameral.errors import BadRequest, TooLarge, field_path

M = TypeVar("M", bound=BaseModel)


async def read_body(request: Request, limit: int) -> bytes:
    too_large = TooLarge(f"the request body is over the limit of {limit} bytes", "body")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def parse_object(body: bytes) -> dict[str, Any]:
    try:
        # Windows tools save JSON with a byte-order mark, or as UTF-16.
        value = from_json(body.decode(json.detect_encoding(body)).encode(), allow_inf_nan=False)
    except ValueError as error:
        raise BadRequest(f"not valid JSON: {error}", "body") from None
    if not isinstance(value, dict):
        raise BadRequest("must be a JSON object", "body")
    return value


def validate(shape: type[M], fields: dict[str, Any]) -> M:
    """A null field counts as one left out."""
    try:
        return shape.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise BadRequest(message, field_path(fault["loc"]) or None) from None


def body_schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Documents the body of a route that reads it itself. `app.py` hoists the definitions."""
    schema = shape.model_json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}

"""Reading and checking request bodies."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.types import Message

from bicameral.errors import BadRequest, TooLarge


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


@asynccontextmanager
async def parsed_form(request: Request, body: bytes) -> AsyncIterator[FormData]:
    """The multipart form of a request whose body has already been read."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise BadRequest("must be multipart/form-data", "body")

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, receive).form(max_part_size=len(body)) as form:
        yield form


def body_schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Documents the body of a route that reads it itself. `openapi.py` hoists the definitions."""
    schema = shape.model_json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}

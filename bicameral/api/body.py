"""Reading and checking request bodies."""

import asyncio
import gzip
import json
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any

from backports import zstd
from fastapi import Depends
from fastapi.dependencies.models import Dependant
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.types import Message

from bicameral.api.body_guard import LARGE_BODY
from bicameral.api.limits import check_json, too_deep
from bicameral.errors import BadRequest, TooLarge, UnsupportedEncoding, listed

_INFLATERS: dict[str, Callable[[BytesIO], Any]] = {"gzip": gzip.open, "zstd": zstd.open}


async def read_body(request: Request, limit: int) -> bytes:
    too_large = TooLarge(f"the request body is over the limit of {limit} bytes", "body")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding == "identity":
        return bytes(body)
    if encoding not in _INFLATERS:
        raise UnsupportedEncoding("must be gzip or zstd", "content-encoding")
    inflated = await asyncio.to_thread(_inflate, encoding, bytes(body), limit + 1)
    if len(inflated) > limit:
        raise TooLarge(f"the request body inflates past the limit of {limit} bytes", "body")
    return inflated


def _inflate(encoding: str, body: bytes, limit: int) -> bytes:
    try:
        with _INFLATERS[encoding](BytesIO(body)) as file:
            return bytes(file.read(limit))
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise BadRequest(f"not valid {encoding}", "body") from None


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_object(body: bytes) -> dict[str, Any]:
    """A large body is checked in a thread, so that other requests go on meanwhile."""
    if len(body) < LARGE_BODY:
        return parse_object(body)
    return await asyncio.to_thread(parse_object, body)


def parse_object(body: bytes) -> dict[str, Any]:
    try:
        # Windows tools save JSON with a byte-order mark, or as UTF-16.
        value = from_json(body.decode(json.detect_encoding(body)).encode(), allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep() from None
        raise BadRequest(f"not valid JSON: {error}", "body") from None
    check_json(value)
    if not isinstance(value, dict):
        raise BadRequest("must be a JSON object", "body")
    return value


@asynccontextmanager
async def parsed_form(request: Request, body: bytes) -> AsyncIterator[FormData]:
    """The multipart form of a request whose body has already been read."""
    if not is_form(request):
        raise BadRequest("must be multipart/form-data", "body")

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, receive).form(max_part_size=len(body)) as form:
        yield form


def schema_of(shape: type[BaseModel]) -> dict[str, Any]:
    """routes/openapi.py moves the schema's definitions to where these references point."""
    return shape.model_json_schema(ref_template="#/components/schemas/{model}")


def body_schema(shape: type[BaseModel]) -> dict[str, Any]:
    """Documents the body of a route that reads it itself."""
    content = {"application/json": {"schema": schema_of(shape)}}
    return {"requestBody": {"required": True, "content": content}}


async def _refuse_unknown_query(request: Request) -> None:
    known = _query_keys(request.scope["route"].dependant)
    if unknown := request.query_params.keys() - known:
        takes = f"it takes {listed(sorted(known))}" if known else "it takes none"
        raise BadRequest(f"is not a query key of this route; {takes}", min(unknown)[:100])


def _query_keys(dependant: Dependant) -> set[str]:
    keys = {key for inner in dependant.dependencies for key in _query_keys(inner)}
    for field in dependant.query_params:
        keys |= set(getattr(field.field_info.annotation, "model_fields", [field.alias]))
    return keys


known_query = Depends(_refuse_unknown_query)
"""For a router, whose routes then refuse a query key that they would ignore."""

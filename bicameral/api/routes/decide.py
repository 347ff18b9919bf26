"""`POST /v1/decide`, `POST /v1/decide/batch` and `GET /v1/decide/info`."""

import time
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic_core import to_json

from bicameral.api.body import body_schema, read_body, read_object
from bicameral.api.context import Contexts, RequestContext
from bicameral.api.dialects.native import (
    MAX_ITEMS,
    BatchRequest,
    DecideRequest,
    brief_reply,
    decide_reply,
    info_reply,
)
from bicameral.api.dialects.near_misses import refuse_near_miss
from bicameral.api.dialects.states import truncated_state
from bicameral.api.error_handlers import public_error
from bicameral.api.error_shapes import openai_error
from bicameral.api.images import ImageLoader
from bicameral.api.limits import MAX_PARTS, check_parts, count_parts
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.decision.fan_out import fan_out
from bicameral.errors import BadRequest, TooLarge, TooMuchText
from bicameral.schemas.decisions import BatchReply, Decision
from bicameral.schemas.info import BriefInfo, DecideInfo
from bicameral.steering.settings import take_steering

Json = dict[str, Any]
_PART_FIELDS = ("state", "examples")


def decide_routes(config: Config, contexts: Contexts) -> APIRouter:
    routes = APIRouter(tags=["decisions"])

    @routes.post("/v1/decide", openapi_extra=body_schema(DecideRequest), response_model=Decision)
    async def post_decide(request: Request) -> Response:
        """Answer one typed question with a probability for each option."""
        started = time.perf_counter()
        body = await read_object(await read_body(request, config.max_body_bytes))
        reply = await answer(body, contexts.new(request), ImageLoader(config.media), started)
        return Response(to_json(reply), media_type="application/json")

    @routes.post(
        "/v1/decide/batch", openapi_extra=body_schema(BatchRequest), response_model=BatchReply
    )
    async def post_batch(request: Request) -> Response:
        """Answer many. An item's fields override the shared ones, and it has its own outcome."""
        started = time.perf_counter()
        shared = await read_object(await read_body(request, config.max_body_bytes))
        refuse_near_miss(shared, BatchRequest.known_fields())
        items = _checked_items(shared.pop("items", None), shared, config.max_body_bytes)
        context, images = contexts.new(request), ImageLoader(config.media)

        async def outcome(item: object) -> Json:
            try:
                if not isinstance(item, dict):
                    raise BadRequest("each must be an object", "items")
                return await answer(shared | item, context, images, started)
            except TooMuchText:
                raise
            except Exception as error:  # noqa: BLE001 (it is this item's outcome)
                failure = public_error(error)
                reply = openai_error(failure)[1]
                if failure.retry_after:
                    reply["error"]["retry_after"] = failure.retry_after
                return reply

        results = await fan_out(map(outcome, items))
        return Response(to_json({"results": results}), media_type="application/json")

    @routes.get("/v1/decide/info", response_model=DecideInfo | BriefInfo)
    async def get_info(
        request: Request, model: str | None = None, task: str | None = None, brief: bool = False
    ) -> JSONResponse:
        """How a model decides, and its defaults. `brief` has only what needs no running model."""
        context = contexts.new(request)
        chosen, _ = await context.find(model, task)
        tasks = (await context.catalog()).live_tasks(chosen.name if chosen else None)
        reply = brief_reply(config, chosen, tasks)
        if chosen and not brief:
            reply = info_reply(reply, await context.backend.info(chosen.name))
        return JSONResponse(reply)

    return routes


async def answer(body: Json, context: RequestContext, images: ImageLoader, started: float) -> Json:
    sent_name = body.get("model")
    check_parts(body, _PART_FIELDS)
    steering = take_steering(body)
    asked = validate(DecideRequest, body)
    model, task = await context.find(asked.model, asked.task, asked.task_version)
    question = await asked.to_question(images, task)
    kept = replace(question, state=truncated_state(question.state, asked.truncate_state))
    if asked.explain:
        context.check_may_explain()
    decision = await context.decide(model, kept, asked.thinking_params(), steering)
    reply = decide_reply(asked, question, decision)
    if asked.debug and decision.task:
        reply["fitted"] = await context.was_fitted_to(decision.task, kept)
    if asked.explain:
        reply["neighbours"] = await context.neighbours(decision.task, kept)
    if asked.truncate_state:
        reply["truncated"] = kept.state != question.state
    if sent_name != asked.model:
        reply["model"] = sent_name  # Keeps the _intv= suffix.
    return {**reply, "elapsed_seconds": time.perf_counter() - started}


def _checked_items(items: object, shared: Json, max_bytes: int) -> list[object]:
    if not isinstance(items, list) or not items:
        raise BadRequest(f"must be a list of 1 to {MAX_ITEMS} objects", "items")
    if len(items) > MAX_ITEMS:
        raise BadRequest(f"has {len(items)} items, over the limit of {MAX_ITEMS}", "items")
    if len(to_json(shared)) * len(items) > max_bytes:
        problem = "the shared fields, counted once for each item, are over the limit"
        raise TooLarge(f"{problem} of {max_bytes} bytes", "body")
    parts = 0
    for body in (shared | item for item in items if isinstance(item, dict)):
        if body.get("explain") and len(items) > 1:
            raise BadRequest("is for one decision at a time", "explain")
        parts += sum(count_parts(body.get(field)) for field in _PART_FIELDS)
        if parts > MAX_PARTS and len(items) > 1:
            raise TooLarge(f"the items together are over the limit of {MAX_PARTS} parts", "body")
    return items

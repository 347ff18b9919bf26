"""`POST /v1/decide` and `GET /v1/decide/info`."""

import time

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from bicameral.api.admission import Admission, RequestContext
from bicameral.api.body import body_schema, parse_object, read_body
from bicameral.api.dialects.decision_fields import deciding_model
from bicameral.api.dialects.native import DecideRequest, decide_reply, info_reply
from bicameral.api.images import ImageLoader
from bicameral.config.model import ModelConfig
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.decision.types import TaskInfo
from bicameral.errors import NotFound
from bicameral.steering.settings import take_steering


def decide_routes(config: Config, admission: Admission) -> APIRouter:
    routes = APIRouter(tags=["decisions"])

    @routes.post("/v1/decide", openapi_extra=body_schema(DecideRequest))
    async def post_decide(request: Request) -> JSONResponse:
        """Answer one typed question with a probability for each option."""
        started = time.perf_counter()
        body = parse_object(await read_body(request, config.max_body_bytes))
        sent_name = body.get("model")
        steering = take_steering(body)
        asked = validate(DecideRequest, body)
        context = admission.context()
        model, task = await _find(config, context, asked.model, asked.task)
        question = await asked.to_question(ImageLoader(config.media), task)
        decision = await context.decide(model, question, asked.thinking_params(), steering)
        reply = decide_reply(asked, question, decision)
        if sent_name != asked.model:
            reply["model"] = sent_name  # Keeps the _intv= suffix.
        return JSONResponse({**reply, "elapsed_seconds": time.perf_counter() - started})

    @routes.get("/v1/decide/info")
    async def get_info(model: str | None = None, task: str | None = None) -> JSONResponse:
        """How a model decides, and its defaults."""
        context = admission.context()
        chosen, _ = await _find(config, context, model, task)
        return JSONResponse(info_reply(chosen, await context.info(chosen.name)))

    return routes


async def _find(
    config: Config, context: RequestContext, name: str | None, task: str | None
) -> tuple[ModelConfig, TaskInfo | None]:
    """With a task and no model, the first model that has the task."""
    if task is None:
        return deciding_model(config, name), None
    known: list[str] = []
    for model in config.models if name is None else [deciding_model(config, name)]:
        tasks = (await context.info(model.name)).tasks if model.decide.tasks else {}
        if task in tasks:
            return model, tasks[task]
        known += tasks
    listed = ", ".join(known) or "none"
    raise NotFound(f"there is no {task[:100]!r}; the tasks are: {listed}", "task")

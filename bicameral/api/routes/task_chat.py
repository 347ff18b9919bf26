"""`model: "task/NAME"` on `/v1/chat/completions`: a task's choice, as a chat reply."""

import json
import time
from typing import Any, Literal

from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from bicameral.api.context import RequestContext
from bicameral.api.dialects.near_misses import refuse_near_miss
from bicameral.api.images import ImageLoader
from bicameral.api.routes.decide import answer
from bicameral.chat.options import RETIRED_FIELDS
from bicameral.config.server import Config
from bicameral.config.validation import validate
from bicameral.errors import BadRequest

TASK_PREFIX = "task/"
_PATH = "/v1/chat/completions"
_PASSED = """task_version thinking threshold think_budget reasoning_effort chat_template_kwargs
    early_exit system2_model steering nowait cache_salt truncate_state log_decision
    shortlist""".split()
_UNSUPPORTED = "tools functions logprobs top_logprobs logit_bias structured_outputs audio".split()


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _UserMessage(BaseModel):
    content: str | list[_TextPart]


class _StreamOptions(BaseModel):
    include_usage: bool = False


class _TaskChat(BaseModel):
    messages: list[dict[str, Any]]
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: Literal[1] = 1
    response_format: dict[Literal["type"], Literal["text"]] = {}


KNOWN_FIELDS = frozenset(["model", "task", *_PASSED, *_TaskChat.model_fields])


def task_named(config: Config, model: str | None) -> str | None:
    """A configured model whose name has the prefix is still that model."""
    if not (model and model.startswith(TASK_PREFIX)):
        return None
    is_model = any(model in one.served_names for one in config.models)
    return None if is_model else model.removeprefix(TASK_PREFIX)


async def task_completion(
    path: str, task: str, fields: dict[str, Any], config: Config, context: RequestContext
) -> Response:
    if path != _PATH:
        raise BadRequest(f"a task answers on {_PATH} and /v1/decide, not here", "model")
    for field in (*_UNSUPPORTED, *RETIRED_FIELDS):
        if fields.get(field):
            raise BadRequest("a task only answers with one of its options", field)
    if fields.get("task") not in (None, task):
        raise BadRequest("differs from the task that model names", "task")
    refuse_near_miss(fields, KNOWN_FIELDS)
    asked = validate(_TaskChat, fields)
    body = {"task": task, "state": _last_user_text(asked), **{k: fields.get(k) for k in _PASSED}}
    try:
        decision = await answer(body, context, ImageLoader(config.media), time.perf_counter())
    except BadRequest as error:
        raise BadRequest(error.message, "messages") if error.param == "state" else error from None

    common = {"id": decision["id"], "created": int(time.time()), "model": TASK_PREFIX + task}
    choices = decision.get("choices")
    content = decision["choice"] if choices is None else json.dumps(choices, ensure_ascii=False)
    if not decision.get("accepted"):
        entry = (await context.catalog()).find(task)
        content = entry.policy_of(decision["task_version"]).abstain_label or content
    message = {"role": "assistant", "content": content}
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage = {key: decision["usage"][key] for key in counts}
    ended = {"index": 0, "logprobs": None, "finish_reason": "stop"}
    if not asked.stream:
        reply = {"object": "chat.completion", "choices": [{**ended, "message": message}]}
        return JSONResponse(common | reply | {"usage": usage, "decision": decision})
    chunks: list[dict[str, Any]] = [
        {"choices": [{**ended, "delta": message, "finish_reason": None}], "decision": decision},
        {"choices": [{**ended, "delta": {}}]},
        *[{"choices": [], "usage": usage}] * asked.stream_options.include_usage,
    ]
    events = [json.dumps({**common, "object": "chat.completion.chunk", **one}) for one in chunks]
    text = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
    return Response(text, media_type="text/event-stream")


def _last_user_text(asked: _TaskChat) -> str:
    said = [message for message in asked.messages if message.get("role") == "user"]
    if not said:
        raise BadRequest("a task needs a user's message", "messages")
    try:
        content = validate(_UserMessage, said[-1]).content
    except BadRequest:
        raise BadRequest("a task reads text only", "messages") from None
    return content if isinstance(content, str) else "\n".join(part.text for part in content)

"""Serves every dialect that asks many questions about one state."""

import asyncio
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile

from bicameral.api.body import body_schema, is_form, parsed_form, read_body, read_object
from bicameral.api.context import Contexts, RequestContext
from bicameral.api.dialects.batch import Batch, BatchQuestion, BatchResult, Dialect, Uploads
from bicameral.api.dialects.decision_fields import DecisionControls
from bicameral.api.dialects.states import as_text, truncated_state
from bicameral.api.images import ImageLoader
from bicameral.api.limits import check_parts
from bicameral.config.server import Config
from bicameral.config.types import Kind
from bicameral.config.validation import validate
from bicameral.decision.fan_out import fan_out
from bicameral.decision.multilabel import by_label
from bicameral.decision.pipeline import Decision
from bicameral.decision.types import Example, Question, TaskInfo, text_length
from bicameral.errors import BadRequest, listed
from bicameral.steering.settings import SteeringRequest, take_steering

_DEFAULT_QUESTIONS: dict[Kind, str] = {
    "noul": "Is this true?",
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
}


def dialect_routes(dialect: Dialect[Any], config: Config, contexts: Contexts) -> APIRouter:
    async def serve(request: Request) -> JSONResponse:
        body, uploads = await _read(request, config.max_body_bytes, dialect.multipart)
        check_parts(body, dialect.part_fields)
        steering = take_steering(body)
        asked = validate(dialect.request, body)
        batch = await dialect.to_batch(asked, ImageLoader(config.media), uploads)
        kept = replace(batch, state=truncated_state(batch.state, asked.truncate_state))
        try:
            result = await _answer_all(contexts.new(request), asked, steering, kept)
        except BadRequest as error:
            if error.param == "state":
                raise BadRequest(error.message, dialect.state_field) from None
            raise
        truncated = {"x_truncated": kept.state != batch.state} if asked.truncate_state else {}
        return JSONResponse(dialect.to_reply(asked, result) | truncated)

    routes = APIRouter(tags=["decisions"])
    for path in dialect.paths:
        schema = body_schema(dialect.request) | {"description": dialect.description}
        routes.post(path, name=dialect.name, response_model=dialect.reply, openapi_extra=schema)(
            serve
        )
    return routes


async def _read(request: Request, limit: int, multipart: bool) -> tuple[dict[str, Any], Uploads]:
    """The request's fields, and the other parts of a multipart body."""
    body = await read_body(request, limit)
    if not (multipart and is_form(request)):
        return await read_object(body), {}
    async with parsed_form(request, body) as form:
        parts = {
            name: await part.read() if isinstance(part, UploadFile) else part.encode()
            for name, part in form.items()
        }
    if "request" not in parts:
        raise BadRequest("a multipart body needs a part named request", "body")
    return await read_object(parts.pop("request")), parts


async def _answer_all(
    context: RequestContext,
    controls: DecisionControls,
    steering: SteeringRequest,
    batch: Batch,
) -> BatchResult:
    model, task = await context.find(controls.model, controls.task, controls.task_version)
    # Each example is matched with each question, which can take seconds.
    examples = await asyncio.to_thread(_examples, controls, batch) if controls.examples else {}
    cache_key = batch.cache_key or controls.cache_salt
    if batch.cache_key and controls.cache_salt:
        cache_key = as_text([batch.cache_key, controls.cache_salt])

    def question_of(asked: BatchQuestion) -> Question:
        images = [p for i, image in enumerate(asked.images, 1) for p in (f"\n[image {i}] ", image)]
        default = _DEFAULT_QUESTIONS[asked.kind if asked.kind == "score" else asked.asked_as]
        text, state = asked.text or default, (*batch.state, *images)
        solved = examples.get(asked.key, [])
        question = controls.question_of(asked.asked_as, text, asked.options, state, solved, task)
        return replace(question, ordered=asked.kind == "score", cache_key=cache_key)

    if task and task.kind == "multilabel":
        places = [_label_asked(task, asked) for asked in batch.questions]
        whole = replace(question_of(batch.questions[0]), kind=task.kind, text=task.question)
        if examples:
            raise BadRequest("a task would not honour it", "examples")
        whole = replace(whole, options=task.options)
        decision = await context.decide(model, whole, controls.thinking_params(), steering)
        return BatchResult(decision.model, by_label(decision, places))

    async def answer(asked: BatchQuestion) -> Decision:
        try:
            return await context.decide(model, question_of(asked), thinking, steering)
        except BadRequest as error:
            if error.param in ("question", "options"):
                raise BadRequest.at(("questions", asked.key), error.message) from None
            raise

    # One question goes first if the state may be too long, so that it is refused only once. So it
    # does on a hybrid model, which shares a prefix only once a request has finished computing it.
    ahead, thinking = 0, controls.thinking_params()
    for asked in batch.questions:
        matched, _ = await context.match(model, question_of(asked), thinking)
        if model and (matched is None or matched.features == "model"):
            info = await context.backend.info(model.name)
            ahead = int(info.hybrid or text_length(batch.state) > info.limit.context)
            break
    decisions = await fan_out(map(answer, batch.questions[:ahead]))
    decisions += await fan_out(map(answer, batch.questions[ahead:]))
    return BatchResult(decisions[0].model, decisions)


def _label_asked(task: TaskInfo, asked: BatchQuestion) -> int:
    """No dialect has a `multilabel`, so a yes-or-no question's text or name is a label."""
    named = next((one for one in (asked.text, asked.name) if one in task.options), None)
    if asked.kind != "noul" or named is None or asked.images:
        problem = f"must be a yes-or-no question that is named for a label of {task.name}"
        raise BadRequest.at(("questions", asked.key), f"{problem}: {listed(task.options)}")
    return task.options.index(named)


def _examples(controls: DecisionControls, batch: Batch) -> dict[str | int, list[Example]]:
    """An example's answer applies to all questions, or is a dict keyed by question name."""
    questions, states = batch.questions, batch.example_states
    found: dict[str | int, list[Example]] = {asked.key: [] for asked in questions}
    positions = {
        asked.key: {(type(value), value): i for i, value in enumerate(asked.values)}
        for asked in questions
    }
    for index, (example, state) in enumerate(zip(controls.examples, states, strict=True)):
        field, named = f"examples[{index}].answer", isinstance(example.answer, dict)
        if named and (unknown := example.answer.keys() - {asked.name for asked in questions}):
            raise BadRequest(f"no question is named {min(unknown)[:100]!r}", field)
        for asked in (one for one in questions if not named or one.name in example.answer):
            answer = example.answer[asked.name] if named else example.answer
            typed = type(answer), answer
            if not isinstance(answer, str | int) or typed not in positions[asked.key]:
                shown = as_text(answer)[:100]
                raise BadRequest(f"{shown} does not answer question {asked.key}", field)
            found[asked.key].append(Example(state, positions[asked.key][typed]))
    return found

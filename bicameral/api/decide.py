"""`POST /v1/decide` and `GET /v1/decide/info`."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import Field, model_validator

from bicameral.api.additions import DecisionControls, answer_index, deciding_model, read_state
from bicameral.api.body import body_schema, parse_object, read_body
from bicameral.api.graph import Graph
from bicameral.api.images import ImageLoader
from bicameral.config import Config, ModelConfig
from bicameral.decision.pipeline import REASONING_EFFORTS, Decision, decide
from bicameral.decision.probability import first_maximum
from bicameral.decision.types import (
    FIXED_OPTIONS,
    KINDS,
    MAX_OPTIONS,
    Example,
    Kind,
    ModelInfo,
    Question,
)
from bicameral.errors import BadRequest
from bicameral.steering.settings import take_steering
from bicameral.validation import validate


class DecideRequest(DecisionControls):
    kind: Kind
    question: str
    state: Any = None
    options: Annotated[list[str], Field(min_length=2, max_length=MAX_OPTIONS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _options_only_for_choice(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields if fields.get("kind") == "choice" else {**fields, "options": None}

    async def to_question(self, images: ImageLoader) -> Question:
        options = FIXED_OPTIONS.get(self.kind) or tuple(self.options or ())
        if not options:
            raise BadRequest(f"a choice needs 2 to {MAX_OPTIONS} options", "options")
        examples = [
            Example(
                await read_state(example.state, images, f"examples[{i}].state"),
                answer_index(example.answer, options, f"examples[{i}].answer"),
            )
            for i, example in enumerate(self.examples)
        ]
        state = await read_state(self.state, images, "state")
        return self.question_of(self.kind, self.question, options, state, examples)


def decide_routes(config: Config, graph: Graph) -> APIRouter:
    routes = APIRouter(tags=["decisions"])

    @routes.post("/v1/decide", openapi_extra=body_schema(DecideRequest))
    async def post_decide(request: Request) -> JSONResponse:
        """Answer one typed question with a probability for each option."""
        started = time.perf_counter()
        body = parse_object(await read_body(request, config.max_body_bytes))
        sent_name = body.get("model")
        steering = take_steering(body)
        asked = validate(DecideRequest, body)
        model = deciding_model(config, asked.model)
        question = await asked.to_question(ImageLoader(config.media))
        decision = await decide(graph, model, question, asked.wishes(), steering)
        reply = _reply(asked, question, decision)
        if sent_name != asked.model:
            reply["model"] = sent_name  # With its strength.
        return JSONResponse({**reply, "elapsed_seconds": time.perf_counter() - started})

    @routes.get("/v1/decide/info")
    async def get_info(model: str | None = None) -> JSONResponse:
        """How a model decides, and its defaults."""
        chosen = deciding_model(config, model)
        return JSONResponse(_info(chosen, await graph.info(chosen.name)))

    return routes


def _reply(asked: DecideRequest, question: Question, decision: Decision) -> dict[str, Any]:
    index, usage = first_maximum(decision.probabilities), decision.usage
    reply: dict[str, Any] = {
        "kind": question.kind,
        "effective_kind": question.kind,
        "options": question.options,
        "probabilities": decision.probabilities,
        "choice_index": index,
        "choice": question.options[index],
        "calibrated": decision.calibrated,
        "adaptation": decision.system1.adaptation if decision.system1 else "single",
        "protocol": decision.info.protocol,
        "model": decision.info.name,
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "cached_tokens": usage.cached_tokens,
        },
        "num_model_requests": usage.passes,
    }
    if report := asked.thinking_report(decision):
        reply["thinking"] = report
    if decision.system2:
        reply |= decision.controls.echo()
    if asked.system2_only:
        reply["system"] = 2
    return reply


def _info(model: ModelConfig, info: ModelInfo) -> dict[str, Any]:
    config = model.decide
    has_effort = "reasoning_effort" in info.template_variables
    return {
        "protocol": info.protocol,
        "model": info.name,
        "model_type": info.model_type,
        "max_options": info.max_options,
        "native_choice_options": info.native_choice_options,
        "temperatures": {kind: info.temperatures.get(kind, 1.0) for kind in KINDS},
        "defaults": {
            "strategy": info.strategy,
            "thinking": config.thinking,
            "threshold": config.threshold,
            "mix": config.mix,
            "think_budget": config.think_budget,
        },
        "system2_available": info.system2_available,
        "reasoning_controls": {
            "enable_thinking": "enable_thinking" in info.template_variables,
            "reasoning_effort": REASONING_EFFORTS if has_effort else None,
            "think_budget": "the most tokens to think for; by default, what the context leaves",
        },
    }

"""vLLM's OpenAI app, with our request handling, engine client and parser installed."""

import asyncio
from argparse import Namespace
from contextlib import AsyncExitStack
from types import SimpleNamespace
from typing import Any

from starlette.responses import JSONResponse
from starlette.routing import Match
from starlette.types import Receive, Scope, Send
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.exceptions import VLLMValidationError
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.patching import patch, require
from bicameral.backend.serving.asgi import call_app
from bicameral.backend.serving.engine_client import EngineClientWrapper
from bicameral.backend.serving.parser import with_reasoning
from bicameral.backend.serving.prompts import PromptMarkers
from bicameral.backend.serving.requests import RequestPreprocessor
from bicameral.backend.serving.response_rewriter import ResponseRewriter, from_vllm_error
from bicameral.backend.serving.worker_args import WorkerArgs
from bicameral.chat.exchange import Exchange, current_caller, current_exchange
from bicameral.chat.http import COMPLETION_PATHS, HttpRequest, Reply
from bicameral.chat.reply_fields import ReplyFields
from bicameral.config.model import ModelConfig
from bicameral.errors import BadRequest
from bicameral.model.spec import ModelSpec
from bicameral.steering.settings import describe_steering


class OpenAIServer:
    def __init__(
        self,
        llm: AsyncLLM,
        model: ModelConfig,
        arguments: Namespace,
        spec: ModelSpec | None,
        worker_args: WorkerArgs,
    ) -> None:
        self._llm = llm
        self._model = model
        self._arguments = arguments
        self._spec = spec
        self._worker_args = worker_args
        self._own_parser = (
            worker_args.markers is not None
            and not arguments.structured_outputs_config.reasoning_parser
            and not (spec and spec.profile.family.harmony)
        )
        self._vocabulary = worker_args.vocabulary
        self._requests = RequestPreprocessor(model, llm.vllm_config, worker_args)

    async def start(self, cleanup: AsyncExitStack) -> None:
        tasks = await self._llm.get_supported_tasks()
        self._app = app = build_app(self._arguments, tasks, self._llm.model_config)
        client = EngineClientWrapper(
            self._llm, self._model.chat, self._worker_args, own_parser=self._own_parser
        )
        await init_app_state(client, app.state, self._arguments, tasks)
        state = app.state
        # vLLM asks its server to exit when the engine dies. Here Serve's health check does that.
        state.server = SimpleNamespace()
        self.adapters = state.openai_serving_models.lora_requests
        app.add_api_route("/v1/tokenize", self._tokenize, methods=["POST"])
        app.add_api_route("/v1/steering", self._describe_steering)
        if "generate" in tasks:
            prompts = PromptMarkers(
                self._spec, self._vocabulary, self._model.chat.starts_in_thought
            )
            prompts.install(state.online_renderer)
            for serving in (state.openai_serving_chat, state.openai_serving_completion):
                search = require(serving, "beam_search", ["prompt", "request_id", "params"])
                patch(serving, "beam_search", client.wrap_beam_search(search))
        if self._own_parser:
            parser = with_reasoning(require(state.openai_serving_chat, "parser_cls"))
            patch(state.openai_serving_chat, "parser_cls", parser)
            patch(state.anthropic_serving_messages, "parser_cls", parser)
            patch(state.openai_serving_responses, "parser", parser)
        await cleanup.enter_async_context(app.router.lifespan_context(app))

    def serve(self, request: HttpRequest) -> Reply:
        unsupported = f"{self._model.name} does not support {request.path}"
        scope = {"type": "http", "method": request.method, "path": request.path}
        if not any(route.matches(scope)[0] == Match.FULL for route in self._app.routes):
            raise BadRequest(unsupported, "model")
        request, body, exchange = self._requests.read(request)
        reply_fields = None
        if exchange and request.path in COMPLETION_PATHS:
            streaming = body.get("stream_options")
            asked = isinstance(streaming, dict) and streaming.get("include_usage")
            usage_chunk = bool(asked or self._arguments.enable_force_include_usage)
            reply_fields = ReplyFields(exchange, self._vocabulary.decode, usage_chunk=usage_chunk)

        async def edited(scope: Scope, receive: Receive, send: Send) -> None:
            current_exchange.set(exchange)
            current_caller.set(request.caller)
            rewriter = ResponseRewriter(send, exchange, reply_fields, unsupported)
            try:
                await self._app(scope, receive, rewriter)
            except Exception as error:  # noqa: BLE001 (vLLM's app raises again what it answered)
                dead = self._llm.dead_error if self._llm.errored else None
                raise from_vllm_error(dead or _cause(exchange) or error) from None
            if cause := _cause(exchange):
                raise from_vllm_error(cause)

        return call_app(edited, request)

    async def _tokenize(self, body: dict[str, Any]) -> JSONResponse:
        """Tokenize `prompt`, with special tokens added, and decode each id alone."""
        if not isinstance(prompt := body.get("prompt"), str):
            raise VLLMValidationError("prompt must be a string", parameter="prompt")

        def tokenize() -> dict[str, Any]:
            ids = list(self._vocabulary.tokenizer.encode(prompt, add_special_tokens=True))
            return {"tokens": ids, "token_strings": [self._vocabulary.decode([i]) for i in ids]}

        return JSONResponse(await asyncio.to_thread(tokenize))

    async def _describe_steering(self) -> JSONResponse:
        config, catalog = self._model.steering, self._worker_args.catalog
        return JSONResponse({"model": self._model.name, **describe_steering(config, catalog)})


def _cause(exchange: Exchange | None) -> Exception | None:
    return exchange.failure if exchange else None

"""Takes our fields out of a request, and refuses what vLLM would pass over in silence."""

import json
from dataclasses import replace
from typing import Any

from vllm.config import VllmConfig

from bicameral.backend.thought_control import PROCESSOR
from bicameral.chat.exchange import Exchange
from bicameral.chat.options import ReplyOptions, refuse_unhonoured, take_options
from bicameral.config import ModelConfig
from bicameral.errors import BadRequest
from bicameral.wire import AMENDED_PATHS, GENERATING_PATHS, HttpRequest

_RANK_HEADER = "x-data-parallel-rank"
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NOT_WITH_BEAMS = (
    "stop",
    "think_budget",
    "thinking_token_budget",
    "finish_thinking",
    "response_format",
    "structured_outputs",
)


class RequestReader:
    def __init__(self, model: ModelConfig, engine: VllmConfig) -> None:
        self._model = model
        self._ranks: int = engine.parallel_config.data_parallel_size
        self._transfers = bool(engine.kv_transfer_config or engine.ec_transfer_config)
        self._controls_thoughts = PROCESSOR in (engine.model_config.logits_processors or ())

    def read(self, request: HttpRequest) -> tuple[HttpRequest, dict[str, Any], Exchange | None]:
        """The request as vLLM should see it, its body, and an exchange if it renders a prompt."""
        self._check_rank(request)
        if request.headers.get("content-type") != "application/json":
            return request, {}, None
        body = json.loads(request.body)
        sent_name = body.get("model") or self._model.name
        body["model"] = sent_name if sent_name in self._model.served_names else self._model.name
        exchange = None
        if request.path.removesuffix("/render") in GENERATING_PATHS:
            exchange = self._exchange(request.path.removesuffix("/render"), body, sent_name)
        return replace(request, body=json.dumps(body).encode()), body, exchange

    def _exchange(self, path: str, body: dict[str, Any], sent_name: str) -> Exchange:
        for field in _NOT_WITH_BEAMS if body.get("use_beam_search") else ():
            if body.get(field) not in (None, [], {"type": "text"}) and body[field] is not False:
                raise BadRequest("beam search cannot honour it", field)
        options = take_options(body)
        self._check_options(path, options)
        refuse_unhonoured(path, body, self._transfers)
        ids_by_default = path in AMENDED_PATHS and self._model.chat.return_token_ids
        if ids_by_default and body.get("return_token_ids") is None:
            body["return_token_ids"] = True
        limited = any(body.get(field) is not None for field in _LIMIT_FIELDS)
        default_limit = None if limited else self._model.sampling.max_tokens
        if default_limit and path == "/v1/completions":
            body["max_tokens"] = 1  # Left out, vLLM would ask the context for 16.
        return Exchange(options, sent_name, path != "/v1/completions", default_limit)

    def _check_options(self, path: str, options: ReplyOptions) -> None:
        for field in ("aux_info", "debug_info"):
            if getattr(options, field) and path not in AMENDED_PATHS:
                raise BadRequest("only chat and completions have it", field)
        if not self._controls_thoughts and (
            options.think_budget is not None or options.finish_thinking
        ):
            raise BadRequest(
                "needs a model with a thinking channel, and no speculative decoding",
                "finish_thinking" if options.think_budget is None else "think_budget",
            )

    def _check_rank(self, request: HttpRequest) -> None:
        rank = request.headers.get(_RANK_HEADER)
        if rank is not None and rank not in map(str, range(self._ranks)):
            raise BadRequest(f"must be a rank from 0 to {self._ranks - 1}", _RANK_HEADER)
        if rank is not None and self._ranks > 1 and request.path not in AMENDED_PATHS:
            raise BadRequest("only chat and completions honour it", _RANK_HEADER)

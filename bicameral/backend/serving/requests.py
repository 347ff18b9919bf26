"""Takes our fields out of a request, and refuses those that vLLM would silently ignore."""

import json
from dataclasses import replace
from typing import Any

from vllm.config import VllmConfig

from bicameral.backend.serving.worker_args import WorkerArgs
from bicameral.chat.exchange import Exchange
from bicameral.chat.http import COMPLETION_PATHS, GENERATING_PATHS, HttpRequest
from bicameral.chat.options import (
    ReplyOptions,
    refuse_retired_fields,
    refuse_unsupported_fields,
    take_options,
)
from bicameral.config.model import ModelConfig
from bicameral.errors import BadRequest
from bicameral.steering.settings import Controls, resolve, take_steering

_RANK_HEADER = "x-data-parallel-rank"
_LIMIT_FIELDS = {
    "/v1/chat/completions": {"max_tokens", "max_completion_tokens"},
    "/v1/completions": {"max_tokens"},
    "/v1/responses": {"max_output_tokens"},
    "/v1/messages": {"max_tokens"},
}
_BUDGETS = ("think_budget", "thinking_token_budget")
_NOT_WITH_BEAMS = """stop stop_token_ids finish_thinking response_format structured_outputs
    tool_choice logit_bias allowed_token_ids bad_words min_tokens priority""".split()
_NO_CONSTRAINT = ("none", "auto", {"type": "text"})


class RequestPreprocessor:
    def __init__(self, model: ModelConfig, engine: VllmConfig, worker_args: WorkerArgs) -> None:
        self._model = model
        self._worker_args = worker_args
        self._ranks: int = engine.parallel_config.data_parallel_size
        self._vocabulary_size: int = engine.model_config.get_vocab_size()
        self._context_length: int = engine.model_config.max_model_len
        self._transfers = bool(engine.kv_transfer_config or engine.ec_transfer_config)

    def read(self, request: HttpRequest) -> tuple[HttpRequest, dict[str, Any], Exchange | None]:
        """The request as vLLM should see it, its body, and an exchange if it renders a prompt."""
        self._check_rank(request)
        if request.headers.get("content-type") != "application/json":
            return request, {}, None
        body = json.loads(request.body)
        _check_whole_numbers(body)
        sent_name = body.get("model") or self._model.name
        steering = take_steering(body)
        if body.get("model") not in self._model.served_names:
            body["model"] = self._model.name
        path, exchange = request.path.removesuffix("/render"), None
        if path in GENERATING_PATHS:
            controls = resolve(steering, self._model.steering, self._worker_args.catalog)
            _check_controls(body, controls)
            self._check_turns(path, body)
            exchange = self._exchange(path, body, sent_name, controls)
        elif path == "/detokenize":
            self._check_known(body.get("tokens"))
        elif steering.asks_for_any and not path.endswith("tokenize"):
            raise BadRequest(f"{path} generates nothing to steer", "steering")
        return replace(request, body=json.dumps(body).encode()), body, exchange

    def _exchange(
        self, path: str, body: dict[str, Any], sent_name: str, controls: Controls
    ) -> Exchange:
        refuse_retired_fields(path, body)
        if body.get("use_beam_search"):
            _check_beams(body)
        scores_prompt = body.get("prompt_logprobs") is not None or body.get("echo")
        if scores_prompt and body["model"] == self._worker_args.split_adapter:
            raise BadRequest("this adapter cannot score or echo a prompt", "prompt_logprobs")
        options = take_options(body)
        self._check_options(path, options)
        refuse_unsupported_fields(path, body, self._transfers)
        ids_by_default = path in COMPLETION_PATHS and self._model.chat.return_token_ids
        if ids_by_default and body.get("return_token_ids") is None:
            body["return_token_ids"] = True
        limited = {key for key in set().union(*_LIMIT_FIELDS.values()) if body.get(key) is not None}
        if foreign := limited - _LIMIT_FIELDS[path]:
            raise BadRequest(f"this route's limit is {max(_LIMIT_FIELDS[path])}", min(foreign))
        default_limit = None if limited else self._model.sampling.max_tokens
        if default_limit and path == "/v1/completions":
            body["max_tokens"] = 1  # A placeholder: vLLM's default of 16 may not fit.
        return Exchange(options, controls, sent_name, path != "/v1/completions", default_limit)

    def _check_options(self, path: str, options: ReplyOptions) -> None:
        for field in ("aux_info", "debug_info"):
            if getattr(options, field) and path not in COMPLETION_PATHS:
                raise BadRequest("only chat and completions have it", field)
        has_budget = options.think_budget is not None or options.finish_thinking
        if has_budget and not self._worker_args.has_budgets:
            raise BadRequest(
                "needs a model with a thinking channel, and no speculative decoding",
                "finish_thinking" if options.think_budget is None else "think_budget",
            )

    def _check_turns(self, path: str, body: dict[str, Any]) -> None:
        """Each takes a token or more. vLLM would find that out after validating them all."""
        cut = body.get("truncate_prompt_tokens") is not None or body.get("truncation") == "auto"
        if cut or path == "/v1/completions":
            return
        field = "input" if path == "/v1/responses" else "messages"
        turns = sum(
            isinstance(one, dict) and one.get("role") == "user" and bool(one.get("content"))
            for one in (body[field] if isinstance(body.get(field), list) else ())
        )
        if turns > self._context_length:
            # Clients know an overflow by the first words, which are OpenAI's.
            limit = f"This model's maximum context length is {self._context_length} tokens"
            raise BadRequest(f"{limit}, and there are {turns} user messages", field)

    def _check_known(self, tokens: object) -> None:
        """The tokenizer would leave an unknown id out of the text, or overflow on it."""
        for token in tokens if isinstance(tokens, list) else ():
            if type(token) is not int or not 0 <= token < self._vocabulary_size:
                last = self._vocabulary_size - 1
                raise BadRequest(f"must be token ids from 0 to {last}", "tokens")

    def _check_rank(self, request: HttpRequest) -> None:
        rank = request.headers.get(_RANK_HEADER)
        if rank is not None and rank not in map(str, range(self._ranks)):
            raise BadRequest(f"must be a rank from 0 to {self._ranks - 1}", _RANK_HEADER)
        if rank is not None and self._ranks > 1 and request.path not in COMPLETION_PATHS:
            raise BadRequest("only chat and completions honour it", _RANK_HEADER)


def _check_whole_numbers(body: dict[str, Any]) -> None:
    """vLLM would take the request, and then fail to send it to the engine."""
    for field, value in body.items():
        inner = value.values() if isinstance(value, dict) else value
        for number in inner if isinstance(value, dict | list) else [value]:
            if type(number) is int and not -(1 << 63) <= number < 1 << 63:
                raise BadRequest("has a number that does not fit 64 bits", field)


def _check_controls(body: dict[str, Any], controls: Controls) -> None:
    steering = controls.steering
    if body.get("use_beam_search") and (controls.nowait or (steering and steering.is_adaptive)):
        raise BadRequest("cannot honour nowait or an adaptive steering type", "use_beam_search")
    if body.get("prompt_embeds") and steering and steering.step_begin_only:
        raise BadRequest("step gating needs a prompt of tokens", "prompt_embeds")


def _check_beams(body: dict[str, Any]) -> None:
    given = [key for key in _BUDGETS if body.get(key) is not None]
    given += [key for key in _NOT_WITH_BEAMS if body.get(key) and body[key] not in _NO_CONSTRAINT]
    if given:
        raise BadRequest("beam search cannot honour it", given[0])

"""The engine client that vLLM's serving classes see. It handles stops and thoughts for them."""

import copy
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import BeamSearchParams, RequestOutputKind
from vllm.utils.async_utils import merge_async_iterators
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.serving.choice_stream import ChoiceStream
from bicameral.backend.serving.worker_args import ReplyArgs, WorkerArgs
from bicameral.chat.budget import closing_point
from bicameral.chat.cache_salt import caller_salt
from bicameral.chat.choice_parser import ParserRules
from bicameral.chat.exchange import (
    ChoiceRecord,
    Exchange,
    PromptRecord,
    current_caller,
    current_exchange,
)
from bicameral.chat.options import refuse_reserved_arguments
from bicameral.config.model import ChatConfig
from bicameral.errors import BadRequest

Outputs = AsyncGenerator[RequestOutput, None]


class EngineClientWrapper:
    def __init__(
        self, llm: AsyncLLM, config: ChatConfig, worker_args: WorkerArgs, *, own_parser: bool
    ) -> None:
        self._llm = llm
        self._config = config
        self._worker_args = worker_args
        self._own_parser = own_parser

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def generate(
        self, prompt: Any, params: SamplingParams, request_id: str, **options: Any
    ) -> Outputs:
        exchange = current_exchange.get()
        if exchange is None:  # Audio, or any route whose body has not been checked.
            refuse_reserved_arguments(params.extra_args)
        if exchange is None or not params.detokenize:
            prompt = _salted(prompt)
            if exchange:  # One step of a beam search.
                prompt, params = self._worker_args.attach(prompt, params, exchange.controls)
            passed: Outputs = self._llm.generate(prompt, params, request_id, **options)
            return passed
        if options.get("priority") and self._llm.vllm_config.scheduler_config.policy != "priority":
            raise VLLMValidationError("this model does not schedule by it", parameter="priority")
        record = self._begin(exchange, prompt, params)
        if self._own_parser:
            options["reasoning_ended"] = not record.rules.inside
            options["reasoning_parser_kwargs"] = {"end": getattr(record.rules.markers, "end", "")}
        engine_params = _without_stops(params)
        choices = [
            self._choice(exchange, record, index, engine_params, request_id, options)
            for index in range(params.n)
        ]
        return _tracked(exchange, _merged(choices, params.output_kind == RequestOutputKind.DELTA))

    def encode(self, prompt: Any, *arguments: Any, **options: Any) -> Any:
        """Serves embeddings and the other pooling routes."""
        return self._llm.encode(_salted(prompt), *arguments, **options)

    def wrap_beam_search(self, search: Callable[..., Outputs]) -> Callable[..., Outputs]:
        """Passes each finished beam through the choice parser."""

        async def beam_search(prompt: Any, params: BeamSearchParams, **options: Any) -> Outputs:
            exchange = current_exchange.get()
            assert exchange is not None
            decoding = SamplingParams(
                n=params.beam_width,
                skip_special_tokens=params.skip_special_tokens,
                include_stop_str_in_output=params.include_stop_str_in_output,
            )
            record = self._begin(exchange, prompt, decoding)
            async for result in search(prompt=prompt, params=params, **options):
                beams, result.outputs = result.outputs, []
                for index, beam in enumerate(beams):
                    stream = self._stream(exchange, record, index, decoding)
                    parts = [_with_output(result, part) for part in stream.take(beam, False)]
                    for part in parts:
                        result.add(part, aggregate=True)
                yield result

        return lambda **options: _tracked(current_exchange.get(), beam_search(**options))

    def _begin(self, exchange: Exchange, prompt: Any, params: SamplingParams) -> PromptRecord:
        known = (record for record in exchange.prompts if record.engine_input is prompt)
        if (record := next(known, None)) is None:
            # Harmony rendered it. Its parser splits the reply, but stops and budgets are ours.
            rules = ParserRules(self._worker_args.markers)
            record = PromptRecord(prompt, prompt.get("prompt_token_ids") or [], rules)
            exchange.prompts.append(record)
        configured = self._config.stop
        record.rules = replace(
            record.rules,
            stops=(*params.stop, *(stop for stop in configured if isinstance(stop, str))),
            stop_sequences=tuple(stop for stop in configured if isinstance(stop, tuple)),
            keep_stop=params.include_stop_str_in_output,
            min_tokens=params.min_tokens,
        )
        record.choices = [ChoiceRecord() for _ in range(params.n)]
        return record

    def _reply_args(
        self, exchange: Exchange, record: PromptRecord, params: SamplingParams
    ) -> ReplyArgs:
        options, markers = exchange.options, record.rules.markers
        reply_args = ReplyArgs(record.rules.inside)
        if not self._worker_args.has_budgets or markers is None:
            return reply_args
        # Our reasoning parser starts the grammar at the closing marker, so that must come.
        must_close = self._own_parser and params.structured_outputs is not None
        reply_args = replace(reply_args, tool_call=markers.tool_call, must_close=must_close)
        budgets = [b for b in (options.think_budget, params.thinking_token_budget) if b is not None]
        finish = options.finish_thinking
        finish = self._config.finish_thinking if finish is None else finish
        limit = closing_point(params.max_tokens) if finish else None
        return replace(reply_args, thought_limit=min(budgets, default=None), reply_limit=limit)

    def _stream(
        self, exchange: Exchange, record: PromptRecord, index: int, params: SamplingParams
    ) -> ChoiceStream:
        vocabulary, shown = self._worker_args.vocabulary, exchange.splits and self._own_parser
        return ChoiceStream(record, index, vocabulary, params, shows_markers=shown)

    async def _choice(
        self,
        exchange: Exchange,
        record: PromptRecord,
        index: int,
        params: SamplingParams,
        request_id: str,
        options: dict[str, Any],
    ) -> Outputs:
        """Each choice is a request of its own, so that it can be ended alone."""
        prompt, reply_args = (
            _salted(record.engine_input),
            self._reply_args(exchange, record, params),
        )
        prompt, params = self._worker_args.attach(prompt, params, exchange.controls, reply_args)
        if params.seed is not None:
            params.seed += index  # As vLLM seeds its own n.
        stream = self._stream(exchange, record, index, params)
        unique_id = f"{request_id}-{uuid.uuid4().hex[:12]}"
        results = self._llm.generate(prompt, params, unique_id, **options)
        async with aclosing(results):
            async for result in results:
                if index == 0:
                    record.cached_tokens = result.num_cached_tokens or 0
                (output,) = result.outputs
                if output.finish_reason == "error" and params.structured_outputs:
                    problem = "no token fits the grammar and the request's other constraints"
                    raise BadRequest(problem, "structured_outputs")
                for part in stream.take(output, output.finish_reason == "stop"):
                    if part.finish_reason and not result.finished:
                        await results.aclose()
                    yield _with_output(result, part)


def _salted(prompt: dict[str, Any]) -> dict[str, Any]:
    """A copy of the prompt that shares cached prefixes only with the same caller's."""
    if "decoder_prompt" in prompt:  # vLLM reads an encoder-decoder's salt there.
        return {**prompt, "decoder_prompt": _salted(prompt["decoder_prompt"])}
    salt = caller_salt(current_caller.get(), prompt.get("cache_salt"))
    return {**prompt, "cache_salt": salt} if salt else prompt


def _without_stops(params: SamplingParams) -> SamplingParams:
    """The parameters for one choice, without the stop strings, which ChoiceStream applies."""
    params = copy.copy(params)
    params.n, params.stop, params.output_text_buffer_length = 1, [], 0
    params.output_kind, params.skip_clone = RequestOutputKind.DELTA, False
    params.detokenize = params.num_logprobs is not None or params.prompt_logprobs is not None
    return params


def _with_output(result: RequestOutput, output: Any) -> RequestOutput:
    result = copy.copy(result)
    result.outputs = [output]
    return result


async def _merged(choices: list[Outputs], streamed: bool) -> Outputs:
    """Every choice's outputs as they come, or as one when all have finished."""
    unfinished = len(choices)
    whole: RequestOutput | None = None
    async with aclosing(merge_async_iterators(*choices)) as results:
        async for _, result in results:
            unfinished -= result.outputs[0].finished()
            result.finished = unfinished == 0
            if streamed:
                yield result
            elif whole is None:
                whole = result
            else:
                whole.add(result, aggregate=True)
    if whole is not None:
        whole.outputs.sort(key=lambda output: output.index)
        yield whole


async def _tracked(exchange: Exchange | None, results: Outputs) -> Outputs:
    assert exchange is not None
    try:
        async with aclosing(results):
            async for result in results:
                exchange.started = True
                yield result
    except Exception as error:
        exchange.failure = error
        raise

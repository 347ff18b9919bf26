"""The decision logic's Reader, on vLLM."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.multimodal.media.image import ImageMediaIO
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.serving.classifier_cache import ClassifierCache
from bicameral.backend.serving.worker_args import ReplyArgs, WorkerArgs
from bicameral.decision.early_exit import ExitWatcher
from bicameral.decision.reader import ExitReads, Generated, Generation, Logprobs, Read
from bicameral.decision.types import Usage
from bicameral.errors import (
    ENGINE_STOPPED,
    BadRequest,
    Conflict,
    EngineFault,
    EngineLost,
    PromptTooLong,
    Unavailable,
)
from bicameral.model.prompt import Tokens
from bicameral.steering.settings import Controls

_BACKGROUND_READS_ON_CPU = 4
SEND_MEDIA = {"skip_mm_cache": True}
"""By default vLLM assumes that the engine has every image that was ever prepared. After a request
that was refused or cancelled in between, the next one with that image fails."""


class EngineReader:
    def __init__(
        self,
        llm: AsyncLLM,
        adapters: Mapping[str, LoRARequest],
        worker_args: WorkerArgs,
        thoughts: int,
    ) -> None:
        # Priority only reorders waiting requests, so thoughts are capped to leave room for reads.
        self._thought_slots = asyncio.Semaphore(thoughts)
        # A job's thoughts have slots of their own, so that no live thought waits for one to end.
        self._background_thoughts = asyncio.Semaphore(max(1, thoughts // 2))
        self._llm = llm
        self._adapters = adapters
        self._worker_args = worker_args
        sampling = llm.model_config.get_diff_sampling_param()
        self._sampling = {key: value for key, value in sampling.items() if key != "max_tokens"}
        self._context: int = llm.model_config.max_model_len
        scheduler = llm.vllm_config.scheduler_config
        self._read_priority = -1 if scheduler.policy == "priority" else 0
        # A live read waits for the step in progress, so a fit's share of a step is kept small.
        share = (
            _BACKGROUND_READS_ON_CPU if current_platform.is_cpu() else scheduler.max_num_seqs // 4
        )
        self._background_slots = asyncio.Semaphore(max(1, min(share, scheduler.max_num_seqs - 1)))
        self._classifiers = ClassifierCache(llm)

    def dedicate_to_fitting(self) -> None:
        """For an engine that has no live traffic to make way for."""
        self._background_slots = asyncio.Semaphore(
            self._llm.vllm_config.scheduler_config.max_num_seqs
        )
        self._background_thoughts = self._thought_slots

    async def read(self, read: Read) -> Logprobs:
        async with (
            self._background_slots if read.background else nullcontext(),
            self._classifiers.using(read.pooling) if read.pooling else nullcontext(),
        ):
            return await self._read(read)

    async def _read(self, read: Read) -> Logprobs:
        prompt = await self._prepare(read.prompt, room=1)
        # Adaptive steering depends on earlier steps, so the reply is replayed as forced tokens.
        replays = read.generated if read.steering and read.steering.is_adaptive else 0
        forced = read.prompt.ids[len(read.prompt.ids) - replays :]
        if replays:
            prompt["prompt_token_ids"] = prompt["prompt_token_ids"][:-replays]
        # Built from nothing, so that none of the model's sampling defaults can touch a read.
        params = SamplingParams(
            max_tokens=replays + 1,
            temperature=0.0,
            ignore_eos=True,
            logprob_token_ids=read.labels,
            detokenize=False,
        )
        pooling = (
            self._pooling(read.pooling.start, read.pooling.classifier) if read.pooling else None
        )
        args = ReplyArgs(forced=forced, pooling=pooling)
        prompt, params = self._worker_args.attach(prompt, params, Controls(read.steering), args)
        adapter = self._adapters[read.adapter] if read.adapter else None
        priority = -self._read_priority if read.background else self._read_priority
        output = await self._run(prompt, params, adapter, priority)
        returned = (output.outputs[0].logprobs or [{}])[-1]
        values = [returned[i].logprob if i in returned else math.nan for i in read.labels]
        if any(map(math.isnan, values)):
            raise EngineFault("the engine returned no log-probability for one of the labels")
        return Logprobs(values, _usage(output))

    async def features(self, tokens: Tokens, start: int) -> list[float]:
        key = uuid.uuid4().hex
        reply_args = ReplyArgs(pooling=self._pooling(start, None) | {"key": key})
        params = SamplingParams(max_tokens=1, temperature=0.0, detokenize=False)
        prompt = await self._prepare(tokens, room=1)
        prompt, params = self._worker_args.attach(prompt, params, Controls(), reply_args)
        async with self._background_slots:
            # With data parallelism, a call to the workers returns only the first engine's result.
            await self._run(prompt, params, priority=-self._read_priority, data_parallel_rank=0)
        with engine_errors(self._llm):
            by_rank = await self._llm.collective_rpc("take_features", args=(key,))
        if (features := next(filter(None, by_rank), None)) is None:
            raise EngineFault("the engine returned no hidden states")
        return list(features)

    async def generate(self, generation: Generation) -> Generated:
        prompt = await self._prepare(generation.prompt, room=generation.reserve)
        limit = self._context - len(prompt["prompt_token_ids"]) - generation.reserve
        if generation.max_tokens is not None:
            limit = min(limit, generation.max_tokens)
        if limit == 0:
            return Generated([], ended_text=False, usage=Usage())
        params = SamplingParams.from_optional(
            **self._sampling,
            max_tokens=limit,
            seed=generation.seed,
            stop=generation.stop,
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
        )
        args = ReplyArgs(generation.inside)
        prompt, params = self._worker_args.attach(prompt, params, generation.controls, args)
        priority = -self._read_priority if generation.background else 0
        async with self._background_thoughts if generation.background else self._thought_slots:
            if reads := generation.exit_reads:
                return await self._until_sure(generation, reads, prompt, params, priority)
            return self._generated(generation, await self._run(prompt, params, priority=priority))

    async def _until_sure(
        self,
        generation: Generation,
        reads: ExitReads,
        prompt: dict[str, Any],
        params: SamplingParams,
        priority: int,
    ) -> Generated:
        """The thought stays one request, so its samples are those that it has without the reads."""

        async def read_after(ids: list[int]) -> Logprobs:
            closed = generation.prompt.extended([*ids, *reads.closing])
            read = Read(closed, reads.labels, None, generation.controls.steering)
            return await self._read(replace(read, background=generation.background))

        watcher = ExitWatcher(reads.rule, self._worker_args.vocabulary.decode, read_after)
        params.output_kind = RequestOutputKind.CUMULATIVE
        with engine_errors(self._llm):
            # Closing the stream aborts the request.
            stream = self._llm.generate(prompt, params, uuid.uuid4().hex, priority=priority)
            async with aclosing(stream) as outputs:
                async for output in outputs:
                    # Copied together, before the output can grow while a read is awaited.
                    ids, finished = list(output.outputs[0].token_ids), output.finished
                    # The last token of a finished thought may be past its end.
                    if found := await watcher.advance(ids[:-1] if finished else ids):
                        return Generated(found[0], False, _usage(output) + watcher.usage, found[1])
        whole = self._generated(generation, _checked(output))
        return replace(whole, usage=whole.usage + watcher.usage)

    def _generated(self, generation: Generation, output: RequestOutput) -> Generated:
        choice, decode = output.outputs[0], self._worker_args.vocabulary.decode
        ended_text = choice.finish_reason == "stop" and choice.stop_reason != generation.stop
        ids = list(choice.token_ids)[: -1 if ended_text else None]
        # Under speculative decoding, the step that writes the stop string may go on past it.
        while self._llm.vllm_config.speculative_config and generation.stop in decode(ids[:-1]):
            ids.pop()
        return Generated(ids, ended_text, _usage(output))

    def _pooling(self, start: int, classifier: str | None) -> dict[str, Any]:
        if self._llm.vllm_config.cache_config.kv_sharing_fast_prefill:
            raise Conflict(
                "engine.kv_sharing_fast_prefill skips hidden states that it needs", "task"
            )
        return {"start": start, "classifier": classifier}

    async def _prepare(self, tokens: Tokens, room: int) -> dict[str, Any]:
        self._check_fit(len(tokens.ids), room)
        prompt: dict[str, Any] = {"prompt_token_ids": tokens.ids, "cache_salt": tokens.cache_key}
        try:
            if tokens.images:
                load = ImageMediaIO().load_bytes
                images = [await asyncio.to_thread(load, image.data) for image in tokens.images]
                prompt["multi_modal_data"] = {"image": images}
            prepared: dict[str, Any] = await self._llm.renderer.process_for_engine_async(
                prompt, time.time(), **SEND_MEDIA
            )
        except (ValueError, VLLMClientError) as error:
            raise BadRequest(f"the model cannot take these images: {error}", "state") from None
        self._check_fit(len(prepared["prompt_token_ids"]), room)
        return prepared

    def _check_fit(self, length: int, room: int) -> None:
        if length + room > self._context:
            raise PromptTooLong(
                f"the prompt has {length} tokens and its answer needs {room}, "
                f"but the model's context holds {self._context}"
            )

    async def _run(
        self,
        prompt: dict[str, Any],
        params: SamplingParams,
        adapter: LoRARequest | None = None,
        priority: int = 0,
        data_parallel_rank: int | None = None,
    ) -> RequestOutput:
        params.output_kind = RequestOutputKind.FINAL_ONLY
        params.skip_clone = True
        with engine_errors(self._llm):
            outputs = self._llm.generate(
                prompt,
                params,
                uuid.uuid4().hex,
                lora_request=adapter,
                priority=priority,
                data_parallel_rank=data_parallel_rank,
            )
            (output,) = [output async for output in outputs]
        return _checked(output)


def _checked(output: RequestOutput) -> RequestOutput:
    if output.outputs[0].finish_reason not in ("stop", "length"):
        raise EngineFault(f"the engine ended a pass with {output.outputs[0].finish_reason!r}")
    return output


@contextmanager
def engine_errors(llm: AsyncLLM) -> Iterator[None]:
    try:
        yield
    except GracefulHTTPError as error:
        raise Unavailable(str(error)) from None
    except VLLMClientError as error:
        raise BadRequest(str(error)) from None
    except Exception:
        if llm.errored:
            raise EngineLost(ENGINE_STOPPED) from None
        raise


def _usage(output: RequestOutput) -> Usage:
    return Usage(
        prompt_tokens=len(output.prompt_token_ids),
        completion_tokens=len(output.outputs[0].token_ids),
        cached_tokens=output.num_cached_tokens or 0,
        passes=1,
    )

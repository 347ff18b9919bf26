"""Our vLLM worker. All contact with the model runner's internals is in this file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from safetensors.torch import load
from vllm import _custom_ops
from vllm.config import set_current_vllm_config
from vllm.distributed import get_pp_group
from vllm.model_executor.layers.fused_moe import layer as moe_layer
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from bicameral.backend.gpu_memory import cache_bytes
from bicameral.backend.half_weights import half_weights
from bicameral.backend.heads import OutputLora, TaskHeads
from bicameral.backend.hooks import Hooks
from bicameral.backend.sampler import SharedBatchSampler
from bicameral.backend.steering_setup import assets_in_worker
from bicameral.backend.thought_control import PROCESSOR
from bicameral.backend.worker_settings import WorkerSettings
from bicameral.chat.options import WORKER_KEY
from bicameral.model.families import find_family
from bicameral.patching import overrides, patch, patched, require
from bicameral.steering.batch import BatchSteerer, Slice
from bicameral.steering.edit import EditBank, ProbeTap
from bicameral.steering.tokens import Delimiters, base_texts

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as DeviceWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as DeviceWorker

_NEEDS_IDS = "logitsprocs_need_output_token_ids"


def _spares_experts(targets: Sequence[str] | None) -> bool:
    return bool(targets) and not any("experts" in target for target in targets or ())


@contextmanager
def _experts_without_lora() -> Iterator[None]:
    """vLLM gives routed experts its LoRA kernel as soon as LoRA is on, even if none is a target."""

    def without_lora(**fields: Any) -> Any:
        return usual(**fields | {"is_lora_enabled": False})

    with patched(moe_layer, "FusedMoEConfig", without_lora) as usual:
        yield


def _spare_quantised_head(model: torch.nn.Module) -> None:
    """vLLM can compute float32 logits only from plain weights, and fails at the first pass."""
    plain = (UnquantizedEmbeddingMethod, UnquantizedLinearMethod)
    heads = (module for module in model.modules() if isinstance(module, ParallelLMHead))
    if all(isinstance(head.quant_method, plain) for head in heads):
        return
    for module in model.modules():
        if isinstance(module, LogitsProcessor):
            patch(module, "head_dtype", None)


def _allow_one_token_convolutions() -> None:
    """On a CPU, a prefill of one token has strides that Qwen3.5's kernel refuses, fatally."""

    def convolve(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.shape[-1] == 1:
            x = x.mT.clone(memory_format=torch.contiguous_format).mT
        return usual(x, *args, **kwargs)

    usual = patch(_custom_ops, "causal_conv1d_fwd_cpu", convolve, ["x"])


def _orders_in(params: Any) -> dict[str, Any]:
    orders: dict[str, Any] = (getattr(params, "extra_args", None) or {}).get(WORKER_KEY, {})
    return orders


@overrides(
    init_device=[],
    load_model=[],
    determine_available_memory=[],
    execute_model=["scheduler_output"],
    sample_tokens=["grammar_output"],
)
class Worker(DeviceWorker):  # type: ignore[misc]
    _steerer: BatchSteerer | None = None
    _in_pass = False

    def init_device(self) -> None:
        if self.use_v2_model_runner:
            raise RuntimeError("these engine flags need vLLM's model runner V2; Bicameral needs V1")
        super().init_device()
        # Changed in place, because speculative decoding holds the same sampler.
        patch(self.model_runner.sampler, "__class__", SharedBatchSampler)
        for name in ("execute_model_state", "discard_request_mask", "requests", "input_ids"):
            require(self.model_runner, name)
        require(self.model_runner.input_batch, _NEEDS_IDS)
        if current_platform.is_cpu():
            _allow_one_token_convolutions()
        self._settings = WorkerSettings.read(self.vllm_config)
        self._only_our_processor = self.model_config.logits_processors == [PROCESSOR]
        self._task_heads = TaskHeads(self.device)

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        targets = self.lora_config and self.lora_config.target_modules
        with ExitStack() as changes:
            if _spares_experts(targets):
                changes.enter_context(_experts_without_lora())
            if stored := self._settings.half_weights:
                changes.enter_context(half_weights(getattr(torch, stored)))
            super().load_model(*args, **kwargs)
        runner, model = self.model_runner, self.model_config
        if self._settings.default_head_dtype:
            _spare_quantised_head(runner.get_model())
        if current_platform.is_cpu() and not get_pp_group().is_first_rank:
            # vLLM makes a later stage's input buffer in its warm-up, which an eager CPU skips.
            buffer = runner.get_model().make_empty_intermediate_tensors(
                batch_size=runner.max_num_tokens, dtype=model.dtype, device=self.device
            )
            patch(runner, "intermediate_tensors", buffer)
        if (loaded := assets_in_worker(self.vllm_config)) is None:
            return
        config, assets = loaded
        family = find_family("", self._settings.family)
        hooks = Hooks(runner.get_model(), family, assets, model.dtype, self.device)
        hooks.attach_heads()
        if not assets.directions:
            return
        tap = ProbeTap(assets.probe, runner.max_num_tokens, self.device) if assets.probe else None
        if tap:
            hooks.attach_tap(tap)
        bank = EditBank(assets.directions, runner.max_num_tokens, model.dtype, self.device)
        hooks.attach_sites(bank)
        texts = base_texts(cached_tokenizer_from_config(model))
        delimiters = Delimiters.of(
            texts, model.get_vocab_size(), config.split_delimiters, self.device
        )
        self._steerer = steerer = BatchSteerer(bank, delimiters, tap)

        def prepare_and_steer(scheduled: Any, counts: Any) -> Any:
            prepared = prepare_inputs(scheduled, counts)
            steerer.before_pass(self._slices(counts), runner.input_ids.gpu, runner.requests)
            return prepared

        parameters = ["scheduler_output", "num_scheduled_tokens"]
        prepare_inputs = patch(runner, "_prepare_inputs", prepare_and_steer, parameters)

    def determine_available_memory(self) -> int:
        cache = self.cache_config
        if self._settings.shares_gpu and not cache.kv_cache_memory_bytes:
            with set_current_vllm_config(self.vllm_config):
                self.model_runner.profile_run()
            peak = torch.accelerator.max_memory_reserved(self.device)
            cache.kv_cache_memory_bytes = cache_bytes(self.requested_memory, peak)
        return int(super().determine_available_memory())

    def add_task_head(self, name: str, file: bytes) -> None:
        self._task_heads.add(name, file)

    def take_features(self, key: str) -> list[float] | None:
        return self._task_heads.take_features(key)

    def add_output_lora(self, adapter: str, file: bytes) -> None:
        """Adds to the logits inside vLLM's logits processor, ahead of Gemma's cap."""
        runner = self.model_runner
        lora = OutputLora(**{key: t.to(self.device) for key, t in load(file).items()})
        (processor,) = (m for m in runner.get_model().modules() if isinstance(m, LogitsProcessor))

        def get_adapted_logits(hidden: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            logits = get_logits(hidden, *args, **kwargs)
            used = [runner.requests[request].lora_request for request in runner.input_batch.req_ids]
            rows = [row for row, one in enumerate(used) if one and one.lora_name == adapter]
            # Outside `execute_model` the rows are a prompt's positions, not the batch's requests.
            if logits is None or not rows or not self._in_pass:
                return logits
            return lora.add_to(logits, hidden, rows)

        get_logits = patch(processor, "_get_logits", get_adapted_logits, ["hidden_states"])

    def execute_model(self, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        if self._only_our_processor:
            self._ask_for_sampled_ids(scheduled)
        self._in_pass = True
        output = super().execute_model(scheduled, *args, **kwargs)
        self._in_pass = False
        runner = self.model_runner
        # Read here, the logits have not yet met a grammar's mask or a penalty.
        if (state := runner.execute_model_state) is None:
            return output
        if self._steerer:
            self._steerer.after_pass(state.logits)
        requests = runner.input_batch.req_ids
        poolings = [self._orders(request).get("pooling") for request in requests]
        if any(poolings):
            slices = self._slices([scheduled.num_scheduled_tokens[request] for request in requests])
            logits = self._task_heads.apply(
                slices, poolings, state.hidden_states, state.logits, runner.requests
            )
            runner.execute_model_state = state._replace(logits=logits)
        return output

    def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
        if not current_platform.is_cpu():
            return super().sample_tokens(*args, **kwargs)
        # vLLM rewinds a seeded generator after an unfinished prefill with a call that only CUDA's
        # have, which kills the engine. A generator that sits the step out needs no rewinding.
        generators = self.model_runner.input_batch.generators
        unfinished = self.model_runner.discard_request_mask.np
        resting = {row: generators.pop(row) for row in list(generators) if unfinished[row]}
        try:
            return super().sample_tokens(*args, **kwargs)
        finally:
            generators.update(resting)

    def _orders(self, request: str) -> dict[str, Any]:
        return _orders_in(self.model_runner.requests[request].sampling_params)

    def _ask_for_sampled_ids(self, scheduled: Any) -> None:
        """With any custom logits processor, vLLM waits for the GPU's sampled ids at every step.

        Ours needs them only while it has a request to watch.
        """
        known = self.model_runner.requests
        live = [known[key] for key in known.keys() - scheduled.finished_req_ids]
        watching = any(
            _orders_in(request.sampling_params).get("thought")
            for request in (*live, *scheduled.scheduled_new_reqs)
        )
        setattr(self.model_runner.input_batch, _NEEDS_IDS, watching)

    def _slices(self, counts: Sequence[int]) -> list[Slice]:
        runner, batch = self.model_runner, self.model_runner.input_batch
        slices = []
        for row, request_id in enumerate(batch.req_ids):
            request, start = runner.requests[request_id], int(batch.num_computed_tokens_cpu[row])
            slices.append(
                Slice(
                    request=request_id,
                    settings=self._orders(request_id).get("steering"),
                    start=start,
                    count=int(counts[row]),
                    prompt_length=request.num_prompt_tokens,
                    samples=not runner.discard_request_mask.np[row],
                    previous_token=int(batch.token_ids_cpu[row, start - 1]) if start else -1,
                )
            )
        return slices

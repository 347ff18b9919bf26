"""Our vLLM worker. All contact with the model runner's internals is in this file."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from typing import Any

import torch
from safetensors.torch import load
from vllm.config import set_current_vllm_config
from vllm.distributed import get_pp_group
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from bicameral.backend.patching import overrides, patch, require
from bicameral.backend.startup.steering import assets_in_worker
from bicameral.backend.worker import vllm_fixes
from bicameral.backend.worker.classifiers import TaskClassifiers
from bicameral.backend.worker.fused_norm import fuse_norms
from bicameral.backend.worker.gpu_memory import cache_bytes
from bicameral.backend.worker.half_weights import half_weights
from bicameral.backend.worker.hooks import Hooks
from bicameral.backend.worker.output_lora import OutputLora
from bicameral.backend.worker.sampler import LabelRejectionSampler, SharedBatchSampler
from bicameral.backend.worker.settings import WorkerSettings
from bicameral.backend.worker.thought_control import PROCESSOR
from bicameral.backend.worker.top_p import skip_full_sorts
from bicameral.chat.options import WORKER_KEY
from bicameral.model.families import find_family
from bicameral.steering.batch import BatchSteerer, Slice
from bicameral.steering.edit import EditBuffers, ProbeTap
from bicameral.steering.tokens import Delimiters, base_texts

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as DeviceWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as DeviceWorker


_NEEDS_TOKEN_IDS = "logitsprocs_need_output_token_ids"


def _worker_args_in(params: Any) -> dict[str, Any]:
    found: dict[str, Any] = (getattr(params, "extra_args", None) or {}).get(WORKER_KEY, {})
    return found


@overrides(
    init_device=[],
    load_model=[],
    determine_available_memory=[],
    execute_model=["scheduler_output"],
    sample_tokens=["grammar_output"],
)
class Worker(DeviceWorker):  # type: ignore[misc]
    _steerer: BatchSteerer | None = None
    _running_step: Any = None

    def init_device(self) -> None:
        if self.use_v2_model_runner:
            raise RuntimeError("these engine flags need vLLM's model runner V2; Bicameral needs V1")
        super().init_device()
        # Changed in place, because speculative decoding holds the same sampler.
        patch(self.model_runner.sampler, "__class__", SharedBatchSampler)
        if self.vllm_config.speculative_config and get_pp_group().is_last_rank:
            patch(self.model_runner.rejection_sampler, "__class__", LabelRejectionSampler)
        for name in ("execute_model_state", "discard_request_mask", "requests", "input_ids"):
            require(self.model_runner, name)
        require(self.model_runner.input_batch, _NEEDS_TOKEN_IDS)
        if current_platform.is_cpu():
            vllm_fixes.allow_one_token_convolutions()
            vllm_fixes.rotate_every_head()
            vllm_fixes.sample_drafts_as_asked()
            skip_full_sorts()
        self._settings = WorkerSettings.read(self.vllm_config)
        self._only_our_processor = self.model_config.logits_processors == [PROCESSOR]
        self._classifiers = TaskClassifiers(self.device)

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        targets = self.lora_config and self.lora_config.target_modules
        with ExitStack() as changes:
            if targets and not any("experts" in target for target in targets):
                changes.enter_context(vllm_fixes.experts_without_lora())
            if stored := self._settings.half_weights:
                changes.enter_context(half_weights(getattr(torch, stored)))
            if self._settings.bare_backbone:
                changes.enter_context(vllm_fixes.bare_backbone())
            text = self.model_config.hf_text_config
            is_qwen = text.model_type.startswith(("qwen3_5", "qwen3_next"))
            if current_platform.is_cpu() and is_qwen and not getattr(text, "is_causal", True):
                changes.enter_context(vllm_fixes.bidirectional_attention())
            super().load_model(*args, **kwargs)
        runner, model = self.model_runner, self.model_config
        if current_platform.is_cpu() and model.enforce_eager:
            fuse_norms(runner.get_model())
        is_default = self._settings.default_head_dtype
        vllm_fixes.set_head_dtype(runner.get_model(), model.head_dtype, is_default)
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
        buffers = EditBuffers(assets.directions, runner.max_num_tokens, model.dtype, self.device)
        hooks.attach_sites(buffers)
        texts = base_texts(cached_tokenizer_from_config(model))
        size, split = model.get_vocab_size(), config.split_delimiters
        delimiters = Delimiters.of(texts, size, split, self.device)
        self._steerer = steerer = BatchSteerer(buffers, delimiters, tap)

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

    def add_classifier(self, digest: str, file: bytes, evicted: Sequence[str]) -> None:
        self._classifiers.add(digest, file, evicted)

    def take_features(self, key: str) -> list[float] | None:
        return self._classifiers.take_features(key)

    def add_output_lora(self, adapter: str, file: bytes) -> None:
        """Adds to the logits inside vLLM's logits processor, ahead of Gemma's cap."""
        runner = self.model_runner
        lora = OutputLora(**{key: t.to(self.device) for key, t in load(file).items()})
        (processor,) = (m for m in runner.get_model().modules() if isinstance(m, LogitsProcessor))

        def get_adapted_logits(hidden: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            logits = get_logits(hidden, *args, **kwargs)
            # Outside `execute_model` the rows are a prompt's positions, not the batch's requests.
            if logits is None or self._running_step is None:
                return logits
            used = [runner.requests[request].lora_request for request in runner.input_batch.req_ids]
            pairs = zip(used, self._logit_rows(self._running_step), strict=True)
            rows = [row for one, own in pairs if one and one.lora_name == adapter for row in own]
            return lora.add_to(logits, hidden, rows) if rows else logits

        get_logits = patch(processor, "_get_logits", get_adapted_logits, ["hidden_states"])

    def execute_model(self, scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        if self._only_our_processor:
            self._ask_for_sampled_ids(scheduled)
        self._running_step = scheduled
        output = super().execute_model(scheduled, *args, **kwargs)
        self._running_step = None
        runner = self.model_runner
        # These are the raw logits, before grammar masks and penalties.
        if (state := runner.execute_model_state) is None:
            return output
        if self._steerer:
            self._steerer.after_pass(state.logits)
        requests = runner.input_batch.req_ids
        poolings = [self._args_of(request).get("pooling") for request in requests]
        if any(poolings):
            slices = self._slices([scheduled.num_scheduled_tokens[request] for request in requests])
            rows = [own[0] for own in self._logit_rows(scheduled)]
            logits = self._classifiers.apply(
                slices, poolings, rows, state.hidden_states, state.logits, runner.requests
            )
            runner.execute_model_state = state._replace(logits=logits)
        return output

    def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
        if not current_platform.is_cpu():
            return super().sample_tokens(*args, **kwargs)
        # vLLM rewinds a seeded generator after an unfinished prefill with a call that only CUDA's
        # have, which kills the engine. So those generators are taken out for this step.
        generators = self.model_runner.input_batch.generators
        unfinished = self.model_runner.discard_request_mask.np
        removed = {row: generators.pop(row) for row in list(generators) if unfinished[row]}
        try:
            return super().sample_tokens(*args, **kwargs)
        finally:
            generators.update(removed)

    def _logit_rows(self, scheduled: Any) -> list[range]:
        """Each request has one row of logits, and one more for each of its draft tokens."""
        drafts = scheduled.scheduled_spec_decode_tokens
        counts = (1 + len(drafts.get(one, ())) for one in self.model_runner.input_batch.req_ids)
        return [range(*edges) for edges in pairwise(accumulate(counts, initial=0))]

    def _args_of(self, request: str) -> dict[str, Any]:
        return _worker_args_in(self.model_runner.requests[request].sampling_params)

    def _ask_for_sampled_ids(self, scheduled: Any) -> None:
        """With any custom logits processor, vLLM waits for the GPU's sampled ids at every step.

        Ours needs them only while it has a request to watch.
        """
        known = self.model_runner.requests
        live = [known[key] for key in known.keys() - scheduled.finished_req_ids]
        watching = any(
            _worker_args_in(request.sampling_params).get("thought")
            for request in (*live, *scheduled.scheduled_new_reqs)
        )
        setattr(self.model_runner.input_batch, _NEEDS_TOKEN_IDS, watching)

    def _slices(self, counts: Sequence[int]) -> list[Slice]:
        runner, batch = self.model_runner, self.model_runner.input_batch
        slices = []
        for row, request_id in enumerate(batch.req_ids):
            request, start = runner.requests[request_id], int(batch.num_computed_tokens_cpu[row])
            slices.append(
                Slice(
                    request=request_id,
                    settings=self._args_of(request_id).get("steering"),
                    start=start,
                    count=int(counts[row]),
                    prompt_length=request.num_prompt_tokens,
                    samples=not runner.discard_request_mask.np[row],
                    previous_token=int(batch.token_ids_cpu[row, start - 1]) if start else -1,
                )
            )
        return slices

"""Our vLLM worker. All contact with the model runner's internals is in this file."""

from typing import Any

import numpy as np
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from bicameral.backend.hooks import Hooks
from bicameral.backend.sampler import SharedBatchSampler
from bicameral.backend.steering_setup import assets_in_worker
from bicameral.chat.options import WORKER_KEY
from bicameral.steering.batch import BatchSteerer, Slice
from bicameral.steering.edit import EditBank, ProbeTap
from bicameral.steering.tokens import Delimiters, base_texts

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as DeviceWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as DeviceWorker


class Worker(DeviceWorker):  # type: ignore[misc]
    _steerer: BatchSteerer | None = None

    def init_device(self) -> None:
        if self.use_v2_model_runner:
            raise RuntimeError("these engine flags need vLLM's model runner V2; Bicameral needs V1")
        super().init_device()
        # Changed in place, because speculative decoding holds the same sampler.
        self.model_runner.sampler.__class__ = SharedBatchSampler

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        if (loaded := assets_in_worker(self.vllm_config)) is None:
            return
        config, assets = loaded
        runner, model = self.model_runner, self.model_config
        hooks = Hooks(runner.get_model(), assets, model.dtype, self.device)
        hooks.attach_heads()
        if not assets.directions:
            return
        tap = assets.probe and ProbeTap(assets.probe, runner.max_num_tokens, self.device)
        if tap:
            hooks.attach_tap(tap)
        bank = EditBank(assets.directions, runner.max_num_tokens, model.dtype, self.device)
        hooks.attach_sites(bank)
        texts = base_texts(cached_tokenizer_from_config(model))
        delimiters = Delimiters.of(
            texts, model.get_vocab_size(), config.split_delimiters, self.device
        )
        self._steerer = steerer = BatchSteerer(bank, delimiters, tap)
        prepare_inputs = runner._prepare_inputs

        def prepare_and_steer(scheduled: Any, counts: np.ndarray) -> Any:
            prepared = prepare_inputs(scheduled, counts)
            steerer.before_pass(self._slices(counts), runner.input_ids.gpu, runner.requests)
            return prepared

        runner._prepare_inputs = prepare_and_steer

    def execute_model(self, *args: Any, **kwargs: Any) -> Any:
        output = super().execute_model(*args, **kwargs)
        # Read here, the logits have not yet met a grammar's mask or a penalty.
        if self._steerer and (state := self.model_runner.execute_model_state) is not None:
            self._steerer.after_pass(state.logits)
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

    def _slices(self, counts: np.ndarray) -> list[Slice]:
        runner, batch = self.model_runner, self.model_runner.input_batch
        slices = []
        for row, request_id in enumerate(batch.req_ids):
            request, start = runner.requests[request_id], int(batch.num_computed_tokens_cpu[row])
            orders = (request.sampling_params.extra_args or {}).get(WORKER_KEY, {})
            slices.append(
                Slice(
                    request=request_id,
                    settings=orders.get("steering"),
                    start=start,
                    count=int(counts[row]),
                    prompt_length=request.num_prompt_tokens,
                    samples=not runner.discard_request_mask.np[row],
                    previous_token=int(batch.token_ids_cpu[row, start - 1]) if start else -1,
                )
            )
        return slices

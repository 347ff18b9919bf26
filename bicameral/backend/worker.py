"""Our vLLM worker. All contact with the model runner's internals is in this file."""

from vllm.platforms import current_platform

from bicameral.backend.sampler import SharedBatchSampler

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as DeviceWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as DeviceWorker


class Worker(DeviceWorker):  # type: ignore[misc]
    def init_device(self) -> None:
        if self.use_v2_model_runner:
            raise RuntimeError("these engine flags need vLLM's model runner V2; Bicameral needs V1")
        super().init_device()
        # Changed in place, because speculative decoding holds the same sampler.
        self.model_runner.sampler.__class__ = SharedBatchSampler

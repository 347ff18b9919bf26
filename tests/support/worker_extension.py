class Inspection:
    """Mixed into the worker by vLLM's `worker_extension_cls`."""

    def compiled_frames(self):
        from torch._dynamo.utils import counters

        return counters["stats"]["unique_graphs"]

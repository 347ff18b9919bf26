from contextlib import ExitStack, contextmanager
from unittest.mock import patch


class Inspection:
    """Mixed into the worker by vLLM's `worker_extension_cls`."""

    def compiled_frames(self):
        from torch._dynamo.utils import counters

        return counters["stats"]["unique_graphs"]

    def float32_matrices(self):
        """How many linear layers multiply by float32 weights, and how many there are."""
        from vllm.model_executor.layers.linear import LinearBase

        layers = [
            one for one in self.model_runner.get_model().modules() if isinstance(one, LinearBase)
        ]
        return sum("half_weights" not in one.cpu_linear.__module__ for one in layers), len(layers)

    def logits_dtype(self):
        import torch

        config = self.model_config
        hidden = torch.ones(1, config.get_hidden_size(), dtype=config.dtype)
        return str(self.model_runner.get_model().compute_logits(hidden).dtype)

    def fused_norms(self):
        forwards = [vars(one).get("_forward_method") for one in self.model_runner.model.modules()]
        return sum("fused_norm" in forward.__module__ for forward in forwards if forward)

    def scheduled_steps(self):
        """For each step since the last call, how many tokens each of its requests got."""
        runner, steps = self.model_runner, vars(self).setdefault("_scheduled", [])
        if "_prepare_inputs" not in vars(runner):
            prepare = runner._prepare_inputs

            def record(scheduled, counts):
                steps.append(counts.tolist())
                return prepare(scheduled, counts)

            runner._prepare_inputs = record
        found, steps[:] = list(steps), []
        return found

    def waited_for_sampled_ids(self):
        """Whether a step since the last call had the ids that a GPU must be waited for."""
        batch, steps = self.model_runner.input_batch, vars(self).setdefault("_steps", [])
        if "update_async_output_token_ids" not in vars(batch):
            batch.update_async_output_token_ids = lambda: steps.append(
                batch.sampling_metadata.output_token_ids != []
            )
        waited, steps[:] = any(steps), []
        return waited

    def put_back(self, fault):
        """Undoes one of our remedies, until it is called with None."""
        getattr(self, "_fault", ExitStack()).close()
        self._fault = ExitStack()
        if fault:
            self._fault.enter_context(getattr(self, f"_{fault}")())

    def _stock_sampler(self):
        from vllm.v1.sample.sampler import Sampler

        shared = type(self.model_runner.sampler)
        return patch.object(
            shared, "gather_specific_token_logprobs", Sampler.gather_specific_token_logprobs
        )

    def _large_batches_differ(self):
        model = self.model_runner.get_model()
        compute = model.compute_logits
        return patch.object(model, "compute_logits", lambda x: compute(x * (1 + (len(x) > 8))))

    def _steering_does_nothing(self):
        return patch.object(self._steerer._buffers, "load", lambda *_: None)

    def _steering_reaches_neighbours(self):
        buffers = self._steerer._buffers
        load = buffers.load

        def for_everyone(terms, owners, strengths):
            loudest = int(strengths.abs().argmax())
            load(terms, owners * 0 + owners[loudest], strengths * 0 + strengths[loudest])

        return patch.object(buffers, "load", for_everyone)

    @contextmanager
    def _other_weights(self):
        weight = self.model_runner.get_model().model.norm.weight
        weight.data = weight.data * 2
        yield
        weight.data = weight.data / 2

    def _stale_cache(self):
        """A prompt that begins in the cache is computed as if that part were other text."""
        runner = self.model_runner
        prepare = runner._prepare_inputs

        def spoil(scheduled, counts):
            if any(new.num_computed_tokens for new in scheduled.scheduled_new_reqs):
                runner.kv_caches[0].mul_(0.5)
            return prepare(scheduled, counts)

        return patch.object(runner, "_prepare_inputs", spoil)

"""On a CPU, keeps each engine step short, so that a long prompt cannot hold up other requests.

vLLM gives one step thousands of tokens, which take a CPU many seconds. This scheduler sets vLLM's
own limits anew before each step, and decides which waiting requests may start.
"""

from itertools import islice
from typing import Any

import torch
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from bicameral.backend.patching import overrides, require
from bicameral.config.model import generating_seats

_CHUNK_PER_THREAD = 128
_MIN_CHUNK = 256
_YIELDING_STEPS = 3
"""A decision's next read arrives a moment after its last, when the next step has begun."""
_LOOKED_AHEAD = 64


@overrides(schedule=[], _handle_blocked_waiting_request=["request"])
class FairScheduler(Scheduler):  # type: ignore[misc]
    """A request is short if one chunk covers the tokens that it still needs, and otherwise long."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._max_step: int = require(self, "max_num_scheduled_tokens")
        self._chunk = max(_MIN_CHUNK, _CHUNK_PER_THREAD * torch.get_num_threads())
        self._seats = generating_seats(require(self, "max_num_active_reqs"))
        self._steps_to_yield = 0
        config = self.scheduler_config
        require(config, "long_prefill_token_threshold")
        self._can_split = (
            config.enable_chunked_prefill
            and not config.disable_chunked_mm_input
            and not self.vllm_config.speculative_config
        )

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._can_split:
            self._limit_step()
        return super().schedule(*args, **kwargs)

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        ready = super()._handle_blocked_waiting_request(request)
        return bool(ready) and not (self._can_split and self._should_wait(request))

    def _limit_step(self) -> None:
        waiting = [one for one in islice(self.waiting, _LOOKED_AHEAD) if not self._should_wait(one)]
        needs = [one.num_tokens - self._computed(one) for one in waiting]
        short = [need for need in needs if need <= self._chunk]
        decoding = sum(not _prompt_left(one) for one in self.running)
        self._steps_to_yield = _YIELDING_STEPS if short or decoding else self._steps_to_yield - 1
        share = max([self._chunk // 4, *short]) if self._steps_to_yield > 0 else self._chunk
        self.scheduler_config.long_prefill_token_threshold = share
        # vLLM does not apply that threshold to a request that is alone.
        alone = sum(self.get_request_counts()) == 1
        step = self._chunk if alone else 2 * self._chunk + decoding
        self.max_num_scheduled_tokens = min(self._max_step, step)

    def _should_wait(self, request: Request) -> bool:
        if request.max_tokens > 1 and len(self.running) >= self._seats:
            return True
        prefills = [one for one in self.running if _prompt_left(one)]
        if not prefills:
            return False
        computed = self._computed(request)
        if any(self._will_cache(one, request, computed) for one in prefills):
            return True
        # Long prompts run one at a time, which finishes each soonest. A far shorter one may pass.
        need = request.num_tokens - computed
        return need > self._chunk and any(
            self._chunk < _prompt_left(one) < 2 * need for one in prefills
        )

    def _will_cache(self, running: Request, waiting: Request, computed: int) -> bool:
        """Whether `running` has yet to reach the block that `waiting` would compute first."""
        index = computed // self.hash_block_size
        end = (index + 1) * self.hash_block_size
        block = waiting.block_hashes[index : index + 1]
        return bool(
            block
            and not waiting.skip_reading_prefix_cache
            and running.num_computed_tokens < end < waiting.num_tokens
            and running.block_hashes[index : index + 1] == block
        )

    def _computed(self, waiting: Request) -> int:
        own: int = waiting.num_computed_tokens
        return own or self.kv_cache_manager.get_computed_blocks(waiting)[1]


def _prompt_left(request: Request) -> int:
    return max(0, int(request.num_prompt_tokens - request.num_computed_tokens))

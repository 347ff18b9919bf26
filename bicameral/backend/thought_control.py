"""Acts on a request's logits according to whether it is thinking. Runs in the worker.

vLLM's own thinking budget looks for token ids. It misses a thought that closed itself whenever a
closing phrase is set, and takes a marker in a user's message for an open thought.
"""

from dataclasses import dataclass
from typing import Any

import torch
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from bicameral.backend.token_text import TextStream, Vocabulary
from bicameral.chat.budget import Budget
from bicameral.chat.options import WORKER_KEY
from bicameral.chat.scanners import MarkerScanner
from bicameral.profile import Markers

PROCESSOR = f"{__name__}:ThoughtControl"


@dataclass(frozen=True)
class ThoughtOrders:
    """One request's settings. They reach the worker as a dictionary."""

    markers: tuple[str, str, str]
    inside: bool
    closing: list[int]
    thought_limit: int | None
    reply_limit: int | None


class _Watcher:
    """Its state follows from the output ids alone, so a preempted request rebuilds the same."""

    def __init__(self, orders: ThoughtOrders, text: TextStream) -> None:
        self._text = text
        self._scanner = MarkerScanner(Markers(*orders.markers), orders.inside)
        self._budget = Budget(orders.closing, orders.thought_limit, orders.reply_limit)
        self._seen = 0

    def __call__(self, output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
        for token in output_ids[self._seen :]:
            self._budget.advance(self._scanner.thinking)
            list(self._scanner.feed(self._text.step(token)))
        self._seen = len(output_ids)
        forced = self._budget.next_forced(self._scanner.thinking)
        if forced is not None:
            logits.fill_(-torch.inf)
            logits[forced] = 0.0
        return logits


class ThoughtControl(AdapterLogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, *args: Any) -> None:
        super().__init__(vllm_config, *args)
        self._vocabulary = Vocabulary(cached_tokenizer_from_config(vllm_config.model_config), None)
        self._decoding = SamplingParams(skip_special_tokens=False)

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: SamplingParams) -> _Watcher | None:
        orders = (params.extra_args or {}).get(WORKER_KEY, {}).get("thought")
        if orders is None:
            return None
        return _Watcher(ThoughtOrders(**orders), TextStream(self._vocabulary, [], self._decoding))

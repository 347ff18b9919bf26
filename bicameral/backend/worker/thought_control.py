"""Acts on a request's logits according to whether it is thinking. Runs in the worker.

vLLM's own thinking budget looks for token ids. It misses a thought that closed itself whenever a
closing phrase is set, and takes a marker in a user's message for an open thought.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from bicameral.backend.patching import overrides
from bicameral.backend.token_text import TextStream, Vocabulary
from bicameral.chat.budget import Budget
from bicameral.chat.options import WORKER_KEY
from bicameral.chat.scanners import MarkerScanner
from bicameral.model.family import Markers
from bicameral.steering.tokens import base_texts, nowait_ids

PROCESSOR = f"{__name__}:ThoughtControl"


@dataclass(frozen=True)
class ThoughtArgs:
    """One request's settings. They reach the worker as a dictionary."""

    markers: dict[str, Any] | None
    inside: bool
    closing: list[int]
    thought_limit: int | None
    reply_limit: int | None
    forced: Sequence[int]
    """Tokens that the reply must begin with."""
    redirect: Sequence[int] | None
    """Two token ids. In the thought, the first one's probability goes to the second."""
    nowait_bias: float | None
    nowait_throughout: bool


class _RequestProcessor:
    """Its state follows from the output ids alone, so a preempted request rebuilds the same."""

    def __init__(self, args: ThoughtArgs, text: TextStream, keywords: torch.Tensor) -> None:
        self._args = args
        self._text = text
        self._keywords = keywords
        markers = Markers(**args.markers) if args.markers else None
        self._scanner = MarkerScanner(markers, args.inside)
        self._budget = Budget(args.closing, args.thought_limit, args.reply_limit)
        self._seen = 0

    def __call__(self, output_ids: list[int], logits: torch.Tensor) -> torch.Tensor:
        for seen in output_ids[self._seen :]:
            self._budget.advance(self._scanner.thinking)
            list(self._scanner.feed(self._text.step(seen)))
        self._seen = len(output_ids)
        args, thinking = self._args, self._scanner.thinking
        is_forced = self._seen < len(args.forced)
        token = args.forced[self._seen] if is_forced else self._budget.next_forced(thinking)
        if token is not None:
            logits.fill_(-torch.inf)
            logits[token] = 0.0
            return logits
        if args.redirect and thinking:
            source, target = args.redirect
            logits[target] = torch.logaddexp(logits[source], logits[target])
            logits[source] = -torch.inf
        if args.nowait_bias is not None and (thinking or args.nowait_throughout):
            logits[self._keywords] += args.nowait_bias
        return logits


@overrides(new_req_logits_processor=["params"])
class ThoughtControl(AdapterLogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: VllmConfig, device: torch.device, *args: Any) -> None:
        super().__init__(vllm_config, device, *args)
        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        self._vocabulary = Vocabulary(tokenizer, None)
        self._decoding = SamplingParams(skip_special_tokens=False)
        keywords = nowait_ids(base_texts(tokenizer))
        self._keywords = torch.tensor(keywords, dtype=torch.long, device=device)

    def is_argmax_invariant(self) -> bool:
        return False

    def new_req_logits_processor(self, params: SamplingParams) -> _RequestProcessor | None:
        args = (params.extra_args or {}).get(WORKER_KEY, {}).get("thought")
        if args is None:
            return None
        text = TextStream(self._vocabulary, [], self._decoding)
        return _RequestProcessor(ThoughtArgs(**args), text, self._keywords)

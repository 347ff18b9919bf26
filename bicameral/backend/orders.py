"""Writes a request's orders for our worker into what is handed to vLLM."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from vllm import SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.thought_control import PROCESSOR, ThoughtOrders
from bicameral.backend.token_text import Vocabulary
from bicameral.chat.options import WORKER_KEY
from bicameral.config import ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.steering.settings import Catalog, Controls, Steering

_BANNED = -1e30
"""Not minus infinity, so that a grammar which allows only keywords still has a token to take."""


@dataclass(frozen=True)
class Watch:
    """What the worker should know and enforce of one reply."""

    inside: bool = False
    thought_limit: int | None = None
    reply_limit: int | None = None
    script: Sequence[int] = ()
    pooling: dict[str, Any] | None = None
    tool_call: str | None = None
    """The text that opens a tool call, if that may end this reply's thought."""
    must_close: bool = False
    """Have the model close its thought where it would start that call."""


class Dispatcher:
    def __init__(self, model: ModelConfig, card: ModelCard | None, llm: AsyncLLM) -> None:
        self._model = model
        self.markers = card.profile.markers if card else None
        self.catalog = card.steering if card else Catalog(nowait=False)
        self.vocabulary = Vocabulary(llm.renderer.tokenizer, self.markers)
        self.split_adapter: str | None = None
        """The adapter whose lm_head part our worker applies, to sampled positions alone."""
        processors = llm.model_config.logits_processors or ()
        self.has_budgets = self.markers is not None and PROCESSOR in processors
        closing = model.chat.closing_phrase + self.markers.end if self.markers else None
        self._closing = self.vocabulary.encode(closing) if closing else []

    def address(
        self,
        prompt: dict[str, Any],
        params: SamplingParams,
        controls: Controls,
        watch: Watch | None = None,
    ) -> tuple[dict[str, Any], SamplingParams]:
        """Copies of both, with the orders in and the prefix cache keyed by the steering."""
        watch = watch or Watch()
        steering, thought = controls.steering, self._thought(controls, watch)
        params = copy.copy(params)
        orders = {"steering": steering and asdict(steering), "thought": thought and asdict(thought)}
        if watch.pooling:
            orders["pooling"] = watch.pooling
            params.skip_reading_prefix_cache = True  # The cache keeps no hidden states.
        params.extra_args = {**(params.extra_args or {}), WORKER_KEY: orders}
        if self.has_budgets:
            params.thinking_token_budget = None  # It has become `watch.thought_limit`.
        salt = prompt.get("cache_salt")
        if steering or salt:
            # Our part comes first, so that no caller's salt can pass for a steered one.
            prompt = {**prompt, "cache_salt": f"{self._cache_key(steering)}:{salt or ''}"}
        return prompt, params

    def _cache_key(self, steering: Steering | None) -> str:
        if steering is None:
            return "unsteered"
        # What an adaptive request generates differs from a prefill of the same text.
        return uuid.uuid4().hex if steering.is_adaptive else steering.cache_key(self.catalog)

    def _redirect(self, watch: Watch) -> tuple[int, int] | None:
        if not (self.markers and watch.tool_call and watch.must_close):
            return None
        call, end = map(self.vocabulary.encode, (watch.tool_call, self.markers.end))
        return (call[0], end[0]) if len(call) == 1 else None

    def _thought(self, controls: Controls, watch: Watch) -> ThoughtOrders | None:
        limited = watch.thought_limit is not None or watch.reply_limit is not None
        redirect = self._redirect(watch)
        if not (limited or watch.script or controls.nowait or redirect):
            return None
        config = self._model.steering
        bias = _BANNED if config.nowait_bias is None else config.nowait_bias
        return ThoughtOrders(
            markers=asdict(replace(self.markers, tool_call=watch.tool_call))
            if self.markers
            else None,
            inside=watch.inside,
            closing=self._closing,
            thought_limit=watch.thought_limit,
            reply_limit=watch.reply_limit,
            script=watch.script,
            redirect=redirect,
            nowait_bias=bias if controls.nowait else None,
            nowait_throughout=self.markers is None or config.nowait_scope == "reply",
        )

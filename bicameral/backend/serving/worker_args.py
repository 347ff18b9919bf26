"""Adds a request's settings for our worker to the prompt and SamplingParams given to vLLM."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from vllm import SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM

from bicameral.backend.token_text import Vocabulary
from bicameral.backend.worker.thought_control import PROCESSOR, ThoughtArgs
from bicameral.chat.options import WORKER_KEY
from bicameral.config.model import ModelConfig
from bicameral.model.spec import ModelSpec, SteeringCatalog
from bicameral.steering.settings import Controls, Steering

_BAN_BIAS = -1e30
"""Not minus infinity, so that a grammar which allows only keywords still has a token to take."""


@dataclass(frozen=True)
class ReplyArgs:
    """Where a reply starts, and the limits that the worker enforces on it."""

    inside: bool = False
    thought_limit: int | None = None
    reply_limit: int | None = None
    forced: Sequence[int] = ()
    pooling: dict[str, Any] | None = None
    tool_call: str | None = None
    """The text that opens a tool call, if that may end this reply's thought."""
    must_close: bool = False
    """Have the model close its thought where it would start that call."""


class WorkerArgs:
    def __init__(self, model: ModelConfig, spec: ModelSpec | None, llm: AsyncLLM) -> None:
        self._model = model
        self.markers = spec.profile.markers if spec else None
        self.catalog = spec.steering if spec else SteeringCatalog(nowait=False)
        self.vocabulary = Vocabulary(llm.renderer.tokenizer, self.markers)
        self.split_adapter: str | None = None
        """The adapter whose lm_head part our worker applies, to sampled positions alone."""
        processors = llm.model_config.logits_processors or ()
        self.has_budgets = self.markers is not None and PROCESSOR in processors
        closing = model.chat.closing_phrase + self.markers.end if self.markers else None
        self._closing = self.vocabulary.encode(closing) if closing else []

    def attach(
        self,
        prompt: dict[str, Any],
        params: SamplingParams,
        controls: Controls,
        reply_args: ReplyArgs | None = None,
    ) -> tuple[dict[str, Any], SamplingParams]:
        """Copies of both, with our `extra_args`, and a cache salt that depends on the steering."""
        reply_args = reply_args or ReplyArgs()
        steering, thought = controls.steering, self._thought(controls, reply_args)
        params = copy.copy(params)
        args = {"steering": steering and asdict(steering), "thought": thought and asdict(thought)}
        if reply_args.pooling:
            args["pooling"] = reply_args.pooling
            params.skip_reading_prefix_cache = True  # The cache keeps no hidden states.
        params.extra_args = {**(params.extra_args or {}), WORKER_KEY: args}
        if self.has_budgets:
            params.thinking_token_budget = None  # It has become `thought_limit`.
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

    def _redirect(self, reply_args: ReplyArgs) -> tuple[int, int] | None:
        if not (self.markers and reply_args.tool_call and reply_args.must_close):
            return None
        call, end = map(self.vocabulary.encode, (reply_args.tool_call, self.markers.end))
        return (call[0], end[0]) if len(call) == 1 else None

    def _thought(self, controls: Controls, reply_args: ReplyArgs) -> ThoughtArgs | None:
        limited = reply_args.thought_limit is not None or reply_args.reply_limit is not None
        redirect = self._redirect(reply_args)
        if not (limited or reply_args.forced or controls.nowait or redirect):
            return None
        config = self._model.steering
        bias = _BAN_BIAS if config.nowait_bias is None else config.nowait_bias
        markers = self.markers and replace(self.markers, tool_call=reply_args.tool_call)
        return ThoughtArgs(
            markers=asdict(markers) if markers else None,
            inside=reply_args.inside,
            closing=self._closing,
            thought_limit=reply_args.thought_limit,
            reply_limit=reply_args.reply_limit,
            forced=reply_args.forced,
            redirect=redirect,
            nowait_bias=bias if controls.nowait else None,
            nowait_throughout=self.markers is None or config.nowait_scope == "reply",
        )

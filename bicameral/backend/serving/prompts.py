"""Finishes each rendered prompt, and notes whether its reply starts inside a thought.

This sits in vLLM's renderer, so that the render routes show what generation would use.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from vllm.exceptions import VLLMValidationError
from vllm.renderers.online_renderer import OnlineRenderer

from bicameral.backend.patching import patch
from bicameral.backend.serving.reader import SEND_MEDIA
from bicameral.backend.token_text import Vocabulary
from bicameral.chat.choice_parser import ParserRules
from bicameral.chat.exchange import Exchange, PromptRecord, current_exchange
from bicameral.model.spec import ModelSpec
from bicameral.model.template import ChatTemplate, template_variables

Ending = Literal["open", "closed", "neither"]
_ENABLE_THINKING = "enable_thinking"


class PromptMarkers:
    def __init__(self, spec: ModelSpec | None, vocabulary: Vocabulary, starts_inside: bool) -> None:
        self._markers = spec.profile.markers if spec else None
        self._vocabulary = vocabulary
        self._starts_inside = starts_inside
        self._has_switch = self._thinks_by_default = False
        if (
            spec
            and spec.chat_template
            and _ENABLE_THINKING in template_variables(spec.chat_template)
        ):
            render = ChatTemplate(spec.chat_template, spec).user_turn
            self._has_switch = True
            self._thinks_by_default = render(["a"], {}) == render(["a"], {_ENABLE_THINKING: True})

    def install(self, renderer: OnlineRenderer) -> None:
        async def preprocess_chat(request: Any, *args: Any, **kwargs: Any) -> Any:
            exchange = current_exchange.get()
            if exchange and exchange.options.no_think and self._has_switch:
                _switch_off(request)
            grammar = exchange and _is_constrained(request)
            conversation, prompts = await render_chat(request, *args, **kwargs | SEND_MEDIA)
            if exchange:
                # Rendering may add a tool grammar. With tool_choice=auto, it allows any text.
                forced = request.tool_choice not in (None, "none", "auto")
                grammar = grammar or (forced and _is_constrained(request))
                self._finish_chat(exchange, request, prompts[0], bool(grammar))
                _limit_by_default(exchange, request)
            return conversation, prompts

        async def preprocess_cmpl(request: Any, *args: Any, **kwargs: Any) -> Any:
            prompts = await render_text(request, *args, **kwargs)
            if exchange := current_exchange.get():
                for prompt in prompts:
                    ending, grammar = self._ending(prompt), _is_constrained(request)
                    self._finish(exchange, prompt, ending, may_think=True, grammar=grammar)
                _limit_by_default(exchange, request)
            return prompts

        render_chat = patch(renderer, "preprocess_chat", preprocess_chat, ["request", "messages"])
        render_text = patch(renderer, "preprocess_cmpl", preprocess_cmpl, ["request", "prompts"])
        if renderer.use_harmony:
            for method in ("render_chat", "render_responses"):
                patch(renderer, method, _for_harmony(getattr(renderer, method)), ["request"])

    def _finish_chat(
        self, exchange: Exchange, request: Any, prompt: dict[str, Any], grammar: bool
    ) -> None:
        ending = self._ending(prompt)
        params = request.build_chat_params(None, "auto").chat_template_kwargs
        fresh = params.get("add_generation_prompt", True)
        switched_on = self._has_switch and params.get(_ENABLE_THINKING, self._thinks_by_default)
        may_think = fresh and (switched_on or not self._has_switch)
        if self._markers and ending == "neither" and may_think:
            if self._starts_inside:
                ending = "open"
            elif switched_on and _is_constrained(request):
                # A grammar waits for the thought to end, so there must be one.
                self._append(prompt, self._markers.start)
                ending = "open"
        calls = bool(request.tools) and request.tool_choice != "none"
        self._finish(exchange, prompt, ending, may_think=may_think, grammar=grammar, calls=calls)

    def _finish(
        self,
        exchange: Exchange,
        prompt: dict[str, Any],
        ending: Ending,
        *,
        may_think: bool,
        grammar: bool,
        calls: bool = False,
    ) -> None:
        # Without tools in the request, a tool-call marker in a thought is ordinary text.
        markers = self._markers
        markers = replace(markers, tool_call=None) if markers and not calls else markers
        if markers and exchange.options.no_think:
            if ending == "open":
                self._append(prompt, markers.end + markers.after)
            elif ending == "neither" and may_think:
                self._append(prompt, markers.empty_thought)
            ending = "closed"
        inside = ending == "open"
        # If a grammar applies from the first token, text that looks like a marker is content.
        rules = ParserRules(markers if inside or not grammar else None, inside)
        exchange.prompts.append(PromptRecord(prompt, prompt.get("prompt_token_ids") or [], rules))

    def _ending(self, prompt: dict[str, Any]) -> Ending:
        if self._markers is None:
            return "neither"
        text = self._vocabulary.decode(self._last_turn(prompt.get("prompt_token_ids") or []))
        if text.rstrip().endswith(self._markers.end):
            return "closed"
        is_open = text.rfind(self._markers.start) > text.rfind(self._markers.end)
        return "open" if is_open else "neither"

    def _last_turn(self, ids: Sequence[int]) -> Sequence[int]:
        """The tokens after the last turn token. Markers in earlier messages do not count."""
        turns = self._vocabulary.turn_tokens
        return ids[next((i + 1 for i in reversed(range(len(ids))) if ids[i] in turns), 0) :]

    def _append(self, prompt: dict[str, Any], text: str) -> None:
        if prompt["type"] not in ("token", "multimodal"):
            raise VLLMValidationError("prompt embeddings take no markers", parameter="no_think")
        prompt["prompt_token_ids"] = [*prompt["prompt_token_ids"], *self._vocabulary.encode(text)]
        if prompt.get("prompt"):
            prompt["prompt"] += text


def _for_harmony(render: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM renders gpt-oss's chat without the template, and so without `preprocess_chat`."""

    async def rendering(request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = current_exchange.get()
        if exchange and exchange.options.no_think:
            raise VLLMValidationError("use reasoning_effort with this model", parameter="no_think")
        rendered = await render(request, *args, **kwargs)
        if exchange:
            _limit_by_default(exchange, request)
        return rendered

    return rendering


def _switch_off(request: Any) -> None:
    variables = request.chat_template_kwargs or {}
    if variables.get(_ENABLE_THINKING):
        raise VLLMValidationError(f"no_think contradicts {_ENABLE_THINKING}", parameter="no_think")
    request.chat_template_kwargs = {**variables, _ENABLE_THINKING: False}


def _is_constrained(request: Any) -> bool:
    return request.extract_structured_outputs() is not None


def _limit_by_default(exchange: Exchange, request: Any) -> None:
    """Set after rendering, where a limit past the context is cut to fit and not refused."""
    if exchange.default_limit is not None:
        responses = "max_output_tokens" in type(request).model_fields
        setattr(request, "max_output_tokens" if responses else "max_tokens", exchange.default_limit)

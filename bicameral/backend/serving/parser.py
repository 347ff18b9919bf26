"""The parser that vLLM's serving classes call: it splits thought from answer, then finds tools."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.parser.abstract_parser import DelegatingParser

from bicameral.backend.patching import overrides
from bicameral.chat.choice_parser import ChoiceParser, ParserRules
from bicameral.chat.exchange import Exchange, current_exchange


def with_reasoning(tool_parsing: type | None) -> type:
    """`tool_parsing` is vLLM's parser class for the configured tools. It sees the answer alone."""
    return type("ReplyParser", (_Splitting, tool_parsing or DelegatingParser), {})


def _exchange() -> Exchange:
    exchange = current_exchange.get()
    assert exchange is not None
    return exchange


def _splitter() -> ChoiceParser:
    """ChoiceStream has already applied the stops, so this one only splits the text."""
    rules = _exchange().prompts[-1].rules
    return ChoiceParser(ParserRules(rules.markers, rules.inside))


@overrides(
    parse=["model_output", "request"],
    parse_delta=["delta_text", "delta_token_ids", "request", "prompt_token_ids", "finished"],
    count_reasoning_tokens=["token_ids"],
)
class _Splitting(DelegatingParser):  # type: ignore[misc]
    @cached_property
    def _streamed(self) -> ChoiceParser:
        return _splitter()

    def parse(self, model_output: str, request: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        splitter = _splitter()
        whole = splitter.feed(model_output, final=True)
        if splitter.thinking and not whole.content:
            return whole.reasoning or None, None, []
        _, content, calls = super().parse(whole.content, request, *args, **kwargs)
        return whole.reasoning or None, content, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        was_thinking = self._streamed.thinking
        delta = self._streamed.feed(delta_text, final=finished)
        message = None
        if delta.content or not self._streamed.thinking:
            ids = self._answer_ids(delta.content, None if was_thinking else delta_token_ids)
            message = super().parse_delta(delta.content, ids, request, [], finished=finished)
        if delta.reasoning and request.include_reasoning:
            message = message or DeltaMessage()
            message.reasoning = delta.reasoning
        return message

    def _answer_ids(self, content: str, ids: list[int] | None) -> list[int]:
        """The ids to show the tool parser. `ids` is None for tokens that came in a thought."""
        if self._engine_based:
            # Given a marker's id, these parsers wait for its text, which we have taken out.
            # Given no ids they read the text alone, as they do for a whole reply.
            return []
        if ids is None:
            return list(self.model_tokenizer.encode(content, add_special_tokens=False))
        return ids

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return _exchange().thought_tokens

"""A reasoning-parser plugin for vLLM's scheduler: it holds a grammar back until the thought ends.

vLLM loads this file by its path.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from vllm.reasoning import ReasoningParser, ReasoningParserManager

from bicameral.backend.patching import overrides

NAME = "bicameral"


@overrides(is_reasoning_end=["input_ids"], is_reasoning_end_streaming=["input_ids", "delta_ids"])
class ThoughtEndParser(ReasoningParser):  # type: ignore[misc]
    def __init__(self, tokenizer: Any, *args: Any, end: str = "", **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._end = end

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """vLLM asks this only without `reasoning_ended`. Such a reply starts outside a thought."""
        return True

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        new = len(list(delta_ids))
        tail = list(input_ids[-(new + len(self._end.encode())) :])
        return self._closings(tail) > self._closings(tail[: len(tail) - new])

    def _closings(self, ids: list[int]) -> int:
        return int(self.model_tokenizer.decode(ids, skip_special_tokens=False).count(self._end))

    def _not_for_replies(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("replies are split by bicameral.chat.choice_parser")

    extract_content_ids = extract_reasoning = extract_reasoning_streaming = _not_for_replies


ReasoningParserManager.register_module(NAME, module=ThoughtEndParser)

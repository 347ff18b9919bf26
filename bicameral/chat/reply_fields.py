"""Adds this server's fields to vLLM's chat and completion replies, whole or chunk by chunk."""

from collections.abc import Callable, Sequence
from typing import Any

from bicameral.chat.exchange import ChoiceRecord, Exchange, PromptRecord

Json = dict[str, Any]


class ReplyFields:
    def __init__(
        self, exchange: Exchange, decode: Callable[[Sequence[int]], str], *, usage_chunk: bool
    ) -> None:
        self._exchange = exchange
        self._decode = decode
        self._usage_chunk = usage_chunk
        self._first = True
        self._finished = 0

    def add_to(self, reply: Json, *, streamed: bool) -> None:
        if "choices" not in reply:
            return  # An error event.
        exchange = self._exchange
        reply["model"] = exchange.model_name
        per_prompt = len(exchange.prompts[0].choices)
        records = []
        for choice in reply["choices"]:
            prompt_index, index = divmod(choice["index"], per_prompt)
            prompt = exchange.prompts[prompt_index]
            records.append(prompt.choices[index])
            self._add_to_choice(choice, prompt, prompt.choices[index])
        if reply.get("usage"):
            # With continuous usage, a chunk counts its own choice alone.
            self._add_to_usage(reply["usage"], records or exchange.choices)
        if self._first and exchange.options.debug_info:
            reply["debug_info"] = self._debug_info()
        if self._first:
            reply |= exchange.controls.echo()
        self._first = False
        if exchange.options.aux_info and (not streamed or self._is_last(reply)):
            reply["aux_info"] = self._aux_info()

    def _add_to_choice(self, choice: Json, prompt: PromptRecord, record: ChoiceRecord) -> None:
        message = choice.get("message") or choice.get("delta") or {}
        if "reasoning" in message:
            message["reasoning_content"] = message["reasoning"]
        if choice.get("finish_reason") is None:
            return
        self._finished += 1
        if record.finish_reason == "length":
            choice["finish_reason"] = "length"  # vLLM says tool_calls if any call was complete.
        message["thinking_length"] = record.thought_tokens
        if choice.get("token_ids") is not None:
            choice["prompt_token_ids"] = prompt.token_ids
            choice["output_token_ids"] = record.token_ids
            message["full_text"] = "".join(record.texts)
        if "delta" in choice:
            choice["delta"] = message

    def _add_to_usage(self, usage: Json, records: list[ChoiceRecord]) -> None:
        thought_tokens = sum(record.thought_tokens for record in records)
        counts = {
            "completion_tokens_details": {"reasoning_tokens": thought_tokens},
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens()},
        }
        for key, details in counts.items():
            usage[key] = {**(usage.get(key) or {}), **details}

    def _is_last(self, chunk: Json) -> bool:
        if self._usage_chunk:
            return not chunk["choices"]
        return self._finished == len(self._exchange.choices)

    def _cached_tokens(self) -> int:
        return sum(prompt.cached_tokens for prompt in self._exchange.prompts)

    def _aux_info(self) -> Json:
        return {
            "input_len": sum(len(prompt.token_ids) for prompt in self._exchange.prompts),
            "output_len": sum(len(choice.token_ids) for choice in self._exchange.choices),
            "reuse_len": self._cached_tokens(),
        }

    def _debug_info(self) -> Json:
        ids = [prompt.token_ids for prompt in self._exchange.prompts]
        texts = [self._decode(one) for one in ids]
        rules = self._exchange.prompts[0].rules
        return {
            "rendered_prompt": texts[0] if len(ids) == 1 else texts,
            "input_ids": ids[0] if len(ids) == 1 else ids,
            "stop_words": [*rules.stops, *map(self._decode, rules.stop_sequences)],
        }

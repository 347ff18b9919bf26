"""From token ids to text and bytes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode
from vllm import SamplingParams
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from bicameral.model.family import Markers

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}
_CONTEXT_TOKENS = 16
"""Enough of the prompt for the decoder to get the first space right."""


class Vocabulary:
    def __init__(self, tokenizer: Any, markers: Markers | None) -> None:
        self.tokenizer = tokenizer
        spelled = f"{markers.start} {markers.end}" if markers else ""
        added = getattr(tokenizer, "added_tokens_decoder", {})
        special = {i: token.content for i, token in added.items() if token.special}
        self.marker_specials = {i: text for i, text in special.items() if text in spelled}
        """Tokens that decoding would skip, although a marker is made of them."""
        self.turn_tokens = special.keys() - self.marker_specials.keys()
        self.partial_bytes = lru_cache(maxsize=None)(self._partial_bytes)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False))

    def _partial_bytes(self, token: int) -> bytes | None:
        """The bytes of a token that holds part of a character; None for any other."""
        if REPLACEMENT not in self.decode([token]):
            return None
        (piece,) = self.tokenizer.convert_ids_to_tokens([token])
        if isinstance(piece, bytes):
            return piece
        if byte := _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(byte[1])
        if all(letter in _BYTE_OF_LETTER for letter in piece):
            return bytes(_BYTE_OF_LETTER[letter] for letter in piece)
        return None


class TextStream:
    """vLLM's incremental decoding, one token at a time, with the markers always visible."""

    def __init__(
        self, vocabulary: Vocabulary, prompt: Sequence[int], params: SamplingParams
    ) -> None:
        self._vocabulary = vocabulary
        self._skips_special = params.skip_special_tokens
        request = SimpleNamespace(
            request_id="",
            prompt_token_ids=list(prompt[-_CONTEXT_TOKENS:]),
            prompt_embeds=None,
            sampling_params=params,
        )
        self._decoder = IncrementalDetokenizer.from_new_request(vocabulary.tokenizer, request)
        self._pending: list[int] = []

    def step(self, token: int) -> str:
        self._decoder.token_ids.append(token)
        text: str = self._decoder.decode_next(token)
        text = text or self._vocabulary.marker_specials.get(token, "")
        if text:
            self._pending.clear()
        else:
            self._pending.append(token)
        return text

    def flush(self) -> str:
        """The text still held back at the end, without a last incomplete character."""
        tokenizer, skip = self._vocabulary.tokenizer, self._skips_special
        return str(tokenizer.decode(self._pending, skip_special_tokens=skip)).rstrip(REPLACEMENT)

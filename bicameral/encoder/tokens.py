"""From texts to the windows of token ids that a sentence encoder reads."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from bicameral.errors import ConfigError


@dataclass(frozen=True)
class TokenizedText:
    windows: list[list[int]]
    """As few as hold the text, and equally long. Each has the prompt and the special tokens."""
    readable: bool
    """False if the model would see nothing of what the text says."""


class WindowTokenizer:
    def __init__(
        self,
        tokenizer: Tokenizer,
        unknown_id: int | None,
        prompt: str,
        window: int,
        add_special: bool = True,
    ) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.window, self._unknown = window, unknown_id
        opening, self._closing = self._special_ids() if add_special else ([], [])
        markup, self._prompt = self._split_prompt(prompt)
        self._opening = [*opening, *markup]
        self._tokenizer.encode_special_tokens = True  # A user's "[SEP]" is text.
        (self._prompt_ids,) = self._ids([self._prompt])
        self._room = window - len(self._opening) - len(self._closing)
        if self._room <= len(self._prompt_ids):
            problem = f"its prompt leaves no room for a text in its {window} tokens"
            raise ConfigError(problem, "encoder.source")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tokenizer.encode_special_tokens = True  # The library's pickle leaves it out.

    def tokenize(self, texts: Sequence[str]) -> list[TokenizedText]:
        alone = self._ids(texts)
        # The prompt's end and the text's start may make one token.
        prompted = self._ids([self._prompt + text for text in texts]) if self._prompt else alone
        return [
            TokenizedText(self._windows(ids), self._is_readable(own))
            for ids, own in zip(prompted, alone, strict=True)
        ]

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def _special_ids(self) -> tuple[list[int], list[int]]:
        encoding = self._tokenizer.encode("a")
        own = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]

    def _split_prompt(self, prompt: str) -> tuple[list[int], str]:
        """The prompt's ids up to its last special token, and its text after that."""
        encoding = self._tokenizer.encode(prompt, add_special_tokens=False)
        added = self._tokenizer.get_added_tokens_decoder()
        special = [i for i, id_ in enumerate(encoding.ids) if id_ in added and added[id_].special]
        if not special:
            return [], prompt
        _, end = encoding.offsets[special[-1]]
        return encoding.ids[: special[-1] + 1], prompt[end:]

    def _windows(self, ids: list[int]) -> list[list[int]]:
        pairs = zip(ids, self._prompt_ids, strict=False)
        prompt = [own for own, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        text, room = ids[len(prompt) :], self._room - len(prompt)
        parts = np.array_split(np.array(text, int), max(1, -(-len(text) // room)))
        return [[*self._opening, *prompt, *part.tolist(), *self._closing] for part in parts]

    def _is_readable(self, ids: list[int]) -> bool:
        """Beside unknown tokens, it takes a letter or a pictograph that the tokenizer knows."""
        known = self._tokenizer.decode([id_ for id_ in ids if id_ != self._unknown])
        if self._unknown not in ids:
            return bool(known.strip())
        return any(one.isalpha() or unicodedata.category(one) == "So" for one in known)

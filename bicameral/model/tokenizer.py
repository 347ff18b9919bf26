"""Encodes prompts so that the caller's text can never become a control token."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from bicameral.errors import BadRequest, PromptTooLong
from bicameral.model.prompt import Image, Markup, Part, Prompt, Tokens
from bicameral.model.spec import ModelSpec

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

_CONTROL_SHAPE = re.compile(r"<[|｜].*>|<.*[|｜]>")  # noqa: RUF001 (DeepSeek's bars are wide)
T = TypeVar("T")
_LONG_PROMPT = 8000
"""In characters: a few milliseconds of tokenizing."""
_CHARACTERS_PER_TOKEN = 4
_CUT_TOKENS = 256
"""More than cutting a text inside a token can add."""
_LONG_PROMPTS = ThreadPoolExecutor(1, "tokenizer")
"""One at a time, so that those of a request which has ended are dropped before they start."""


async def off_loop_if_long(characters: int, tokenize: Callable[[], T]) -> T:
    if characters < _LONG_PROMPT:
        return tokenize()
    return await asyncio.wrap_future(_LONG_PROMPTS.submit(tokenize))


@dataclass(frozen=True)
class LengthLimit:
    """A bound that needs no tokenizing: no token is longer than the vocabulary's longest."""

    context: int
    longest_token: int

    def check(self, characters: int) -> None:
        if characters > self.context * self.longest_token:
            raise self.passed_by(characters)

    def passed_by(self, characters: int) -> PromptTooLong:
        return PromptTooLong(
            f"the prompt has {characters} characters, far more than fit the model's context "
            f"of {self.context} tokens"
        )


class PromptTokenizer:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._tokenizer = _unpadded(spec.tokenizer_json)
        markers = spec.profile.markers
        markup = [spec.chat_template or "", spec.profile.image or ""]
        markup += [markers.start, markers.end] if markers else []
        # Some added tokens are ordinary text, such as Gemma's HTML tags and runs of spaces.
        self._control = {
            token_id: token.content
            for token_id, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special
            or _CONTROL_SHAPE.fullmatch(token.content)
            or (token.content.strip() and any(token.content in text for text in markup))
        }
        self.limit = LengthLimit(spec.context, max(map(len, self._tokenizer.get_vocab())))

    async def encode_async(self, prompt: Prompt) -> Tokens:
        size = len(prompt) + sum(len(part) for part in prompt if isinstance(part, str))
        return await off_loop_if_long(size, lambda: self.encode(prompt))

    def encode(self, prompt: Prompt) -> Tokens:
        """Encode the whole text at once, then undo any control token that the caller spelled."""
        text, markup = self._flatten(prompt)
        self._refuse_far_too_long(text)
        encoding = _encoding(self._tokenizer, text)
        encoded = encoding.ids
        ids: list[int] = []
        run_token = run_character = 0
        spelled = False
        for index in [i for i, token_id in enumerate(encoded) if token_id in self._control]:
            start, end = encoding.token_to_chars(index) or (0, 0)
            # A token may swallow the spaces beside it, so look for its spelling.
            spelling = self._control[encoded[index]]
            at = text.find(spelling, start, end)
            if not any(low <= at and at + len(spelling) <= high for low, high in markup):
                spelled = True
                continue
            ids += self._literal(text[run_character:start]) if spelled else encoded[run_token:index]
            ids.append(encoded[index])
            run_token, run_character, spelled = index + 1, end, False
        ids += self._literal(text[run_character:]) if spelled else encoded[run_token:]
        return Tokens(ids, tuple(part for part in prompt if isinstance(part, Image)))

    def markup_ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def continuation(self, before: str, text: str) -> list[int] | None:
        """The tokens of `text` where it follows `before`; None if the two would share a token."""
        head = self.markup_ids(before)
        ids = self.encode([Markup(before), text]).ids
        return ids[len(head) :] if ids[: len(head)] == head else None

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(ids), skip_special_tokens=False)
        return text

    def spells_control(self, text: str) -> bool:
        return any(spelling in text for spelling in self._control.values())

    @cached_property
    def own_prefix(self) -> str:
        """What the tokenizer itself puts ahead of a text."""
        encoding = self._tokenizer.encode("a")
        return self.decode(encoding.ids[: encoding.special_tokens_mask.index(0)])

    @property
    def text_prefix(self) -> str:
        """What the model expects ahead of plain text, such as a begin-of-text token."""
        return self.own_prefix or self._spec.profile.text_prefix

    def _refuse_far_too_long(self, text: str) -> None:
        """By ever longer beginnings, since tokenizing takes hundreds of bytes for each token."""
        self.limit.check(len(text))
        size = max(_LONG_PROMPT, _CHARACTERS_PER_TOKEN * self.limit.context)
        while 2 * size < len(text):
            if len(_encoding(self._tokenizer, text[:size])) > self.limit.context + _CUT_TOKENS:
                raise self.limit.passed_by(len(text))
            size *= 2

    def _flatten(self, prompt: Prompt) -> tuple[str, list[tuple[int, int]]]:
        """The prompt's text, and the spans of it that are markup."""
        texts: list[str] = []
        markup: list[tuple[int, int]] = []
        length = 0
        for part in prompt:
            text = self._spell(part)
            if not isinstance(part, str):
                markup.append((length, length + len(text)))
            texts.append(text)
            length += len(text)
        return "".join(texts), markup

    def _spell(self, part: Part) -> str:
        if not isinstance(part, Image):
            return part if isinstance(part, str) else part.text
        if self._spec.profile.image is None:
            raise BadRequest("this model takes no images", "state")
        return self._spec.profile.image

    def _literal(self, text: str) -> list[int]:
        ids: list[int] = []
        for token_id in _encoding(self._literal_tokenizer, text).ids:
            if token_id in self._control:
                # A unigram vocabulary can hold the spelling as an ordinary piece too.
                ids += [i for letter in self._control[token_id] for i in self.markup_ids(letter)]
            else:
                ids.append(token_id)
        return ids

    @cached_property
    def _literal_tokenizer(self) -> "Tokenizer":
        description = json.loads(self._spec.tokenizer_json)
        for token in description["added_tokens"]:
            token["special"] = token["id"] in self._control
        tokenizer = _unpadded(json.dumps(description))
        tokenizer.encode_special_tokens = True
        return tokenizer


def _encoding(tokenizer: "Tokenizer", text: str) -> "Encoding":
    if len(text) < _LONG_PROMPT:
        return tokenizer.encode(text, add_special_tokens=False)
    # Only the batch call lets other threads run meanwhile.
    return tokenizer.encode_batch([text], add_special_tokens=False)[0]


def _unpadded(description: str) -> "Tokenizer":
    # The base package lists the read-outs, which import this module, and has no tokenizers.
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(description)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer

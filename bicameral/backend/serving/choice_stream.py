"""Runs one choice's engine outputs through the state machine."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from vllm import CompletionOutput, SamplingParams
from vllm.logprobs import Logprob

from bicameral.backend.token_text import REPLACEMENT, TextStream, Vocabulary
from bicameral.chat.choice_parser import ChoiceParser
from bicameral.chat.exchange import ChoiceRecord, PromptRecord
from bicameral.errors import EngineFault


class _PartialCharacter(str):
    """The text of a token that holds part of a character, with the token's real bytes.

    Each of vLLM's serving classes derives a logprob's bytes by encoding its text.
    """

    real: bytes

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return self.real


class ChoiceStream:
    def __init__(
        self,
        prompt: PromptRecord,
        index: int,
        vocabulary: Vocabulary,
        params: SamplingParams,
        *,
        shows_markers: bool,
    ) -> None:
        self._index = index
        self._record: ChoiceRecord = prompt.choices[index]
        self._vocabulary = vocabulary
        self._parser = ChoiceParser(prompt.rules)
        self._text = TextStream(vocabulary, prompt.token_ids, params)
        self._keep_stop = prompt.rules.keep_stop
        shown = (shows_markers and prompt.rules.markers) or not params.skip_special_tokens
        self._hidden = [] if shown else list(vocabulary.marker_specials.values())

    def take(self, output: CompletionOutput, ends_on_token: bool) -> Iterator[CompletionOutput]:
        """Cuts the output at a stop, and splits it where the thought ends.

        `ends_on_token`: whether the last token is one that ends a reply, and so has no text.
        """
        steps = list(self._steps(output, ends_on_token))
        stopped = self._parser.stopped_by is not None
        rest = None
        if stopped or output.finish_reason:
            rest = self._parser.feed("" if stopped else self._text.flush(), final=True)
        stop = self._parser.stopped_by  # The flushed text may contain a stop too.
        grouped = groupby(steps, lambda step: step[0])
        runs = [[text for _, text in run] for _, run in grouped] or [[]]
        start = 0
        for number, texts in enumerate(runs, 1):
            span, start = slice(start, start + len(texts)), start + len(texts)
            part = self._part(output, span, "".join(texts))
            if number == len(runs) and rest is not None:
                part.text += self._visible(rest.text)
                part.finish_reason = output.finish_reason if stop is None else "stop"
                part.stop_reason = output.stop_reason if stop is None else stop
            self._record.token_ids += part.token_ids
            self._record.texts.append(part.text)
            self._record.thought_tokens = self._parser.thought_tokens
            self._record.finish_reason = part.finish_reason
            yield part

    def _steps(self, output: CompletionOutput, ends_on_token: bool) -> Iterator[tuple[bool, str]]:
        """For each token up to a stop: whether it came in a thought, and the text to send."""
        for count, token in enumerate(output.token_ids, 1):
            silent = ends_on_token and count == len(output.token_ids) and not self._keep_stop
            thinking = self._parser.thinking
            yield thinking, self._parser.push(token, "" if silent else self._text.step(token)).text
            if self._parser.stopped_by is not None:
                return

    def _part(self, output: CompletionOutput, span: slice, text: str) -> CompletionOutput:
        logprobs = output.logprobs
        return replace(
            output,
            index=self._index,
            text=self._visible(text),
            token_ids=list(output.token_ids[span]),
            logprobs=logprobs and [self._with_bytes(position) for position in logprobs[span]],
            finish_reason=None,
            stop_reason=None,
        )

    def _visible(self, text: str) -> str:
        for special in self._hidden:
            text = text.replace(special, "")
        return text

    def _with_bytes(self, position: dict[int, Logprob]) -> dict[int, Logprob]:
        copies = {token: copy.copy(logprob) for token, logprob in position.items()}
        for token, logprob in copies.items():
            if math.isnan(logprob.logprob):
                raise EngineFault("the model produced a log-probability that is not a number")
            if logprob.decoded_token is None:
                logprob.decoded_token = self._vocabulary.decode([token])
            if (real := self._vocabulary.partial_bytes(token)) is not None:
                text = _PartialCharacter(logprob.decoded_token.replace(REPLACEMENT, ""))
                text.real = real
                logprob.decoded_token = text
        return copies

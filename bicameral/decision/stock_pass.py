"""One pass of System 1 with a stock model: frame the prompt, then read labels or names."""

from collections.abc import Sequence
from functools import cache, lru_cache

from bicameral.config.decide import DecideConfig
from bicameral.config.types import MAX_OPTIONS
from bicameral.decision.affinity import pass_affinity, prompt_affinity
from bicameral.decision.layouts import CUE, build_prompt, list_options, state_goes_first
from bicameral.decision.probability import temper
from bicameral.decision.reader import Read, Reader
from bicameral.decision.readouts import find_readout
from bicameral.decision.trie import Path, make_distinct, read_trie
from bicameral.decision.types import Distribution, Question
from bicameral.errors import ConfigError
from bicameral.model.prompt import Image, Markup, Part
from bicameral.model.spec import ModelSpec
from bicameral.model.template import ChatTemplate, opens_thought
from bicameral.model.tokenizer import PromptTokenizer

_CACHED_ANSWERS = 8192
_MAX_CACHED_LENGTH = 256


class StockPass:
    protocol = "bicameral-stock-v1"
    native_options = 0

    def __init__(self, config: DecideConfig, spec: ModelSpec, tokenizer: PromptTokenizer) -> None:
        self._config = config
        self._spec = spec
        self._tokenizer = tokenizer
        self._template: ChatTemplate | None = None
        end_of_answer = "\n"
        if config.prompt == "chat":
            if spec.chat_template is None:
                raise ConfigError("the model has no chat template; use plain", "decide.prompt")
            self._template = ChatTemplate(spec.chat_template, spec)
            end_of_answer = self._template.end_of_turn()
        after_word = tokenizer.markup_ids("a" + end_of_answer)[len(tokenizer.markup_ids("a")) :]
        self._terminator = after_word[0] if after_word else spec.end_of_text
        self._cached_path = lru_cache(_CACHED_ANSWERS)(self._path)
        self._labels = cache(lambda readout: find_readout(readout).labels(tokenizer, CUE))
        labels = self._labels(config.readout)
        self.max_options = len(labels.ids) if labels else MAX_OPTIONS

    async def ask(self, reader: Reader, question: Question, shown: Sequence[int]) -> Distribution:
        readout = question.readout or self._config.readout
        labels = self._labels(readout) if question.kind == "choice" else None
        listed = list_options(question, shown, labels.first(len(shown)).texts if labels else None)
        state_first = state_goes_first(question, listed, question.layout or self._config.layout)
        content = build_prompt(question, listed, state_first=state_first, plain=not self._template)
        prompt = self._tokenizer.encode(self._frame(content))
        # One-token labels make a trie of one node, so both read-outs end here.
        spelled = [
            (self._cached_path if len(answer) <= _MAX_CACHED_LENGTH else self._path)(answer)
            for answer in listed.answers.values()
        ]
        paths = make_distinct(spelled, self._spec.end_of_text)
        affinity = pass_affinity(question, shown, state_first=state_first)
        if affinity is None and len({path[0] for path in paths}) < len(paths):
            affinity = prompt_affinity(prompt)  # Deeper reads of the trie extend this prompt.
        prompt = prompt.with_affinity(affinity)

        async def read_after(path: Path, tokens: list[int]) -> list[float]:
            return (await reader.read(Read(prompt.extended(path), tokens))).values

        probabilities = await read_trie(read_after, paths, self._config.prune_below)
        return temper(probabilities, self._spec.temperatures.get(question.kind, 1.0))

    def _frame(self, content: list[str | Image]) -> list[Part]:
        if self._template is None:
            return [Markup(self._tokenizer.text_prefix), *content, CUE]
        turn = self._template.user_turn(content, {"enable_thinking": False})
        markers = self._spec.profile.markers
        if markers and opens_thought(turn, markers):
            turn.append(Markup(markers.end + markers.after))
        elif header := self._spec.profile.answer_header:
            turn.append(Markup(header))
        # Some templates end on "Assistant:", and leave the space to the model.
        needs_space = isinstance(turn[-1], Markup) and turn[-1].text.endswith(":")
        return [*turn, " " * needs_space + CUE]

    def _path(self, answer: str) -> Path:
        spaced = f" {answer}"
        ids = self._tokenizer.continuation(CUE, spaced) or self._tokenizer.encode([spaced]).ids
        return (*ids, self._terminator)

"""One pass of System 1 with a stock model: frame the prompt, then read labels or names."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from bicameral.config import DecideConfig
from bicameral.decision.affinity import pass_affinity, prompt_affinity
from bicameral.decision.card import ModelCard
from bicameral.decision.labels import Labels, labels_between
from bicameral.decision.layouts import CUE, lay_out, make_offer, state_goes_first
from bicameral.decision.probability import temper
from bicameral.decision.prompt import Encoder, Markup, Part
from bicameral.decision.reader import Read, Reader
from bicameral.decision.template import ChatTemplate, opens_thought
from bicameral.decision.trie import Path, make_distinct, read_trie
from bicameral.decision.types import (
    MAX_OPTIONS,
    Distribution,
    Image,
    Question,
)
from bicameral.errors import ConfigError

_KNOWN_ANSWERS = 8192
_LONGEST_KNOWN = 256


class StockPass:
    protocol = "bicameral-stock-v1"
    native_options = 0

    def __init__(self, config: DecideConfig, card: ModelCard, encoder: Encoder) -> None:
        self._config = config
        self._card = card
        self._encoder = encoder
        self._template: ChatTemplate | None = None
        end_of_answer = "\n"
        if config.prompt == "chat":
            if card.chat_template is None:
                raise ConfigError("the model has no chat template; use plain", "decide.prompt")
            self._template = ChatTemplate(card.chat_template, card)
            end_of_answer = self._template.end_of_turn()
        after_word = encoder.markup_ids("a" + end_of_answer)[len(encoder.markup_ids("a")) :]
        self._terminator = after_word[0] if after_word else card.end_of_text
        self._known_path = lru_cache(_KNOWN_ANSWERS)(self._path)

    @property
    def max_options(self) -> int:
        return MAX_OPTIONS if self._config.readout == "names" else len(self._labels.ids)

    async def ask(self, reader: Reader, question: Question, shown: Sequence[int]) -> Distribution:
        lettered = (
            question.kind == "choice" and (question.readout or self._config.readout) == "letters"
        )
        offer = make_offer(
            question, shown, self._labels.first(len(shown)).texts if lettered else None
        )
        state_first = state_goes_first(question, offer, question.layout or self._config.layout)
        content = lay_out(question, offer, state_first=state_first, plain=self._template is None)
        prompt = self._encoder.encode(self._frame(content))
        # One-token labels make a trie of one node, so both read-outs end here.
        spelled = [
            (self._known_path if len(answer) <= _LONGEST_KNOWN else self._path)(answer)
            for answer in offer.answers.values()
        ]
        paths = make_distinct(spelled, self._card.end_of_text)
        affinity = pass_affinity(question, shown, state_first=state_first)
        if affinity is None and len({path[0] for path in paths}) < len(paths):
            affinity = prompt_affinity(prompt)  # Later levels continue it.
        prompt = prompt.pinned(affinity)

        async def read_after(path: Path, tokens: list[int]) -> list[float]:
            return (await reader.read(Read(prompt.then(path), tokens))).values

        probabilities = await read_trie(read_after, paths, self._config.prune_below)
        return temper(probabilities, self._card.temperatures.get(question.kind, 1.0))

    def _frame(self, content: list[str | Image]) -> list[Part]:
        if self._template is None:
            return [Markup(self._encoder.text_prefix), *content, CUE]
        turn = self._template.user_turn(content, {"enable_thinking": False})
        markers = self._card.profile.markers
        if markers and opens_thought(turn, markers):
            turn.append(Markup(markers.end + markers.after))
        elif header := self._card.profile.answer_header:
            turn.append(Markup(header))
        # Some templates end on "Assistant:", and leave the space to the model.
        glued = isinstance(turn[-1], Markup) and turn[-1].text.endswith(":")
        return [*turn, " " * glued + CUE]

    def _path(self, answer: str) -> Path:
        spaced = f" {answer}"
        ids = self._encoder.continuation(CUE, spaced) or self._encoder.encode([spaced]).ids
        return (*ids, self._terminator)

    @cached_property
    def _labels(self) -> Labels:
        return labels_between(self._encoder, CUE, gap=" ")

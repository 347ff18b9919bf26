"""One pass of System 1 with a stock model: frame the prompt, then read labels or names."""

from collections.abc import Sequence
from functools import cache, lru_cache

from bicameral.config.decide import DecideConfig
from bicameral.config.types import MAX_OPTIONS
from bicameral.decision.affinity import pass_affinity, prompt_affinity
from bicameral.decision.layouts import OptionList, build_prompt, list_options, state_goes_first
from bicameral.decision.probability import temper
from bicameral.decision.prompts import PROMPTS
from bicameral.decision.reader import Read, Reader
from bicameral.decision.readouts import find_readout
from bicameral.decision.trie import Path, make_distinct, read_trie
from bicameral.decision.types import Distribution, Question
from bicameral.errors import ConfigError
from bicameral.model.calibration import Conditions
from bicameral.model.prompt import Image, Markup, Part
from bicameral.model.spec import ModelSpec
from bicameral.model.template import ChatTemplate, opens_thought
from bicameral.model.tokenizer import PromptTokenizer

_CACHED_ANSWERS = 8192
_MAX_CACHED_LENGTH = 256


class StockPass:
    native_options = 0

    def __init__(self, config: DecideConfig, spec: ModelSpec, tokenizer: PromptTokenizer) -> None:
        self.protocol = f"bicameral-stock-v{spec.prompt_version}"
        self._wording = PROMPTS[spec.prompt_version, config.prompt]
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
        cue = self._wording.cue("letter")
        self._labels = cache(lambda readout: find_readout(readout).labels(tokenizer, cue))
        labels = self._labels(config.readout)
        self.max_options = len(labels.ids) if labels else MAX_OPTIONS

    @property
    def has_family_tokens(self) -> bool:
        """Whether the model's family adds to what the template or the tokenizer writes."""
        if self._template:
            return bool(self._spec.profile.answer_header)
        return self._tokenizer.text_prefix != self._tokenizer.own_prefix

    def order(self, question: Question) -> Sequence[int]:
        """The options' indices, in the order that a strategy starts from."""
        given = range(len(question.options))
        named = self._labels(question.readout or self._config.readout) is None
        free = question.kind == "choice" and not question.ordered
        sorts = self._wording.sorts_names and named and free
        return sorted(given, key=question.options.__getitem__) if sorts else given

    def same_prompt(self, question: Question, fitted: Conditions) -> bool:
        """Whether the question gets the prompt that it would get under those conditions."""
        readout = question.readout or self._config.readout
        if question.examples or (question.kind == "choice" and readout != fitted.readout):
            return False
        layouts = question.layout or self._config.layout, fitted.layout or "auto"
        if layouts[0] == layouts[1]:
            return True
        listed = self._listed(question, range(min(len(question.options), self.max_options)))
        return len({state_goes_first(self._wording, question, listed, one) for one in layouts}) == 1

    async def ask(
        self, reader: Reader, question: Question, shown: Sequence[int]
    ) -> tuple[Distribution, float]:
        """The probabilities, and the label mass."""
        listed, wording = self._listed(question, shown), self._wording
        layout = question.layout or self._config.layout
        state_first = state_goes_first(wording, question, listed, layout)
        content = build_prompt(
            wording, question, listed, state_first=state_first, plain=not self._template
        )
        cue = wording.cue(listed.kind)
        prompt = await self._tokenizer.encode_async(self._frame(content, cue))
        # One-token labels make a trie of one node, so both read-outs end here.
        spelled = [self._answer_path(cue, answer) for answer in listed.answers.values()]
        paths = make_distinct(spelled, self._spec.end_of_text)
        affinity = pass_affinity(question, shown, state_first=state_first)
        if affinity is None and len({path[0] for path in paths}) < len(paths):
            affinity = prompt_affinity(prompt)  # Deeper reads of the trie extend this prompt.
        prompt = prompt.with_affinity(affinity)

        async def read_after(path: Path, tokens: list[int]) -> list[float]:
            return (await reader.read(Read(prompt.extended(path), tokens))).values

        probabilities, mass = await read_trie(read_after, paths, self._config.prune_below)
        return temper(probabilities, self._spec.temperatures.get(question.kind, 1.0)), mass

    def _listed(self, question: Question, shown: Sequence[int]) -> OptionList:
        readout = question.readout or self._config.readout
        labels = self._labels(readout) if question.kind == "choice" else None
        texts = labels.first(len(shown)).texts if labels else None
        return list_options(self._wording, question, shown, texts)

    def _frame(self, content: list[str | Image], cue: str) -> list[Part]:
        if self._template is None:
            return [Markup(self._tokenizer.text_prefix), *content, cue]
        turn = self._template.user_turn(content, {"enable_thinking": False})
        markers = self._spec.profile.markers
        if markers and opens_thought(turn, markers):
            turn.append(Markup(markers.end + markers.after))
        elif header := self._spec.profile.answer_header:
            turn.append(Markup(header))
        # Some templates end on "Assistant:", and leave the space to the model.
        if isinstance(turn[-1], Markup) and turn[-1].text.endswith(":"):
            return [*turn, f" {cue}"]
        return [*turn, cue]

    def _answer_path(self, cue: str, answer: str) -> Path:
        """Returns the tokens that the model writes after `cue` to give that answer."""
        text = f" {answer}"
        if len(text) > _MAX_CACHED_LENGTH:
            return self._path(cue, text)
        return self._cached_path(cue, text)

    def _path(self, cue: str, text: str) -> Path:
        ids = self._tokenizer.continuation(cue, text) or self._tokenizer.encode([text]).ids
        return (*ids, self._terminator)

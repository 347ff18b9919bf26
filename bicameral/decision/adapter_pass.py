"""One pass of System 1 with a decision adapter (`decide.head` in the config)."""

from collections.abc import Sequence

from bicameral.config.types import FIXED_OPTIONS
from bicameral.decision.affinity import pass_affinity
from bicameral.decision.labels import line_labels, option_lines
from bicameral.decision.probability import softmax
from bicameral.decision.reader import Read, Reader
from bicameral.decision.types import Distribution, Question
from bicameral.errors import ConfigError
from bicameral.model.calibration import Conditions
from bicameral.model.prompt import Markup, Prompt
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer


class AdapterPass:
    protocol = "jev27-bare-v1"

    def __init__(self, spec: ModelSpec, tokenizer: PromptTokenizer, lora: str | None) -> None:
        assert spec.adapter is not None
        self._adapter = adapter = spec.adapter
        self._spec = spec
        self._tokenizer = tokenizer
        self._lora = lora
        self._labels = line_labels(tokenizer)
        self.max_options = len(self._labels.ids)
        self.native_options = len(adapter.bias[adapter.span("choice")])
        self._check_ids()

    def order(self, question: Question) -> Sequence[int]:
        return range(len(question.options))

    def same_prompt(self, question: Question, fitted: Conditions) -> bool:
        return True  # A request cannot change it.

    async def ask(
        self, reader: Reader, question: Question, shown: Sequence[int]
    ) -> tuple[Distribution, None]:
        span = self._adapter.span(question.kind)
        options = [question.options[index] for index in shown]
        if question.kind == "choice":
            labels = self._labels.first(len(options))
            ids, lines = labels.ids, option_lines((f"{text}) " for text in labels.texts), options)
        else:
            ids, lines = self._adapter.verbalizer_ids[span], "\n".join(options)
        prompt: Prompt = [
            Markup(self._spec.profile.prefix),
            f"[kind] {question.kind}\n[state] ",
            *question.state,
            f"\n[question] {question.text}\n[options]\n{lines}\n[decision]:",
        ]
        affinity = pass_affinity(question, shown, state_first=True)
        tokens = (await self._tokenizer.encode_async(prompt)).with_affinity(affinity)
        logprobs = await reader.read(Read(tokens, ids, self._lora))
        bias = self._adapter.bias[span] + [0.0] * len(ids)
        scores = [value + shift for value, shift in zip(logprobs.values, bias, strict=False)]
        return softmax(scores, self._spec.temperatures.get(question.kind, 1.0)), None

    def _check_ids(self) -> None:
        adapter = self._adapter
        expected = {
            kind: [self._tokenizer.markup_ids(option) for option in options]
            for kind, options in FIXED_OPTIONS.items()
        }
        expected["choice"] = [[token] for token in self._labels.ids[: self.native_options]]
        for kind, tokens in expected.items():
            found = [[token] for token in adapter.verbalizer_ids[adapter.span(kind)]]
            if found != tokens:
                raise ConfigError(
                    f"the head's verbalizer_ids for {kind} are not this tokenizer's labels; "
                    "it was trained for another model",
                    "decide.head",
                )

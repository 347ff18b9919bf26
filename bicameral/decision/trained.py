"""One pass of System 1 with a trained head."""

from collections.abc import Sequence

from bicameral.decision.affinity import pass_affinity
from bicameral.decision.card import ModelCard
from bicameral.decision.head import Head
from bicameral.decision.labels import line_labels
from bicameral.decision.probability import softmax
from bicameral.decision.prompt import Encoder, Markup, Prompt, option_lines
from bicameral.decision.reader import Read, Reader
from bicameral.decision.types import FIXED_OPTIONS, Distribution, Question
from bicameral.errors import ConfigError


class TrainedPass:
    protocol = "jev27-bare-v1"

    def __init__(self, head: Head, card: ModelCard, encoder: Encoder, adapter: str | None) -> None:
        self._head = head
        self._card = card
        self._encoder = encoder
        self._adapter = adapter
        self._labels = line_labels(encoder)
        self.max_options = len(self._labels.ids)
        self.native_options = len(head.bias[head.span("choice")])
        self._check_ids()

    async def ask(self, reader: Reader, question: Question, shown: Sequence[int]) -> Distribution:
        span = self._head.span(question.kind)
        options = [question.options[index] for index in shown]
        if question.kind == "choice":
            labels = self._labels.first(len(options))
            ids, lines = labels.ids, option_lines((f"{text}) " for text in labels.texts), options)
        else:
            ids, lines = self._head.verbalizer_ids[span], "\n".join(options)
        prompt: Prompt = [
            Markup(self._card.profile.prefix),
            f"[kind] {question.kind}\n[state] ",
            *question.state,
            f"\n[question] {question.text}\n[options]\n{lines}\n[decision]:",
        ]
        affinity = pass_affinity(question, shown, state_first=True)
        tokens = self._encoder.encode(prompt).pinned(affinity)
        logprobs = await reader.read(Read(tokens, ids, self._adapter))
        bias = self._head.bias[span] + [0.0] * len(ids)
        scores = [value + shift for value, shift in zip(logprobs.values, bias, strict=False)]
        return softmax(scores, self._card.temperatures.get(question.kind, 1.0))

    def _check_ids(self) -> None:
        head = self._head
        expected = {
            kind: [self._encoder.markup_ids(option) for option in options]
            for kind, options in FIXED_OPTIONS.items()
        }
        expected["choice"] = [[token] for token in self._labels.ids[: self.native_options]]
        for kind, tokens in expected.items():
            found = [[token] for token in head.verbalizer_ids[head.span(kind)]]
            if found != tokens:
                raise ConfigError(
                    f"the head's verbalizer_ids for {kind} are not this tokenizer's labels; "
                    "it was trained for another model",
                    "decide.head",
                )

"""One pass of System 1 with a decision model, in the format that its files declare."""

from collections.abc import Sequence
from functools import lru_cache

from bicameral.decision.affinity import pass_affinity
from bicameral.decision.formats import FORMATS
from bicameral.decision.probability import softmax
from bicameral.decision.reader import Read, Reader
from bicameral.decision.types import Distribution, Question
from bicameral.errors import BadRequest, ConfigError
from bicameral.model.calibration import Conditions
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer


class FormatPass:
    def __init__(self, spec: ModelSpec, tokenizer: PromptTokenizer) -> None:
        assert spec.decision_model is not None
        self._model = model = spec.decision_model
        self._spec, self._tokenizer = spec, tokenizer
        self._format, self._ids = FORMATS[model.format], lru_cache(None)(tokenizer.markup_ids)
        self.protocol = model.format
        self.max_options = self.native_options = len(model.codes)
        self._check_tokens()

    def order(self, question: Question) -> Sequence[int]:
        return range(len(question.options))

    def same_prompt(self, question: Question, fitted: Conditions) -> bool:
        return True  # A request cannot change it.

    async def ask(
        self, reader: Reader, question: Question, shown: Sequence[int]
    ) -> tuple[Distribution, None]:
        if len(shown) > self.max_options:
            limit = f"this model has codes for {self.max_options} options, not {len(shown)}"
            raise BadRequest(f"{limit}; use strategy: tournament", "options")
        asked = self._format.ask(question.showing(shown), self._model.codes[: len(shown)])
        tokens = await self._tokenizer.encode_async(asked.prompt)
        if self._model.readout:
            groups = [[row] for row in range(len(shown))]
        else:
            groups = list(map(self._one_token, asked.spellings))
            tokens = tokens.with_affinity(pass_affinity(question, shown, state_first=True))
        labels = list(dict.fromkeys(label for group in groups for label in group))
        found = dict(zip(labels, (await reader.read(Read(tokens, labels))).values, strict=True))
        scores = [max(found[label] for label in group) for group in groups]
        return softmax(scores, self._spec.temperatures.get(question.kind, 1.0)), None

    def _one_token(self, spellings: Sequence[str]) -> list[int]:
        return [ids[0] for ids in map(self._ids, spellings) if len(ids) == 1]

    def _check_tokens(self) -> None:
        model, readout = self._model, self._model.readout
        asked = self._format.ask(Question("noul", "", ("false", "true")), model.codes[:2])
        needed = [*model.codes, *(spellings[0] for spellings in asked.spellings)]
        needed += [readout.marker] if readout and readout.marker else []
        is_other = readout and tuple(self._one_token(model.codes)) != readout.token_ids
        if is_other or len(self._one_token(needed)) < len(needed):
            raise ConfigError(
                "the tokenizer's labels are not those of the model's format", "source"
            )

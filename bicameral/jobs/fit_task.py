"""Makes a task: fits three kinds of answerer, and keeps the one that does best on held-out rows."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from safetensors.numpy import save
from scipy.special import softmax

from bicameral.config.model import ModelConfig
from bicameral.data.labelled_rows import LabelledRow
from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import log_floored
from bicameral.decision.reader import Reader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import BadRequest, PromptTooLong
from bicameral.model.prompt import Tokens
from bicameral.model.spec import ModelSpec
from bicameral.model.tokenizer import PromptTokenizer
from bicameral.tasks.scorer import base_question, classifier_prompt
from bicameral.tasks.task import TASK_VERSION, BiasCorrection, LinearClassifier, Task
from bicameral.training.calibration import fit_correction
from bicameral.training.folds import Mask, held_out
from bicameral.training.linear_classifier import fit_classifier
from bicameral.training.metrics import Floats, score

T = TypeVar("T")
Bar = Callable[[str, int], Callable[[], None]]
"""Starts a progress bar with a title and a total, and gives the call that advances it."""
_COMPARED_ROWS = 100
_MAX_EXAMPLES = 20
_MAX_IN_FLIGHT = 64


class FeatureReader(Reader, Protocol):
    async def features(self, prompt: Tokens, start: int) -> list[float]: ...


class TaskFitter:
    def __init__(
        self,
        reader: FeatureReader,
        model: ModelConfig,
        spec: ModelSpec,
        question: Question,
        rows: list[LabelledRow],
        bar: Bar,
    ) -> None:
        self._reader, self._model, self._spec = reader, model, spec
        self._question, self._rows, self._bar = question, rows, bar
        self._answers = np.array([one.answer for one in rows])
        self._options = len(question.options)
        self._scorer = Scorer(model, replace(spec, temperatures={}))

    async def fit(self, compare: bool) -> tuple[Task, bytes | None]:
        """The task, and its linear classifier's file if it has one."""
        features, answers = await self._features(), self._answers
        advance = self._bar("Fitting the classifier", 6)

        def predict(mask: Mask) -> Floats:
            advance()
            fitted = fit_classifier(features[~mask], answers[~mask], self._options)
            return fitted.probabilities(features[mask])

        by_classifier = held_out(answers, self._options, predict)
        examples, compared = self._split_rows()
        candidates: dict[str, tuple[LinearClassifier | BiasCorrection, Floats]] = {
            "head": (LinearClassifier(), by_classifier[compared])
        }
        skipped = {}
        for method, shown in {"prior": [], "examples": examples}.items() if compare else ():
            try:
                candidates[method] = await self._corrected(method, shown, compared)
            except BadRequest as error:
                skipped[method] = error.message
        scores = {name: score(p, answers[compared]) for name, (_, p) in candidates.items()}
        best = min(scores, key=lambda name: scores[name].log_loss)
        report = {
            "rows": len(answers),
            "chosen": best,
            "held_out": asdict(score(by_classifier, answers) if best == "head" else scores[best]),
            "compared": {name: asdict(one) for name, one in scores.items()},
            "skipped": skipped,
        }
        file = None
        if best == "head":
            tensors = asdict(fit_classifier(features, answers, self._options))
            file = save({key: np.ascontiguousarray(one, "f4") for key, one in tensors.items()})
        advance()
        question, source = self._question, Path(self._model.source)
        return Task(
            version=TASK_VERSION,
            model=str(source.resolve()) if source.is_dir() else self._model.source,
            kind=question.kind,
            question=question.text,
            options=question.options,
            answerer=candidates[best][0],
            report=report,
        ), file

    async def _features(self) -> Floats:
        tokenizer = PromptTokenizer(self._spec)

        async def one_row(one: LabelledRow) -> Floats:
            try:
                prompt, start = classifier_prompt(tokenizer, self._question.text, (one.state,))
                return np.array(await self._reader.features(prompt, start))
            except PromptTooLong as error:
                raise one.row.fault(error.message) from None

        return np.stack(await self._each("Reading rows", self._rows, one_row))

    def _split_rows(self) -> tuple[list[int], list[int]]:
        """Rows to show as examples, as many of each answer, and other rows to compare on."""
        shuffled = np.random.default_rng(0).permutation(len(self._rows)).tolist()
        counts = Counter(self._answers.tolist())
        each = max(1, min(_MAX_EXAMPLES // len(counts), 4, min(counts.values()) // 3))
        by_answer = ([i for i in shuffled if self._answers[i] == answer] for answer in counts)
        examples = {index for indices in by_answer for index in indices[:each]}
        others = [index for index in shuffled if index not in examples]
        return [index for index in shuffled if index in examples], others[:_COMPARED_ROWS]

    async def _corrected(
        self, method: str, examples: list[int], compared: list[int]
    ) -> tuple[BiasCorrection, Floats]:
        info, config = self._scorer.info, self._model.decide
        if examples and info.has_adapter:
            raise BadRequest("a trained head takes no examples")
        plain = BiasCorrection.model_validate(
            {
                "method": method,
                "prompt": self._scorer.prompt_form,
                "readout": None if info.has_adapter else config.readout,
                "strategy": info.strategy,
                "examples": [(self._rows[i].state, self._rows[i].answer) for i in examples],
                "bias": [],
                "temperature": 1,
            }
        )

        async def one_row(index: int) -> list[float]:
            question = replace(self._question, state=(self._rows[index].state,))
            result = await self._scorer.decide(self._reader, base_question(question, plain))
            return list(map(log_floored, result.probabilities))

        logprobs = np.array(await self._each(f"Trying {method}", compared, one_row))
        answers = self._answers[compared]

        def predict(mask: Mask) -> Floats:
            bias, temperature = fit_correction(logprobs[~mask], answers[~mask])
            return np.asarray(softmax(logprobs[mask] / temperature + bias, axis=1))

        bias, temperature = fit_correction(logprobs, answers)
        fitted = plain.model_copy(update={"bias": bias.tolist(), "temperature": temperature})
        return fitted, held_out(answers, self._options, predict)

    async def _each(
        self, title: str, items: Sequence[Any], work: Callable[[Any], Awaitable[T]]
    ) -> list[T]:
        advance, slots = self._bar(title, len(items)), asyncio.Semaphore(_MAX_IN_FLIGHT)

        async def limited(item: Any) -> T:
            async with slots:
                result = await work(item)
            advance()
            return result

        # The first goes alone, to put the shared prefix in the cache.
        return [await limited(items[0]), *await fan_out(map(limited, items[1:]))]

"""Fits a task to the language model in three ways, and keeps the best on held-out rows."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bicameral.config.types import MAX_OPTIONS
from bicameral.data.labelled_rows import MIN_PER_LABEL
from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import log_floored
from bicameral.decision.reader import BackgroundReader, FeatureReader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Question
from bicameral.errors import BadFile, BadRequest, PromptTooLong
from bicameral.model.spec import ModelSpec
from bicameral.tasks.fitting.calibration import fit_correction
from bicameral.tasks.fitting.folds import FOLDS, Mask, held_out
from bicameral.tasks.fitting.linear_classifier import fit_classifier
from bicameral.tasks.fitting.metrics import Floats, Ints, score
from bicameral.tasks.fitting.resources import Resources, compute
from bicameral.tasks.fitting.training_set import HeldOut, TrainingSet
from bicameral.tasks.scorer import base_question, classifier_prompt
from bicameral.tasks.task import Answerer, BiasCorrection, LinearClassifier
from bicameral.tasks.version import TaskVersion

_COMPARED_ROWS = 100
_MAX_EXAMPLES = 20
_READ_AT_ONCE = 32


class ModelFitter:
    def __init__(
        self, data: TrainingSet, resources: Resources, spec: ModelSpec, reader: FeatureReader
    ) -> None:
        self._data, self._resources, self._spec, self._reader = data, resources, spec, reader
        self._options = len(data.options)
        self._scorer = Scorer(resources.model, replace(spec, temperatures={}))

    @classmethod
    async def on(cls, data: TrainingSet, resources: Resources) -> Self:
        if not resources.model.decide.enabled:
            raise BadRequest(f"decisions are turned off for {resources.model.name}", "model")
        spec, reader = await resources.language_model(resources.model.name)
        return await asyncio.to_thread(cls, data, resources, spec, reader)

    def stock(self) -> TaskVersion:
        """The model's own answer, for a task that has no rows to learn from."""
        unbiased = self._correction("prior", []).model_copy(update={"bias": [0.0] * self._options})
        task = self._data.task(self._resources.model.source, self._spec.identity, unbiased, None)
        return TaskVersion.of(task, {}, ())

    async def fit(self, compare: bool) -> tuple[TaskVersion, dict[str, HeldOut]]:
        """The task, and each method's held-out probabilities."""
        data = self._data
        scores_scope = len(data.outside) >= MIN_PER_LABEL and self._options + 2 <= MAX_OPTIONS
        outside = data.outside if scores_scope else ()
        every = await self._features([*data.texts, *outside])
        features = every[: len(data.rows)]
        by_classifier = await compute(self._cross_validate, features)
        examples, compared = self._split_rows()
        answerers: dict[str, Answerer] = {"head": LinearClassifier(scores_scope=scores_scope)}
        found = {"head": HeldOut(compared, by_classifier[compared])}
        skipped = {}
        for method, shown in {"prior": [], "examples": examples}.items() if compare else ():
            try:
                if scores_scope:
                    raise BadRequest("it cannot learn from rows that are out of scope")
                answerers[method], found[method] = await self._corrected(method, shown, compared)
            except BadRequest as error:
                skipped[method] = error.message
        scores = {
            key: score(one.probabilities, data.answers[compared]) for key, one in found.items()
        }
        best = min(scores, key=lambda name: scores[name].log_loss)
        found["head"] = HeldOut(np.arange(len(features)), by_classifier)
        tensors = {}
        if best == "head":
            fitted = await compute(
                fit_classifier, features, data.answers, self._options, data.groups
            )
            tensors = asdict(fitted)
        if scores_scope:
            is_outside = (np.arange(len(every)) >= len(features)).astype(np.int64)
            scope = asdict(await compute(fit_classifier, every, is_outside, 2))
            tensors = {key: np.concatenate([one, scope[key]]) for key, one in tensors.items()}
        report: dict[str, Any] = {
            "compared": {key: asdict(one) for key, one in scores.items()},
            "skipped": skipped,
        }
        model = self._resources.model.source, self._spec.identity
        task = data.task(*model, answerers[best], found[best], **report)
        return TaskVersion.of(task, tensors, [*data.texts, *outside]), found

    def _cross_validate(self, features: Floats) -> Floats:
        answers, groups, done = self._data.answers, self._data.groups, iter(range(FOLDS))

        def predict(mask: Mask) -> Floats:
            self._resources.progress("Fitting the classifier", next(done) / FOLDS)
            fitted = fit_classifier(features[~mask], answers[~mask], self._options, groups[~mask])
            return fitted.probabilities(features[mask])

        return held_out(answers, self._options, predict, groups)

    async def _features(self, texts: Sequence[str]) -> Floats:
        data, tokenizer = self._data, self._scorer.tokenizer

        async def one_row(text: str) -> list[float]:
            try:
                prompt, start = classifier_prompt(tokenizer, data.question, (text,))
                return await self._reader.features(prompt, start)
            except PromptTooLong as error:
                origins = (row.origin for row in data.rows if row.state == text)
                origin = next(origins, f"a row labelled {data.none_label}")
                raise BadFile(f"{origin}: {error.message}") from None

        return await self._each("Reading rows", [tokenizer.text_prefix], texts, one_row)

    def _split_rows(self) -> tuple[list[int], Ints]:
        """Rows to show as examples, as many of each answer, and unlike rows to compare on."""
        answers, groups = self._data.answers, self._data.groups
        shuffled = np.random.default_rng(0).permutation(len(answers)).tolist()
        counts = Counter(answers.tolist())
        each = max(1, min(_MAX_EXAMPLES // len(counts), 4, min(counts.values()) // 3))
        by_answer = ([i for i in shuffled if answers[i] == answer] for answer in counts)
        examples = {index for indices in by_answer for index in indices[:each]}
        shown = {groups[index] for index in examples}
        others = [index for index in shuffled if groups[index] not in shown]
        if len(others) < FOLDS:  # The examples' groups hold nearly every row.
            others = [index for index in shuffled if index not in examples]
        return [index for index in shuffled if index in examples], np.array(others[:_COMPARED_ROWS])

    def _correction(self, method: str, examples: list[int]) -> BiasCorrection:
        info, rows = self._scorer.info, self._data.rows
        if examples and info.has_adapter:
            raise BadRequest("a trained head takes no examples")
        return BiasCorrection.model_validate(
            {
                "method": method,
                "prompt": self._scorer.prompt_form,
                "prompt_version": info.prompt_version,
                "readout": None if info.has_adapter else info.readout,
                "strategy": info.strategy,
                "examples": [(rows[i].state, rows[i].answer) for i in examples],
                "bias": [],
                "temperature": 1,
            }
        )

    async def _corrected(
        self, method: str, examples: list[int], compared: Ints
    ) -> tuple[BiasCorrection, HeldOut]:
        data, plain = self._data, self._correction(method, examples)
        reader = BackgroundReader(self._reader)

        async def one_row(text: str) -> list[float]:
            question = Question(data.kind, data.question, data.options, (text,))
            result = await self._scorer.decide(reader, base_question(question, plain))
            return list(map(log_floored, result.probabilities))

        facts = [data.kind, data.options, plain, self._resources.model.decide, self._spec.profile]
        texts = [data.texts[index] for index in compared]
        logprobs = await self._each(f"Trying {method}", facts, texts, one_row)
        answers = data.answers[compared]

        def predict(mask: Mask) -> Floats:
            bias, temperature = fit_correction(logprobs[~mask], answers[~mask])
            return np.asarray(softmax(logprobs[mask] / temperature + bias, axis=1))

        bias, temperature = fit_correction(logprobs, answers)
        fitted = plain.model_copy(update={"bias": bias.tolist(), "temperature": temperature})
        probabilities = held_out(answers, self._options, predict, data.groups[compared])
        return fitted, HeldOut(compared, probabilities)

    async def _each(
        self,
        stage: str,
        facts: list[Any],
        texts: Sequence[str],
        work: Callable[[str], Coroutine[Any, Any, list[float]]],
    ) -> Floats:
        async def several(some: Sequence[str]) -> list[list[float]]:
            # The first goes alone, to put the shared prefix in the cache.
            return [await work(some[0]), *await fan_out(map(work, some[1:]))]

        model = self._resources.model.source, self._spec.fingerprint
        facts = [stage, *model, self._data.question, *facts]
        found = await self._resources.features(stage, facts, texts, several, _READ_AT_ONCE)
        return found.astype(np.float64)

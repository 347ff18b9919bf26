"""`prior` and `examples`: the model's own answer, with a bias for each option and a temperature."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bicameral.config.types import PromptVersion, Strategy
from bicameral.config.validation import FileSchema, validate
from bicameral.decision.probability import log_floored, softmax
from bicameral.decision.reader import BackgroundReader
from bicameral.decision.readouts import ReadoutName
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Example, Question
from bicameral.errors import BadRequest
from bicameral.tasks.classifiers.protocol import (
    Classifier,
    EncodedText,
    Fitted,
    ModelInput,
    Prediction,
    Tensors,
    above_chance,
)
from bicameral.tasks.task import Task

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Resources
    from bicameral.tasks.fitting.training_set import TrainingSet


class Correction(FileSchema):
    """How the model is asked, and what is done to its answer."""

    prompt: str
    """`chat` or `plain`, or `head` with the digest of a decision adapter's file."""
    prompt_files: str | None = None
    """None if it was fitted before this was recorded."""
    prompt_version: PromptVersion = 1
    readout: ReadoutName | None = None
    """None for a decision adapter."""
    strategy: Strategy
    examples: list[tuple[str, int]]
    bias: list[float]
    temperature: Annotated[float, Field(gt=0)]

    @classmethod
    def none(cls, scorer: Scorer, options: int, examples: Sequence[tuple[str, int]] = ()) -> Self:
        """Asks as the model's settings say, and leaves its answer as it is."""
        info = scorer.info
        if examples and info.is_trained:
            raise BadRequest("a trained head takes no examples")
        return cls(
            prompt=scorer.prompt_form,
            prompt_files=info.prompt_files,
            prompt_version=info.prompt_version,
            readout=None if info.is_trained else info.readout,
            strategy=info.strategy,
            examples=list(examples),
            bias=[0.0] * options,
            temperature=1,
        )

    def ask(self, question: Question) -> Question:
        return replace(
            question,
            examples=tuple(Example((state,), answer) for state, answer in self.examples),
            strategy=self.strategy,
            readout=self.readout,
            layout="question_first" if self.readout else None,
            task=None,
        )


@dataclass(frozen=True)
class PriorClassifier(Classifier[ModelInput]):
    method = "prior"
    features = "model"

    correction: Correction

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        from scipy import special

        from bicameral.tasks.fitting.calibration import fit_correction
        from bicameral.tasks.fitting.folds import Mask, held_out
        from bicameral.tasks.fitting.held_out import HeldOut

        if data.teaches_scope:
            raise BadRequest("it cannot learn from rows that are out of scope")
        model = await resources.language_model()
        example_rows, rows = data.examples_and_trial_rows
        examples = [(data.texts[i], data.rows[i].answer) for i in example_rows if cls.shows_rows]
        plain = Correction.none(model.scorer, len(data.options), examples)

        async def one_row(text: str) -> list[float]:
            question = plain.ask(Question(data.kind, data.question, data.options, (text,)))
            result = await model.scorer.decide(BackgroundReader(model.reader), question)
            return list(map(log_floored, result.probabilities))

        facts = [data.question, data.kind, data.options, plain, model.config.decide]
        facts.append(model.spec.profile)
        texts, answers = [data.texts[index] for index in rows], data.answers[rows]
        logprobs = await resources.model_features(f"Trying {cls.method}", facts, texts, one_row)

        def predict(held: Mask) -> NDArray[np.float64]:
            bias, temperature = fit_correction(logprobs[~held], answers[~held])
            return np.asarray(special.softmax(logprobs[held] / temperature + bias, axis=1))

        bias, temperature = fit_correction(logprobs, answers)
        correction = plain.model_copy(update={"bias": bias.tolist(), "temperature": temperature})
        probabilities = held_out(answers, len(data.options), predict, data.groups[rows])
        return Fitted(cls(correction), HeldOut(rows, probabilities))

    @classmethod
    async def without_rows(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        """The model's own answer, for a task that has nothing to learn from."""
        model = await resources.language_model()
        return Fitted(cls(Correction.none(model.scorer, len(data.options))), None)

    async def predict_proba(self, given: ModelInput, /) -> Prediction:
        correction = self.correction
        scorer = given.scorer(correction.prompt_version)
        own = await scorer.decide(given.reader, correction.ask(given.question))
        pairs = zip(own.probabilities, correction.bias, strict=True)
        probabilities = softmax([log_floored(p) / correction.temperature + b for p, b in pairs])
        warning = None
        if correction.prompt_files not in (None, scorer.info.prompt_files):
            warning = "it was fitted with another chat template or adapter; fit it again"
        return Prediction(probabilities, 1 - above_chance(probabilities), own.adaptation, warning)

    def save(self) -> tuple[dict[str, Any], Tensors]:
        return self.correction.model_dump(mode="json"), {}

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        correction, count = validate(Correction, task.answerer.model_dump()), len(task.options)
        answers = {answer for _, answer in correction.examples}
        if len(correction.bias) != count or not answers <= set(range(count)):
            raise BadRequest("the bias or the examples do not fit the options")
        return cls(correction)

    @property
    def shown_texts(self) -> list[str]:
        return [text for text, _ in self.correction.examples]

    def without(self, texts: Set[str], encoded: Sequence[EncodedText]) -> Self:
        if texts.isdisjoint(self.shown_texts):
            return self
        kept = [example for example in self.correction.examples if example[0] not in texts]
        return replace(self, correction=self.correction.model_copy(update={"examples": kept}))

    def prompt_problem(self, prompt_form: str) -> str | None:
        if self.correction.prompt == prompt_form:
            return None
        fitted = f"was fitted to the {self.correction.prompt} prompt"
        return f"{fitted}, and this model now has the {prompt_form} one; fit it again"


class ExamplesClassifier(PriorClassifier):
    """The same, with a few rows shown as examples in the prompt."""

    method = "examples"
    shows_rows = True

"""`head`: a linear classifier on the language model's hidden states. It runs in vLLM's worker."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from bicameral.config.types import MAX_OPTIONS
from bicameral.config.validation import FileSchema, validate
from bicameral.decision.probability import softmax
from bicameral.decision.reader import Pooling, Read
from bicameral.decision.types import State, state_size
from bicameral.errors import BadFile, BadRequest, PromptTooLong
from bicameral.model.prompt import Markup, Prompt, Tokens
from bicameral.model.tokenizer import PromptTokenizer, off_loop_if_long
from bicameral.tasks.classifiers.protocol import (
    Classifier,
    Fitted,
    ModelInput,
    Prediction,
    Tensors,
    above_chance,
    check_linear,
)
from bicameral.tasks.task import Task

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Resources
    from bicameral.tasks.fitting.training_set import TrainingSet


class _Fields(FileSchema):
    scores_scope: bool = False


@dataclass(frozen=True)
class HeadClassifier(Classifier[ModelInput]):
    method = "head"
    features = "model"
    single_read = True
    needs_hidden_states = True

    options: int
    scores_scope: bool
    """Whether two more outputs follow the options': the scores of in scope and of out of scope."""
    tensors: Tensors
    """`weight` [outputs, 2 x width] and `bias` [outputs]."""

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        from bicameral.tasks.fitting.folds import FOLDS, Mask, held_out
        from bicameral.tasks.fitting.held_out import HeldOut
        from bicameral.tasks.fitting.linear_classifier import fit_classifier

        options, answers = len(data.options), data.answers
        outside = data.outside if data.teaches_scope else ()
        every = await _hidden_states(data, [*data.texts, *outside], resources)
        inside, advance = every[: len(answers)], resources.counter("Fitting the classifier")

        def predict(held: Mask) -> NDArray[np.float64]:
            fitted = fit_classifier(inside[~held], answers[~held], options, data.groups[~held])
            advance(1 / (FOLDS + 1))
            return fitted.probabilities(inside[held])

        def fit() -> Fitted:
            probabilities = held_out(answers, options, predict, data.groups)
            tensors = asdict(fit_classifier(inside, answers, options, data.groups))
            if outside:
                is_outside = (np.arange(len(every)) >= len(inside)).astype(np.int64)
                scope = asdict(fit_classifier(every, is_outside, 2))
                tensors = {key: np.concatenate([one, scope[key]]) for key, one in tensors.items()}
            classifier = cls(options, bool(outside), tensors)
            return Fitted(classifier, HeldOut(np.arange(len(inside)), probabilities), outside)

        return await resources.compute(fit)

    async def predict_proba(self, given: ModelInput, /) -> Prediction:
        question, tokenizer = given.question, given.scorer(1).tokenizer
        tokenize = partial(classifier_prompt, tokenizer, question.text, question.state)
        prompt, start = await off_loop_if_long(state_size(question.state), tokenize)
        # The worker writes the classifier's scores over the logits of the first token ids.
        pooling = Pooling(start, given.digest, given.weights)
        read = await given.reader.read(Read(prompt, list(range(self._outputs)), pooling=pooling))
        probabilities = softmax(read.values[: self.options])
        in_scope = softmax(read.values[self.options :])[0] if self.scores_scope else 1.0
        return Prediction(probabilities, 1 - in_scope * above_chance(probabilities))

    def save(self) -> tuple[dict[str, Any], Tensors]:
        return {"scores_scope": self.scores_scope}, self.tensors

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        fields = validate(_Fields, task.answerer.model_dump())
        loaded = cls(len(task.options), fields.scores_scope, tensors)
        if loaded._outputs > MAX_OPTIONS:
            raise BadRequest("has too many options to score the scope too")
        return loaded

    def check_tensors(self) -> None:
        check_linear(self.tensors, self._outputs)

    @property
    def _outputs(self) -> int:
        return self.options + 2 if self.scores_scope else self.options


def classifier_prompt(
    tokenizer: PromptTokenizer, question: str, state: State
) -> tuple[Tokens, int]:
    """The prompt, and the position from which hidden states are averaged. It lists no options.

    Stored classifiers depend on this text, so a change of it is a new version of the task format.
    """
    opening: Prompt = [Markup(tokenizer.text_prefix), f"Question: {question}\nText:"]
    prompt = tokenizer.encode([*opening, " ", *state, "\nAnswer:"])
    return prompt, min(len(tokenizer.encode(opening).ids), len(prompt.ids) - 1)


async def _hidden_states(
    data: "TrainingSet", texts: Sequence[str], resources: "Resources"
) -> NDArray[np.float64]:
    model = await resources.language_model()
    tokenizer = model.scorer.tokenizer

    async def one_row(text: str) -> list[float]:
        try:
            return await model.reader.features(
                *classifier_prompt(tokenizer, data.question, (text,))
            )
        except PromptTooLong as error:
            origins = (row.origin for row in data.rows if row.state == text)
            origin = next(origins, f"a row labelled {data.none_label}")
            raise BadFile(f"{origin}: {error.message}") from None

    facts = [data.question, tokenizer.text_prefix]
    return await resources.model_features("Reading rows", facts, texts, one_row)

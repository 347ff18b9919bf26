"""What a kind of classifier must offer, and what it is given.

Routers import every kind, and must start quickly. So a kind imports scikit-learn only in `fit`.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from bicameral.config.types import PromptVersion
from bicameral.decision.reader import Reader
from bicameral.decision.system1 import Scorer
from bicameral.decision.types import Distribution, Question
from bicameral.errors import BadRequest
from bicameral.tasks.task import Task

if TYPE_CHECKING:
    from bicameral.tasks.fitting.held_out import HeldOut
    from bicameral.tasks.fitting.resources import Resources
    from bicameral.tasks.fitting.training_set import TrainingSet

Input = TypeVar("Input", contravariant=True)
Tensors = Mapping[str, NDArray[Any]]
Vector = NDArray[np.float32]


@dataclass(frozen=True)
class EncodedText:
    """The input of a kind whose features are `encoder`."""

    text: str
    vector: Vector


@dataclass(frozen=True)
class ModelInput:
    """The input of a kind whose features are `model`."""

    question: Question
    """With the task's own question and options, and the text as its state."""
    scorer: Callable[[PromptVersion], Scorer]
    """Gives the model's uncalibrated System 1, for a prompt version."""
    reader: Reader
    digest: str
    weights: bytes | None
    """The version's file, if the engine has asked for it."""


@dataclass(frozen=True)
class Prediction:
    probabilities: Distribution
    """In the order of the task's options."""
    out_of_scope: float
    adaptation: str = "native"
    warning: str | None = None
    """Why it cannot be trusted on the model as that is now."""


@dataclass(frozen=True)
class Fitted:
    classifier: "Classifier[Any]"
    held_out: "HeldOut | None"
    outside: Sequence[str] = ()
    """The out-of-scope texts that it has learnt from."""
    pool: Sequence[str] = ()
    """The unlabelled texts that it has learnt from."""
    report: Mapping[str, Any] = field(default_factory=dict)


class Classifier(Protocol[Input]):
    method: ClassVar[str]
    """Its name in task.json."""
    features: ClassVar[Literal["encoder", "model"]]
    """What it learns from, and so where it runs: in the Router, or in System1."""
    shows_rows: ClassVar[bool] = False
    """Whether its prompt holds some of the task's rows."""
    needs_hidden_states: ClassVar[bool] = False
    single_read: ClassVar[bool] = False
    """Whether it takes one read of the model, however many options there are."""
    takes_sets: ClassVar[bool] = False
    """Whether it can answer a `multilabel`."""

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        """Raises BadRequest if this kind does not suit the data or the model."""

    async def predict_proba(self, given: Input, /) -> Prediction: ...

    def save(self) -> tuple[dict[str, Any], Tensors]:
        """Its fields for task.json's `answerer`, and its tensors for head.safetensors."""

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        """The inverse of `save`. Raises BadRequest if its fields do not fit the task."""

    def check_tensors(self) -> None:
        """Raises BadRequest if tensors that came from outside do not fit the task."""
        return

    @property
    def shown_texts(self) -> list[str]:
        """The rows that its prompt holds."""
        return []

    @property
    def embedding_width(self) -> int | None:
        """That of the rows' embeddings, if it keeps any."""
        return None

    def without(self, texts: Set[str], encoded: Sequence[EncodedText]) -> Self:
        """With nothing left of these rows but what its weights have learnt. Itself, if none is."""
        return self

    def prompt_problem(self, prompt_form: str) -> str | None:
        """Why it cannot run on a model that is prompted in this form, if it cannot."""
        return None


def check_linear(tensors: Tensors, outputs: int) -> None:
    """Checks `weight` [outputs, any width] and `bias` [outputs]."""
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if shapes.get("bias") != (outputs,) or shapes.get("weight", ())[:-1] != (outputs,):
        needed = f"a finite weight and bias for each of {outputs} options"
        raise BadRequest(f"has {shapes}; this task needs {needed}", "weights")


def above_chance(probabilities: Distribution) -> float:
    """0 if the options are equally likely, and 1 if one is certain."""
    count = len(probabilities)
    return max(0.0, (count * max(probabilities) - 1) / (count - 1))

"""`stages`: stands where a classifier would, in a version whose first stage is a language model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from bicameral.errors import BadRequest
from bicameral.tasks.classifiers.protocol import Classifier, Fitted, ModelInput, Prediction, Tensors
from bicameral.tasks.task import Task

if TYPE_CHECKING:
    from bicameral.tasks.fitting.resources import Resources
    from bicameral.tasks.fitting.training_set import TrainingSet


@dataclass(frozen=True)
class NoClassifier(Classifier[ModelInput]):
    """It learns nothing, and finds every option equally likely."""

    method = "stages"
    features = "model"

    options: int

    @classmethod
    async def fit(cls, data: "TrainingSet", resources: "Resources") -> Fitted:
        return Fitted(cls(len(data.options)), None)

    async def predict_proba(self, given: ModelInput, /) -> Prediction:
        return Prediction([1 / self.options] * self.options, out_of_scope=1)

    def save(self) -> tuple[dict[str, Any], Tensors]:
        return {}, {}

    @classmethod
    def load(cls, task: Task, tensors: Tensors) -> Self:
        if task.stages is None:
            raise BadRequest("has the method 'stages', and lists none")
        return cls(len(task.options))

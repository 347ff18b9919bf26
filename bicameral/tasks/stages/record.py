"""A version's stages, as task.json holds them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import Field

from bicameral.config.decide import EarlyExit
from bicameral.config.steering import SteeringFields
from bicameral.config.types import PromptVersion, Shortlist, Strategy
from bicameral.config.validation import FileSchema
from bicameral.decision.narrowing import Weights
from bicameral.decision.readouts import ReadoutName
from bicameral.errors import BadRequest
from bicameral.model.identity import Identity


class FittedStage(FileSchema):
    """A stage in which a language model answers, with every default filled in."""

    stage: Literal["model", "thinking"]
    model: str
    """The source."""
    name: str
    """Its name in the config, which tells two models of one source apart."""
    fitted_with: Identity
    conditions: dict[str, Any] = Field(default={})
    """The settings of the config that its answers depend on."""
    threshold: float | None = None
    """None if it is the first stage."""
    shortlist: Shortlist = 0
    examples: Annotated[int, Field(ge=0)] = 0
    weights: Weights = Weights()
    # Of a model stage. `readout` is None for a decision adapter.
    prompt_version: PromptVersion | None = None
    readout: ReadoutName | None = None
    strategy: Strategy | None = None
    # Of a thinking stage.
    think_budget: Annotated[int, Field(ge=0)] | None = None
    early_exit: EarlyExit | None = None
    steering: SteeringFields = SteeringFields()
    nowait: bool = False

    def mismatch(self, loaded: Identity, conditions: dict[str, Any]) -> str | None:
        """A warning if the model is not as it was at the fit."""
        subject = f"its {self.stage} stage was fitted"
        if loaded != self.fitted_with:
            return f"{subject} {self.fitted_with.change_to(loaded, self.model)}"
        keys = self.conditions.keys() | conditions.keys()
        if changed := [key for key in keys if self.conditions.get(key) != conditions.get(key)]:
            return f"{subject} with another {min(changed)} of {self.name}; fit it again"
        return None


class StageRecord(FileSchema):
    """The stages after the encoder's, or all of them if the version has no encoder."""

    stages: Annotated[list[FittedStage], Field(min_length=1, max_length=2)]
    examples: list[tuple[str, int]] = Field(default=[])
    """Labelled rows to show. The tensor `examples` has their embeddings."""
    usual_similarity: Annotated[float, Field(gt=0, le=1)] = 1
    """Nine in ten rows were at least this similar to another."""

    def out_of_scope(self, distance: float) -> float:
        """Zero for a text that is as near to the rows as they are to each other.

        The encoder's own measure would outweigh all that the later stages add to a score.
        """
        return max(0.0, 1 - (1 - distance) / self.usual_similarity)

    def check(self, options: int, features: str, tensors: Mapping[str, NDArray[Any]]) -> None:
        """Raises BadRequest unless it fits a task with those options, features and tensors."""
        names = [stage.stage for stage in self.stages]
        first = [features != "encoder" and index == 0 for index in range(len(names))]
        if names != sorted(set(names)) or first != [s.threshold is None for s in self.stages]:
            raise BadRequest("are out of order, or a later one has no threshold", "stages")
        biases = {len(stage.weights.bias) for stage in self.stages}
        if not biases <= {0, options} or not all(0 <= a < options for _, a in self.examples):
            raise BadRequest("have a bias or examples that do not fit the options", "stages")
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        needed = len(self.examples), *shapes.get("weight", ())[1:]
        if self.examples and shapes.get("examples") != needed:
            raise BadRequest("needs an embedding for each of the stages' examples", "weights")

"""One entry of `models`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from bicameral.config.autoscaling import EngineAutoscaling
from bicameral.config.decide import DecideConfig
from bicameral.config.engine_flags import SIZE_FLAGS, checked_flags
from bicameral.config.steering import SteeringConfig
from bicameral.config.types import Name, Probability, Section

_DEFAULT_BATCH = 256
_MAX_DEFAULT_BATCH = 1024
_BATCH_PER_CPU_RANK = 128


class ProfileConfig(Section):
    """Overrides of what the model's family implies."""

    family: Name | None = None
    prefix: str | None = None
    image: Name | None = None
    thinks: bool | None = None
    think_start: Name | None = None
    think_end: Name | None = None
    after_thought: str | None = None


class SamplingConfig(Section):
    """Defaults over the model's own, for the requests that leave them out."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=0)] | None = None
    min_p: Probability | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None


TokenSequence = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]


class ChatConfig(Section):
    stop: tuple[Name | TokenSequence, ...] = ()
    starts_in_thought: bool = False
    finish_thinking: bool = False
    closing_phrase: str = "\n"
    return_token_ids: bool = False


def generating_seats(batch_size: int) -> int:
    """How many of a batch may be generating. The rest are kept for reads, which take one step."""
    return batch_size - batch_size // 16


class ModelConfig(Section):
    source: Name
    name: Name = Field(default_factory=lambda fields: fields.get("source", ""))
    aliases: tuple[Name, ...] = ()
    gpus_per_replica: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    cpu_threads: Annotated[int, Field(ge=1)] | None = None
    cpu_weights: Literal["auto", "float32"] = "auto"
    autoscaling: EngineAutoscaling = EngineAutoscaling()
    queue_factor: Annotated[float, Field(ge=1)] = 4
    max_wait_s: Annotated[float, Field(gt=0)] = 30
    engine: Annotated[dict[str, Any], AfterValidator(checked_flags)] = Field(default={})
    profile: ProfileConfig = ProfileConfig()
    decide: DecideConfig = DecideConfig()
    sampling: SamplingConfig = SamplingConfig()
    chat: ChatConfig = ChatConfig()
    steering: SteeringConfig = SteeringConfig()

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        gpus = self.gpus_per_replica
        if gpus not in ("auto", 0, self.ranks) and not (self.ranks == 1 and float(gpus) < 1):
            choices = "a fraction, 1" if self.ranks == 1 else f"{self.ranks} (one for each rank)"
            raise ValueError(f"gpus_per_replica must be {choices}, 0 or auto")
        return self

    @property
    def batch_size(self) -> int:
        """`max_num_seqs`, or an estimate of it, since vLLM's default depends on the device."""
        return int(self.engine.get("max_num_seqs", _DEFAULT_BATCH))

    @property
    def max_batch_size(self) -> int:
        """The most that vLLM may choose, on any device."""
        largest = max(_MAX_DEFAULT_BATCH, _BATCH_PER_CPU_RANK * self.ranks)
        doubled = self.engine.get("performance_mode") == "throughput"
        return int(self.engine.get("max_num_seqs", largest * (2 if doubled else 1)))

    @property
    def eager_on_cpu(self) -> bool:
        """Compiling adds minutes to every start on CPU, so it must be asked for."""
        return bool(self.engine.get("enforce_eager", "compilation_config" not in self.engine))

    @property
    def shares_gpu(self) -> bool:
        return self.gpus_per_replica != "auto" and 0 < self.gpus_per_replica < 1

    def thoughts_within(self, batch_size: int) -> int:
        return self.decide.max_thoughts or max(1, batch_size // 2)

    @property
    def spans_nodes(self) -> bool:
        """Whether the ranks are Ray actors. Otherwise they are processes beside the replica."""
        staged = self.engine.get("pipeline_parallel_size", 1) > 1
        default = "ray" if staged and self.engine.get("data_parallel_size", 1) == 1 else "mp"
        return bool(self.engine.get("distributed_executor_backend", default) == "ray")

    @property
    def ranks(self) -> int:
        """How many devices one replica spans."""
        return math.prod(self.engine.get(size, 1) for size in SIZE_FLAGS)

    @property
    def lora_modules(self) -> list[dict[str, Any]]:
        """Every adapter that the engine serves, with the decision adapter last."""
        modules = list(self.engine.get("lora_modules") or [])
        if (head := self.decide.head) and head.adapter:
            modules.append({"name": head.name, "path": str(head.adapter)})
        return modules

    @property
    def adapter_names(self) -> list[str]:
        return [module["name"] for module in self.lora_modules]

    @property
    def own_names(self) -> set[str]:
        """The names by which a task or a steering file may refer to this model."""
        return {self.source, str(Path(self.source).resolve()), self.name, *self.aliases}

    @property
    def served_names(self) -> list[str]:
        return [self.name, *self.aliases, *self.adapter_names]

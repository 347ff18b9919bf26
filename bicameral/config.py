"""The `args` of serve_config.yaml, as one frozen tree that refuses unknown keys."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from bicameral.errors import ConfigError, NotFound, field_path
from bicameral.passthrough import SIZE_FLAGS, checked_flags

DEFAULT_MODEL_ALIAS = "jev-latest"
STRENGTH_SUFFIX = "_intv="
"""ReflCtrl's clients put a steering strength in the model's name, after this."""
MEBIBYTE = 1 << 20
_USUAL_BATCH = 256
_MAX_DEFAULT_BATCH = 1024
_BATCH_FOR_A_CPU_RANK = 128

Strategy = Literal["single", "tournament", "permute"]
Readout = Literal["letters", "names"]
Layout = Literal["auto", "question_first", "state_first"]
TournamentMerge = Literal["odds", "jev"]
Component = Literal["attention", "mlp"]
ThinkingMode = Literal["off", "auto", "on"]

Name = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0)]
LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


def _spell_switch(value: object) -> object:
    """YAML reads a bare `on` or `off` as a boolean."""
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else value


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class HeadConfig(Section):
    adapter: LocalPath | None = None
    merged_head: LocalPath | None = None
    name: Name = "jev-decision"
    no_moe_lora: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.adapter is None) == (self.merged_head is None):
            raise ValueError("set exactly one of adapter and merged_head")
        if self.merged_head and (self.no_moe_lora or "name" in self.model_fields_set):
            raise ValueError("name and no_moe_lora apply to an adapter, not to merged_head")
        return self


class DecideConfig(Section):
    enabled: bool = True
    head: HeadConfig | None = None
    calibration: LocalPath | None = None
    tasks: LocalPath | None = None
    prompt: Literal["chat", "plain"] = "chat"
    readout: Readout = "letters"
    layout: Layout = "auto"
    prune_below: Annotated[float, Field(ge=0, lt=1)] = 1e-4
    strategy: Strategy | None = None
    tournament_merge: TournamentMerge | None = None
    system2: bool | None = None
    thinking: Annotated[ThinkingMode, BeforeValidator(_spell_switch)] = "off"
    threshold: Share = 0.8
    mix: Share = 0.5
    think_budget: Annotated[int, Field(ge=0)] | None = None
    max_thoughts: Annotated[int, Field(ge=1)] | None = None
    instruction: Name = (
        "Think it through carefully. Then end with one last line of the form Answer: (X), "
        "where X is the label of your choice."
    )

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        given = self.model_fields_set
        if not self.enabled and (unused := given - {"enabled"}):
            raise ValueError(f"{min(unused)} has no effect with enabled: false")
        if self.head and (unused := given & {"prompt", "readout", "layout", "prune_below"}):
            raise ValueError(f"{min(unused)} applies to a stock model, not to a trained head")
        if self.system2 is False and self.thinking != "off":
            raise ValueError("thinking needs system2")
        return self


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
    min_p: Share | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None


TokenSequence = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]


class ChatConfig(Section):
    stop: tuple[Name | TokenSequence, ...] = ()
    starts_in_thought: bool = False
    finish_thinking: bool = False
    closing_phrase: str = "\n"
    return_token_ids: bool = False


class SteeringFields(Section):
    """A request's `steering`, and the operator's defaults for it."""

    model_config = ConfigDict(strict=True)

    direction: Name | None = None
    # Far past any use, and short of overflowing into cache blocks that others will reuse.
    strength: Annotated[float, Field(ge=-1000, le=1000)] | None = None
    type: str | None = None
    layers: str | None = None
    component: Literal[Component, "both"] | None = None
    step_begin_only: bool | None = None
    normalize: bool | None = None


class SteeringConfig(Section):
    directions: dict[Name, LocalPath] = {}
    defaults: SteeringFields = SteeringFields()
    split_delimiters: bool = False
    probe: LocalPath | None = None
    heads: LocalPath | None = None
    head_mode: Literal["disable", "modify"] = "disable"
    nowait: bool = False
    nowait_bias: float | None = None
    nowait_scope: Literal["thought", "reply"] = "thought"

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        needs = {"probe": "directions", "split_delimiters": "directions", "head_mode": "heads"}
        for key in self.model_fields_set & needs.keys():
            if not getattr(self, needs[key]):
                raise ValueError(f"{key} has no effect without {needs[key]}")
        return self


class Autoscaling(Section):
    """Ray Serve's keys of the same names."""

    min_replicas: Annotated[int, Field(ge=1)] = 1
    max_replicas: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    target_ongoing_requests: Annotated[float, Field(gt=0)] | None = None
    upscale_delay_s: Annotated[float, Field(ge=0)] = 30
    downscale_delay_s: Annotated[float, Field(ge=0)] = 600
    look_back_period_s: Seconds = 30

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas != "auto" and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is below min_replicas")
        return self


class EngineAutoscaling(Autoscaling):
    min_replicas: Annotated[int, Field(ge=0)] = 1


class GraphAutoscaling(Section):
    router: Autoscaling = Autoscaling()
    system1: Autoscaling = Autoscaling()
    system2: Autoscaling = Autoscaling()


class Timeouts(Section):
    load_s: Seconds = 600
    stall_s: Seconds = 120
    drain_s: Seconds = 3600


class ModelConfig(Section):
    source: Name
    name: Name = Field(default_factory=lambda fields: fields.get("source", ""))
    aliases: tuple[Name, ...] = ()
    gpus_per_replica: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    cpu_threads: Annotated[int, Field(ge=1)] | None = None
    cpu_weights: Literal["auto", "float32"] = "auto"
    autoscaling: EngineAutoscaling = EngineAutoscaling()
    queue_factor: Annotated[float, Field(ge=1)] = 4
    engine: Annotated[dict[str, Any], AfterValidator(checked_flags)] = {}
    profile: ProfileConfig = ProfileConfig()
    decide: DecideConfig = DecideConfig()
    sampling: SamplingConfig = SamplingConfig()
    chat: ChatConfig = ChatConfig()
    steering: SteeringConfig = SteeringConfig()

    @model_validator(mode="after")
    def _placeable(self) -> Self:
        gpus = self.gpus_per_replica
        if gpus not in ("auto", 0, self.ranks) and not (self.ranks == 1 and float(gpus) < 1):
            choices = "a fraction, 1" if self.ranks == 1 else f"{self.ranks} (one for each rank)"
            raise ValueError(f"gpus_per_replica must be {choices}, 0 or auto")
        return self

    @property
    def batch_size(self) -> int:
        """Without the flag, vLLM's own choice is known only on the device, and is near this."""
        return int(self.engine.get("max_num_seqs", _USUAL_BATCH))

    @property
    def max_batch_size(self) -> int:
        """The most that vLLM may choose, on any device."""
        largest = max(_MAX_DEFAULT_BATCH, _BATCH_FOR_A_CPU_RANK * self.ranks)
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
        usual = "ray" if staged and self.engine.get("data_parallel_size", 1) == 1 else "mp"
        return bool(self.engine.get("distributed_executor_backend", usual) == "ray")

    @property
    def ranks(self) -> int:
        """How many devices one replica spans."""
        return math.prod(self.engine.get(size, 1) for size in SIZE_FLAGS)

    @property
    def lora_modules(self) -> list[dict[str, Any]]:
        """Every adapter that the engine serves, the decision head's last."""
        modules = list(self.engine.get("lora_modules") or [])
        if (head := self.decide.head) and head.adapter:
            modules.append({"name": head.name, "path": str(head.adapter)})
        return modules

    @property
    def adapter_names(self) -> list[str]:
        return [module["name"] for module in self.lora_modules]

    @property
    def own_names(self) -> set[str]:
        """What a file that was made for this model may call it."""
        return {self.source, str(Path(self.source).resolve()), self.name, *self.aliases}

    @property
    def served_names(self) -> list[str]:
        return [self.name, *self.aliases, *self.adapter_names]


class MediaConfig(Section):
    allowed_hosts: tuple[Annotated[Name, AfterValidator(str.lower)], ...] = ()
    max_image_bytes: Annotated[int, Field(ge=1)] = 20 * MEBIBYTE
    max_image_pixels: Annotated[int, Field(ge=1)] = 50_000_000


class Config(Section):
    version: Literal[1] = 1
    models: Annotated[tuple[ModelConfig, ...], Field(min_length=1)]
    media: MediaConfig = MediaConfig()
    require_api_key: bool = False
    max_body_bytes: Annotated[int, Field(ge=1)] = 64 * MEBIBYTE
    cors_origins: tuple[Annotated[str, Field(pattern=r"^(\*|https?://[^/\sA-Z]+)$")], ...] = ()
    autoscaling: GraphAutoscaling = GraphAutoscaling()
    router_on_head: bool = True
    timeouts: Timeouts = Timeouts()

    @field_validator("models")
    @classmethod
    def _distinct_names(cls, models: tuple[ModelConfig, ...]) -> tuple[ModelConfig, ...]:
        names = Counter(name for model in models for name in model.served_names)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"the name {repeated[0]!r} is used twice")
        if any(STRENGTH_SUFFIX in name for name in names):
            raise ValueError(f"a name cannot contain {STRENGTH_SUFFIX}")
        if any(DEFAULT_MODEL_ALIAS in model.served_names for model in models[1:]):
            raise ValueError(f"{DEFAULT_MODEL_ALIAS!r} always means the first model")
        return models

    def find_model(self, name: str | None) -> ModelConfig:
        name = name and name.partition(STRENGTH_SUFFIX)[0]
        if name is None or name == DEFAULT_MODEL_ALIAS:
            return self.models[0]
        for model in self.models:
            if name in model.served_names:
                return model
        served = ", ".join(model.name for model in self.models)
        raise NotFound(f"no model is named {name[:200]!r}; this server has {served}", "model")


def parse_config(args: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(args)
    except ValidationError as error:
        faults = [
            f"{field_path(fault['loc'])}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
            # Both only echo a fault that is listed on its own.
            if fault["type"] != "default_factory_not_called"
            and not (fault["type"] == "too_short" and error.error_count() > 1)
        ]
        raise ConfigError("; ".join(faults)) from None

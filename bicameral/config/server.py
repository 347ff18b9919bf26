"""The `args` of serve_config.yaml, as one frozen tree that refuses unknown keys."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bicameral.config.autoscaling import GraphAutoscaling
from bicameral.config.encoder import EncoderConfig, linked
from bicameral.config.model import ModelConfig
from bicameral.config.steering import STRENGTH_SUFFIX
from bicameral.config.types import MEBIBYTE, LocalPath, Name, Seconds, Section
from bicameral.errors import BadRequest, ConfigError, NotFound, field_path

DEFAULT_MODEL_ALIAS = "jev-latest"
NO_LANGUAGE_MODEL = "this server has no language model, and answers only its tasks"


class Timeouts(Section):
    load_s: Seconds = 600
    stall_s: Seconds = 120
    drain_s: Seconds = 3600


class MediaConfig(Section):
    allowed_hosts: tuple[Annotated[Name, AfterValidator(str.lower)], ...] = ()
    max_image_bytes: Annotated[int, Field(ge=1)] = 20 * MEBIBYTE
    max_image_pixels: Annotated[int, Field(ge=1)] = 50_000_000


class Config(Section):
    version: Literal[1, 2, 3] = 2
    """The format's version. It only sets defaults: `decide.prompt_version` and `strategy`."""
    models: tuple[ModelConfig, ...] = ()
    encoders: Annotated[tuple[EncoderConfig, ...], AfterValidator(linked)] = ()
    encoder: EncoderConfig | None = Field(None, validate_default=True)
    """The only one, or the first of `encoders`. It serves whatever names no other."""
    tasks: LocalPath | None = None
    """A folder of tasks that belong to no model."""
    state_dir: LocalPath = Field(Path(".bicameral"), validate_default=True)
    media: MediaConfig = MediaConfig()
    require_api_key: bool = False
    max_body_bytes: Annotated[int, Field(ge=1)] = 64 * MEBIBYTE
    cors_origins: tuple[Annotated[str, Field(pattern=r"^(\*|https?://[^/\sA-Z]+)$")], ...] = ()
    autoscaling: GraphAutoscaling = GraphAutoscaling()
    router_on_head: bool = True
    timeouts: Timeouts = Timeouts()

    @field_validator("encoder")
    @classmethod
    def _default_encoder(
        cls, given: EncoderConfig | None, info: ValidationInfo
    ) -> EncoderConfig | None:
        listed: tuple[EncoderConfig, ...] = info.data.get("encoders", ())
        if given and listed:
            raise ValueError("give either encoder or encoders")
        return linked([given])[0] if given else next(iter(listed), None)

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

    @field_validator("models")
    @classmethod
    def _implied_settings(
        cls, models: tuple[ModelConfig, ...], info: ValidationInfo
    ) -> tuple[ModelConfig, ...]:
        thinkers = {model.decide.system2_model for model in models}
        version = info.data.get("version", 2)

        def complete(model: ModelConfig) -> ModelConfig:
            decide = model.decide.with_defaults(prompt_version=1 if version == 1 else 2)
            lettered = decide.enabled and decide.readout == "letters" and not decide.head
            if version >= 3 and lettered:
                decide = decide.with_defaults(strategy="rotate")
            if decide.has_merged_head:  # Merging replaces the rows that it would write with.
                decide = decide.with_defaults(system2=False)
            if decide.enabled and decide.system2 is None and thinkers & {*model.served_names}:
                # So that a model that cannot think fails at its start, and not when it is needed.
                decide = decide.model_copy(update={"system2": True})
            return model.model_copy(update={"decide": decide})

        return tuple(map(complete, models))

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if not self.models and not self.encoder:
            raise ValueError("there is nothing to serve; set models, encoder or both")
        if self.tasks and not self.encoder:
            raise ValueError("tasks: these need an encoder; a model's go under its decide.tasks")
        for index, model in enumerate(self.models):
            if model.decide.shortlist and not self.encoder:
                raise ValueError(f"models[{index}].decide.shortlist: needs an encoder")
        if not self.models and (unused := self._given_for_models()):
            raise ValueError(f"{unused[0]}: has no effect without models")
        return self

    def _given_for_models(self) -> list[str]:
        """The keys that were given and that only a language model uses."""
        given = {
            "media": self.media.model_fields_set,
            "autoscaling": self.autoscaling.model_fields_set - {"router"},
        }
        return [f"{section}.{key}" for section, keys in given.items() for key in sorted(keys)]

    def system2_model(self, model: ModelConfig, asked: str | None = None) -> ModelConfig:
        """The model that thinks about this model's questions. `asked` is a request's choice."""
        if (name := asked or model.decide.system2_model) is None:
            return model
        found = next((one for one in self.models if name in (one.name, *one.aliases)), None)
        if found is None:
            served = ", ".join(one.name for one in self.models)
            problem = f"no model is named {name[:200]!r}; this server has {served}"
            raise NotFound(problem, "system2_model")
        if not found.decide.enabled or found.decide.system2 is False:
            raise BadRequest(f"{found.name} has no System 2", "system2_model")
        return found

    @property
    def all_encoders(self) -> tuple[EncoderConfig, ...]:
        return self.encoders or ((self.encoder,) if self.encoder else ())

    def find_encoder(self, name: str) -> EncoderConfig:
        for encoder in self.all_encoders:
            if name in (encoder.name, encoder.source):
                return encoder
        served = ", ".join(encoder.name for encoder in self.all_encoders) or "none"
        raise NotFound(f"no encoder is named {name[:200]!r}; this server has {served}", "encoder")

    def find_model(self, name: str | None) -> ModelConfig:
        """The model with this name or alias, or the first for None. Raises NotFound."""
        if not self.models:
            raise NotFound(NO_LANGUAGE_MODEL, "model")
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
            _describe(fault["loc"], fault["msg"])
            for fault in error.errors()
            # This one only repeats another error in the list.
            if fault["type"] != "default_factory_not_called"
        ]
        raise ConfigError("; ".join(faults)) from None


def _describe(location: tuple[int | str, ...], message: str) -> str:
    message = message.removeprefix("Value error, ")
    return f"{field_path(location)}: {message}" if location else message

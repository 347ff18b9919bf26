"""Loads calibration.json: a temperature for each kind of question, and what it was fitted to."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, model_validator

from bicameral.config.decide import AdapterConfig, DecideConfig
from bicameral.config.types import KINDS, Kind, Layout, PromptVersion, Strategy
from bicameral.config.validation import FileSchema, load_file
from bicameral.errors import ConfigError
from bicameral.model.decision_adapter import adapter_file
from bicameral.model.identity import Identity


class Conditions(FileSchema):
    """How the questions were asked that a temperature was fitted to. They had no examples."""

    model: Identity
    prompt: str
    """`chat` or `plain`, or `head` with the digest of a decision adapter's file."""
    readout: str | None
    layout: Layout | None
    """Both are None with a decision adapter."""
    strategy: Strategy
    shortlist: int = 0


class Calibration(FileSchema):
    """calibration.json in the current format. Keys of other tools are kept."""

    model_config = ConfigDict(extra="allow")

    bicameral_version: Literal[2] = 2
    per_kind: dict[str, Annotated[float, Field(gt=0)]]
    prompt_version: PromptVersion
    """The prompts that the temperatures were fitted to."""
    conditions: dict[Kind, Conditions] = Field(default_factory=dict)
    """A kind that has none holds for the model's defaults."""
    family_prompt: bool = Field(default=True, exclude=True)
    """False for format 1, whose prompts lacked the family's prefix token and answer header."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: object) -> object:
        """Reads format 1 as format 2. A file that names no prompts was fitted to the first."""
        if not isinstance(stored, dict):
            return stored
        upgraded = {"prompt_version": 1, **stored}
        if upgraded.get("bicameral_version") == 1:
            upgraded |= {"bicameral_version": 2, "family_prompt": False}
        return upgraded

    @property
    def temperatures(self) -> dict[Kind, float]:
        return {kind: self.per_kind[kind] for kind in KINDS if kind in self.per_kind}


def load_calibration(config: DecideConfig) -> Calibration:
    """Returns the model's calibration, whose `prompt_version` is the one to serve.

    Without a file it has no temperatures. Raises ConfigError if the config asks for other prompts
    than the file was fitted to.
    """
    path = config.calibration or _default_calibration(config.head)
    if path is None:
        return Calibration(per_kind={}, prompt_version=config.prompt_version)
    loaded = load_file(Calibration, path, "decide.calibration")
    chosen = "prompt_version" in config.model_fields_set
    if chosen and loaded.prompt_version != config.prompt_version:
        raise ConfigError(
            f"{path} was fitted to version {loaded.prompt_version}; "
            "start without it, and calibrate again",
            "decide.prompt_version",
        )
    return loaded


def _default_calibration(config: AdapterConfig | None) -> Path | None:
    if config is None:
        return None
    folder = adapter_file(config).parent
    candidates = (place / "calibration.json" for place in (folder.parent, folder))
    return next((path for path in candidates if path.is_file()), None)

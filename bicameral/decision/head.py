"""The files of a trained head: decision_head.json and calibration.json."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bicameral.config import DecideConfig, HeadConfig
from bicameral.decision.types import FIXED_OPTIONS, KINDS, Kind
from bicameral.errors import ConfigError, field_path


class File(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


F = TypeVar("F", bound=File)


class Slots(File):
    verbalizers: list[str]
    ranges: dict[str, tuple[int, int]]


class Head(File):
    verbalizer_ids: list[int]
    bias: list[float]
    slots: Slots
    prefix_token: str | None = None
    merged: bool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.verbalizer_ids)
        if not count == len(self.bias) == len(self.slots.verbalizers):
            raise ValueError("verbalizer_ids, bias and slots.verbalizers differ in length")
        for kind in KINDS:
            start, end = self.slots.ranges.get(kind, (0, 0))
            if not 0 <= start < end <= count:
                raise ValueError(f"slots.ranges.{kind} is missing or outside the {count} slots")
            if kind in FIXED_OPTIONS and end - start != len(FIXED_OPTIONS[kind]):
                raise ValueError(f"slots.ranges.{kind} must span {len(FIXED_OPTIONS[kind])} slots")
        return self

    @property
    def digest(self) -> str:
        numbers = json.dumps([self.verbalizer_ids, self.bias])
        return hashlib.sha256(numbers.encode()).hexdigest()[:16]

    def span(self, kind: Kind) -> slice:
        return slice(*self.slots.ranges[kind])


class Calibration(File):
    bicameral_version: Literal[1] = 1
    per_kind: dict[str, Annotated[float, Field(gt=0)]]


def load_head(config: HeadConfig | None) -> Head | None:
    if config is None:
        return None
    key = "decide.head.adapter" if config.adapter else "decide.head.merged_head"
    head = load_file(Head, _head_file(config), key)
    if head.merged is not None and head.merged != (config.adapter is None):
        right = "merged_head" if head.merged else "adapter"
        raise ConfigError(f"the head file says merged: {head.merged}; set {right} instead", key)
    if config.adapter and not (config.adapter / "adapter_config.json").is_file():
        raise ConfigError(f"{config.adapter / 'adapter_config.json'} is missing", key)
    return head


def load_temperatures(config: DecideConfig) -> dict[Kind, float]:
    """The temperatures of the kinds that have been calibrated."""
    path = config.calibration or _usual_calibration(config.head)
    if path is None:
        return {}
    per_kind = load_file(Calibration, path, "decide.calibration").per_kind
    return {kind: per_kind[kind] for kind in KINDS if kind in per_kind}


def _head_file(config: HeadConfig) -> Path:
    return config.merged_head or Path(config.adapter or "", "decision_head.json")


def _usual_calibration(config: HeadConfig | None) -> Path | None:
    if config is None:
        return None
    folder = _head_file(config).parent
    candidates = (place / "calibration.json" for place in (folder.parent, folder))
    return next((path for path in candidates if path.is_file()), None)


def load_file(shape: type[F], path: Path, key: str) -> F:
    try:
        raw = path.read_bytes()
        # The JSON module's sniffing covers byte-order marks and UTF-16.
        return shape.model_validate(json.loads(raw))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", key) from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = field_path(fault["loc"])
        raise ConfigError(f"{path}: {where} {fault['msg']}", key) from None
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}", key) from None

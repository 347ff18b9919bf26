"""Loads calibration.json: a temperature for each kind of question."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from bicameral.config.decide import AdapterConfig, DecideConfig
from bicameral.config.types import KINDS, Kind
from bicameral.config.validation import FileSchema, load_file
from bicameral.model.decision_adapter import adapter_file


class Calibration(FileSchema):
    bicameral_version: Literal[1] = 1
    per_kind: dict[str, Annotated[float, Field(gt=0)]]


def load_temperatures(config: DecideConfig) -> dict[Kind, float]:
    """The temperatures of the kinds that have been calibrated."""
    path = config.calibration or _default_calibration(config.head)
    if path is None:
        return {}
    per_kind = load_file(Calibration, path, "decide.calibration").per_kind
    return {kind: per_kind[kind] for kind in KINDS if kind in per_kind}


def _default_calibration(config: AdapterConfig | None) -> Path | None:
    if config is None:
        return None
    folder = adapter_file(config).parent
    candidates = (place / "calibration.json" for place in (folder.parent, folder))
    return next((path for path in candidates if path.is_file()), None)

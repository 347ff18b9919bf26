"""Reads calibration.json, and updates one kind's temperature in it."""

import json
from pathlib import Path
from typing import Any

from bicameral.config.types import Kind
from bicameral.config.validation import load_file
from bicameral.model.calibration import Calibration


def existing_calibration(path: Path) -> dict[str, Any]:
    """All of its keys, so that none is lost when it is written again."""
    if not path.exists():
        return {"per_kind": {}}
    load_file(Calibration, path, "--out")
    return dict(json.loads(path.read_bytes()))


def with_temperature(
    existing: dict[str, Any], served: dict[str, float], kind: Kind, temperature: float
) -> bytes:
    """The server's other temperatures are kept too, since this file takes the place of theirs."""
    per_kind = {**served, **existing["per_kind"], kind: temperature}
    document = {**existing, "bicameral_version": 1, "per_kind": per_kind}
    return json.dumps(document, indent=2).encode() + b"\n"

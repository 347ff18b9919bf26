"""Reads calibration.json, and updates one kind's temperature in it."""

import json
from pathlib import Path
from typing import Any

from bicameral.config.types import Kind
from bicameral.config.validation import load_file
from bicameral.errors import BadRequest
from bicameral.model.calibration import Calibration


def existing_calibration(path: Path) -> dict[str, Any]:
    """All of its keys, so that none is lost when it is written again."""
    if not path.exists():
        return {"per_kind": {}}
    load_file(Calibration, path, "--out")
    return dict(json.loads(path.read_bytes()))


def check_same_prompts(existing: dict[str, Any], kind: Kind, info: dict[str, Any]) -> None:
    """A file has one prompt version, so the temperatures that it keeps must share the server's."""
    own = existing.get("prompt_version", 1)
    if existing["per_kind"].keys() - {kind} and info["prompt_version"] not in (own, None):
        problem = f"holds temperatures for version {own} of the prompts, which is not the server's"
        raise BadRequest(f"{problem}; give another file", "--out")


def with_temperature(
    existing: dict[str, Any], info: dict[str, Any], kind: Kind, temperature: float
) -> bytes:
    """The server's other temperatures are kept too, since this file takes the place of theirs.

    `info` is the reply of `/v1/decide/info`.
    """
    served = [one for one in info["calibrated_for"] if one not in existing["per_kind"]]
    document = existing | {
        "bicameral_version": 2,
        "prompt_version": info["prompt_version"] or 1,
        "per_kind": {
            **{one: info["temperatures"][one] for one in served},
            **existing["per_kind"],
            kind: temperature,
        },
        "conditions": {
            **{one: info["calibrated_for"][one] for one in served},
            **existing.get("conditions", {}),
            kind: info["conditions"] | {"strategy": "single"},
        },
    }
    return json.dumps(document, indent=2).encode() + b"\n"

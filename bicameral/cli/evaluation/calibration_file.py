"""Reads calibration.json, and updates one kind's temperature in it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bicameral.config.types import Kind
from bicameral.config.validation import load_file
from bicameral.decision.options import can_narrow, can_reorder
from bicameral.errors import BadRequest
from bicameral.model.calibration import Calibration


def existing_calibration(path: Path) -> Calibration:
    """Returns the file's calibration, or an empty one if there is no file."""
    if not path.exists():
        return Calibration(per_kind={}, prompt_version=1)
    return load_file(Calibration, path, "--out")


def check_same_prompts(existing: Calibration, kind: Kind, info: dict[str, Any]) -> None:
    """Raises BadRequest if the file would mix temperatures for two versions of the prompts."""
    own = existing.prompt_version
    keeps_others = bool(existing.per_kind.keys() - {kind})
    if keeps_others and info["prompt_version"] not in (own, None):
        problem = f"holds temperatures for version {own} of the prompts, which is not the server's"
        raise BadRequest(f"{problem}; give another file", "--out")


def calibration_strategy(info: dict[str, Any], options: Sequence[str]) -> str:
    """A temperature commutes with `rotate`. The other strategies are fitted by their passes."""
    rotates = info["defaults"]["strategy"] == "rotate" and can_reorder(options)
    return "rotate" if rotates else "single"


def with_temperature(
    existing: Calibration,
    info: dict[str, Any],
    kind: Kind,
    temperature: float,
    options: Sequence[str],
) -> bytes:
    """Returns the file's new contents, with `temperature` for `kind`.

    `info` is the reply of `/v1/decide/info`. The server's other temperatures are kept too, since
    this file takes the place of theirs.
    """
    document = existing.model_dump()
    for served, conditions in info["calibrated_for"].items():
        if served not in existing.per_kind:
            document["per_kind"][served] = info["temperatures"][served]
            document["conditions"][served] = conditions
        elif conditions["prompt"] != info["conditions"]["prompt"]:
            document["conditions"].setdefault(served, conditions)  # Or it would pass as current.
    document["per_kind"][kind] = temperature
    document["conditions"][kind] = info["conditions"] | {
        "strategy": calibration_strategy(info, options)
    }
    if not can_narrow(options):
        document["conditions"][kind]["shortlist"] = 0
    if info["prompt_version"] is not None:  # A decision adapter has its own prompt.
        document["prompt_version"] = info["prompt_version"]
    return json.dumps(document, indent=2).encode() + b"\n"

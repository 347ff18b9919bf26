"""Fits one kind's temperature, and keeps it in calibration.json beside the other kinds'."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from bicameral.decision.fitted import log_floored
from bicameral.decision.head import Calibration, load_file
from bicameral.decision.types import Kind
from bicameral.offline.metrics import Floats, Ints
from bicameral.offline.scaling import Mask, fit_temperature, held_out


@dataclass(frozen=True)
class Calibrated:
    factor: float
    """To multiply the temperature by that the probabilities were served with."""
    held_out: Floats


def calibrate(probabilities: Floats, answers: Ints) -> Calibrated:
    logprobs = np.vectorize(log_floored)(probabilities)

    def predict(mask: Mask) -> Floats:
        temperature = fit_temperature(logprobs[~mask], answers[~mask])
        return np.asarray(softmax(logprobs[mask] / temperature, axis=1))

    return Calibrated(
        fit_temperature(logprobs, answers), held_out(answers, logprobs.shape[1], predict)
    )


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
    return (
        json.dumps({**existing, "bicameral_version": 1, "per_kind": per_kind}, indent=2).encode()
        + b"\n"
    )

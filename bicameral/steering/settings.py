"""From what a request and the config say to the steering that is in force."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict

from bicameral.config.steering import STRENGTH_SUFFIX, SteeringConfig, SteeringFields
from bicameral.config.types import Component
from bicameral.config.validation import validate
from bicameral.errors import BadRequest
from bicameral.model.spec import Site, SteeringCatalog
from bicameral.steering.adaptive import adaptive_rule

STATIC_TYPES = ("additive", "multiplicative", "activate", "suppress")
_REFLCTRL_FIELDS = {
    "intervention_layers": "layers",
    "component_type": "component",
    "intervention_type": "type",
}
_DEFAULT_DIRECTION = "reflect"


@dataclass(frozen=True)
class Steering:
    direction: str
    strength: float
    type: str = "additive"
    layers: str | None = None
    component: str = "both"
    step_begin_only: bool = False
    normalize: bool = False

    @property
    def is_adaptive(self) -> bool:
        return self.type not in STATIC_TYPES

    def selects(self, site: Site) -> bool:
        layer, component = site
        in_range = self.layers is None or layer in _layer_range(self.layers)
        return in_range and self.component in ("both", component)

    def cache_key(self, catalog: SteeringCatalog) -> str:
        """Equal for two requests only if they compute the same keys and values from a prompt."""
        facts = [asdict(self), catalog.directions[self.direction].digest]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


@dataclass(frozen=True)
class Controls:
    """The steering and NoWait in force for one request."""

    steering: Steering | None = None
    nowait: bool = False

    def echo(self) -> dict[str, Any]:
        steering = {"steering": asdict(self.steering)} if self.steering else {}
        return {**steering, **({"nowait": True} if self.nowait else {})}


class SteeringRequest(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    steering: SteeringFields = SteeringFields()
    nowait: bool | None = None

    @property
    def asks_for_any(self) -> bool:
        return bool(self.steering.strength or self.nowait)

    @property
    def is_plain(self) -> bool:
        """True if it says nothing, or only turns things off. Every model takes that."""
        others = self.steering.model_dump(exclude_none=True, exclude={"strength"})
        return not (self.asks_for_any or others)


def take_steering(body: dict[str, Any]) -> SteeringRequest:
    """Removes both spellings from `body`, the strength in the model's name too."""
    fields = body.pop("steering", None)
    if not isinstance(fields, dict | None):
        raise BadRequest("must be an object", "steering")
    fields = {key: value for key, value in (fields or {}).items() if value is not None}
    spelled = {ours: (theirs, body.pop(theirs, None)) for theirs, ours in _REFLCTRL_FIELDS.items()}
    if isinstance(name := body.get("model"), str) and STRENGTH_SUFFIX in name:
        body["model"], _, strength = name.partition(STRENGTH_SUFFIX)
        spelled["strength"] = ("model", _strength(strength))
    for ours, (theirs, value) in spelled.items():
        if value is not None and fields.setdefault(ours, value) != value:
            raise BadRequest(f"differs from steering.{ours}", theirs)
    return validate(SteeringRequest, {"steering": fields, "nowait": body.pop("nowait", None)})


def resolve(asked: SteeringRequest, config: SteeringConfig, catalog: SteeringCatalog) -> Controls:
    nowait = config.nowait if asked.nowait is None else asked.nowait
    if nowait and not catalog.nowait:
        raise BadRequest("does not work with speculative decoding", "nowait")
    fields = config.defaults.model_dump(exclude_none=True)
    fields |= asked.steering.model_dump(exclude_none=True)
    strength = fields.pop("strength", 0.0)
    _check_fields(fields.get("type"), fields.get("layers"), catalog)
    if strength == 0 and "direction" not in fields:
        return Controls(None, nowait)
    direction = _direction(fields.pop("direction", None), catalog)
    steering = Steering(direction, strength, **fields)
    _check_direction(steering, catalog)
    return Controls(steering if strength else None, nowait)


def describe_steering(config: SteeringConfig, catalog: SteeringCatalog) -> dict[str, Any]:
    directions = {
        name: {
            **{
                component: [layer for layer, part in info.sites if part == component]
                for component in get_args(Component)
            },
            "has_class_means": info.has_class_means,
        }
        for name, info in catalog.directions.items()
    }
    return {
        "layers": catalog.layers,
        "directions": directions,
        "has_probe": catalog.has_probe,
        "defaults": config.defaults.model_dump(exclude_none=True),
        "nowait": config.nowait,
    }


def _strength(text: str) -> float:
    try:
        strength = float(text)
    except ValueError:
        strength = math.nan
    if not math.isfinite(strength):
        raise BadRequest(f"the strength after {STRENGTH_SUFFIX} must be a finite number", "model")
    return strength


def _layer_range(text: str) -> range:
    found = re.fullmatch(r"\s*(\d{1,18})\s*-\s*(\d{1,18})\s*", text, re.ASCII)
    return range(int(found[1]), int(found[2])) if found else range(0)


def _check_fields(kind: str | None, layers: str | None, catalog: SteeringCatalog) -> None:
    if kind is not None and kind not in STATIC_TYPES and adaptive_rule(kind) is None:
        raise BadRequest(f"there is no type {kind[:100]!r}", "steering.type")
    if layers is not None and not (span := _layer_range(layers)):
        raise BadRequest("must be a-b with a < b, for the layers a to b - 1", "steering.layers")
    if layers is not None and span.stop > catalog.layers:
        raise BadRequest(f"the model has {catalog.layers} layers", "steering.layers")


def _direction(name: str | None, catalog: SteeringCatalog) -> str:
    names = list(catalog.directions)
    name = name or (names[0] if len(names) == 1 else _DEFAULT_DIRECTION)
    if name not in names:
        problem = f"there is no {name[:100]!r}; this model has: {', '.join(names) or 'none'}"
        raise BadRequest(problem, "steering.direction")
    return name


def _check_direction(steering: Steering, catalog: SteeringCatalog) -> None:
    info = catalog.directions[steering.direction]
    if not any(map(steering.selects, info.sites)):
        problem = f"{steering.direction} has no site in these layers and component"
        raise BadRequest(problem, "steering")
    if steering.type in ("activate", "suppress") and not info.has_class_means:
        raise BadRequest(f"the file of {steering.direction} has no class means", "steering.type")
    if steering.type.startswith("probe") and not catalog.has_probe:
        raise BadRequest("this model has no probe", "steering.type")
    if steering.is_adaptive and not catalog.adaptive:
        raise BadRequest("adaptive types do not work with pipeline parallelism", "steering.type")

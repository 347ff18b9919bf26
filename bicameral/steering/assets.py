"""Loads a model's steering files, and checks that they fit it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from bicameral.config.steering import SteeringConfig
from bicameral.data.rows import Row
from bicameral.data.tables import Table
from bicameral.errors import BadFile, BadRequest, ConfigError
from bicameral.model.spec import SteeringCatalog
from bicameral.steering.directions import Direction, load_direction
from bicameral.steering.probe import Probe, load_probe
from bicameral.steering.settings import SteeringRequest, resolve


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int


@dataclass(frozen=True)
class Assets:
    shape: Shape
    directions: dict[str, Direction]
    probe: Probe | None
    heads: dict[int, set[int]]
    """The query heads to edit, by layer."""
    head_units: dict[int, torch.Tensor]
    """In `modify` mode, the unit vector to remove in each of those layers."""

    def catalog(self, adaptive: bool) -> SteeringCatalog:
        infos = {name: direction.info() for name, direction in self.directions.items()}
        return SteeringCatalog(self.shape.layers, infos, self.probe is not None, adaptive)

    def check_owner(self, names: Collection[str]) -> None:
        """Another model of the same shape would take the file, and be steered at random."""
        files: dict[str, Direction | Probe | None] = {"probe": self.probe}
        files |= {f"directions.{name}": direction for name, direction in self.directions.items()}
        for key, file in files.items():
            if file and file.model and file.model not in names:
                problem = f"it was made for {file.model}; if that is this model, add it to aliases"
                raise ConfigError(problem, f"steering.{key}")


def load_assets(config: SteeringConfig, shape: Shape) -> Assets:
    directions = {}
    for name, path in config.directions.items():
        with _setting(f"directions.{name}"):
            directions[name] = load_direction(path)
            for part in directions[name].sites.values():
                _check_width(path, part.vector, shape)
            if (layer := max(directions[name].sites)[0]) >= shape.layers:
                raise BadFile(f"{path} has layer {layer}, and the model has {shape.layers} layers")
    probe = None
    if config.probe:
        with _setting("probe"):
            probe = load_probe(config.probe)
            _check_width(config.probe, probe.weights, shape)
    with _setting("heads"):
        heads = _read_heads(config.heads, shape) if config.heads else {}
    units = _head_units(config, directions, heads) if config.head_mode == "modify" else {}
    return Assets(shape, directions, probe, heads, units)


def check_defaults(config: SteeringConfig, catalog: SteeringCatalog) -> None:
    """Checks the configured defaults by resolving a request that gives only a strength."""
    if config.defaults.model_dump(exclude_none=True):
        usable = len(catalog.directions) < 2 or "reflect" in catalog.directions
        strength = config.defaults.strength or float(usable)
        asked = SteeringRequest.model_validate({"steering": {"strength": strength}})
        try:
            resolve(asked, config, catalog)
        except BadRequest as error:
            key = (error.param or "steering").replace("steering", "steering.defaults")
            raise ConfigError(error.message, key) from None


@contextmanager
def _setting(key: str) -> Iterator[None]:
    try:
        yield
    except BadFile as error:
        raise ConfigError(error.message, f"steering.{key}") from None


def _check_width(path: Path, vector: torch.Tensor, shape: Shape) -> None:
    if len(vector) != shape.width:
        raise BadFile(f"{path} is {len(vector)} wide, and the model is {shape.width} wide")


def _read_heads(path: Path, shape: Shape) -> dict[int, set[int]]:
    heads = defaultdict(set)
    for row in Table(path).rows(["layer_idx", "head_idx"]):
        heads[_index(row, "layer_idx", shape.layers)].add(_index(row, "head_idx", shape.heads))
    return dict(heads)


def _index(row: Row, column: str, count: int) -> int:
    text = row.text(column)
    whole = text.removesuffix(".0")  # As a data frame writes whole numbers.
    if not (whole.isascii() and whole.isdecimal() and int(whole) < count):
        raise row.fault(f"{column} must be a whole number from 0 to {count - 1}, not {text!r}")
    return int(whole)


def _head_units(
    config: SteeringConfig, directions: dict[str, Direction], layers: Collection[int]
) -> dict[int, torch.Tensor]:
    name = config.defaults.direction or (min(directions) if len(directions) == 1 else "reflect")
    sites = directions[name].sites if name in directions else {}
    if missing := [layer for layer in layers if (layer, "attention") not in sites]:
        problem = f"modify needs the direction {name!r} to have layer {missing[0]}'s attention site"
        raise ConfigError(problem, "steering.head_mode")
    vectors = {layer: sites[layer, "attention"].vector for layer in layers}
    return {layer: vector / vector.norm() for layer, vector in vectors.items()}

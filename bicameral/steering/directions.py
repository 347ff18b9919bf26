"""Direction files: ReflCtrl's, GGUF control vectors, and our own."""

import hashlib
import math
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from gguf import GGUFReader

from bicameral.config.types import Component
from bicameral.errors import BadFile
from bicameral.model.spec import DirectionInfo, Site
from bicameral.steering.files import load_tensors, reading, save_tensors, unpickle

_COMPONENTS: dict[str, Component] = {
    "self_attn": "attention",
    "attention": "attention",
    "mlp": "mlp",
}


@dataclass(frozen=True)
class SiteDirection:
    vector: torch.Tensor
    class_means: tuple[float, float] | None = None
    """Of the positives and of the negatives, projected on the unit vector."""


@dataclass(frozen=True)
class Direction:
    sites: dict[Site, SiteDirection]
    model: str | None = None
    in_residual: bool = False
    """Whether it was made for the residual stream after a layer, as a GGUF vector is."""

    def info(self) -> DirectionInfo:
        digest = hashlib.sha256()
        for site, part in sorted(self.sites.items()):
            digest.update(f"{site}{part.class_means}".encode() + part.vector.numpy().tobytes())
        has_means = all(part.class_means for part in self.sites.values())
        return DirectionInfo(tuple(sorted(self.sites)), has_means, digest.hexdigest())

    def save(self, path: Path) -> None:
        tensors = {}
        for (layer, component), part in self.sites.items():
            tensors[f"{layer}.{component}"] = part.vector
            if part.class_means:
                tensors[f"{layer}.{component}.class_means"] = torch.tensor(part.class_means)
        save_tensors(path, "direction", self.model or "", tensors)


def load_direction(path: Path) -> Direction:
    """The format is told by the file's first bytes, not by its name."""
    with reading(path, "a direction file"):
        with path.open("rb") as file:
            start = file.read(9)
        load = _gguf if start[:4] == b"GGUF" else _ours if start[8:] == b"{" else _reflctrl
        direction = load(path)
    for (layer, component), part in direction.sites.items():
        finite = part.vector.isfinite().all() and all(map(math.isfinite, part.class_means or ()))
        if part.vector.ndim != 1 or not finite:
            raise BadFile(f"{path}: layer {layer}'s {component} is not a vector of finite numbers")
    # A zero vector has no direction, and tools write one for each layer that they skip.
    sites = {site: part for site, part in direction.sites.items() if part.vector.norm() > 0}
    if not sites:
        raise BadFile(f"{path} holds no direction")
    return Direction(sites, direction.model, direction.in_residual)


def _site(pattern: str, key: str) -> Site:
    found = re.fullmatch(pattern, key, re.ASCII)
    if found is None:
        raise ValueError(f"unknown key {key[:100]}")
    return int(found["layer"]), _COMPONENTS[found.groupdict().get("component", "mlp")]


def _ours(path: Path) -> Direction:
    model, tensors = load_tensors(path, "direction")
    sites = {}
    for key in (key for key in tensors if not key.endswith(".class_means")):
        means = tensors.get(f"{key}.class_means")
        pair = None if means is None else (float(means[0]), float(means[1]))
        part = SiteDirection(tensors[key].float(), pair)
        sites[_site(r"(?P<layer>\d+)\.(?P<component>attention|mlp)", key)] = part
    return Direction(sites, model)


def _reflctrl(path: Path) -> Direction:
    pattern = r"model\.layers\[(?P<layer>\d+)\]\.(?P<component>self_attn|mlp)"
    sites = {
        _site(pattern, key): SiteDirection(
            torch.as_tensor(fields["mean_diff"]).detach().float(),
            (float(fields["mean_pos"]), float(fields["mean_neg"])),
        )
        for key, fields in dict(unpickle(path)["components"]).items()
    }
    return Direction(sites)


def _gguf(path: Path) -> Direction:
    sites = {}
    for tensor in GGUFReader(path).tensors:
        if tensor.data.dtype.kind != "f":
            raise ValueError(f"{tensor.name} is quantised")
        site = _site(r"direction\.(?P<layer>\d+)", tensor.name)
        sites[site] = SiteDirection(torch.tensor(tensor.data.copy()).float())
    return Direction(sites, in_residual=True)

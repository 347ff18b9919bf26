"""The edits, as plain torch modules over fixed buffers.

Nothing here branches on a request's settings, so one compiled graph serves them all.
"""

from collections.abc import Mapping

import torch
from torch import nn

from bicameral.model.spec import Site
from bicameral.steering.directions import Direction, SiteDirection
from bicameral.steering.probe import Probe
from bicameral.steering.settings import Steering


class SiteEdit(nn.Module):
    """y + (a + b(y·u))u, with one u for each direction, and an a and a b for each token."""

    units: torch.Tensor
    terms: torch.Tensor

    def __init__(self, units: torch.Tensor, terms: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("units", units, persistent=False)
        self.register_buffer("terms", terms, persistent=False)

    def forward(self, y: torch.Tensor) -> torch.Tensor:
        terms = self.terms[: y.shape[0]]
        amounts = torch.addcmul(terms[:, 0], terms[:, 1], y @ self.units.T)
        return torch.addmm(y, amounts, self.units)


class EditBuffers:
    """All sites' edits, and the one buffer from which they read a step's terms."""

    def __init__(
        self,
        directions: Mapping[str, Direction],
        max_tokens: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._directions = directions
        self.sites: list[Site] = sorted({site for d in directions.values() for site in d.sites})
        shape = (max_tokens, 2, len(directions))
        self._terms = [torch.zeros(shape, dtype=dtype, device=device) for _ in self.sites]
        self.edits = {
            site: SiteEdit(self._units(site).to(device, dtype), terms)
            for site, terms in zip(self.sites, self._terms, strict=True)
        }
        self._device = device

    def unit_terms(self, steering: Steering | None) -> torch.Tensor:
        """A request's a and b at a strength of 1, as [site, 2, direction]."""
        table = torch.zeros(len(self.sites), 2, len(self._directions))
        if steering:
            column = list(self._directions).index(steering.direction)
            parts = self._directions[steering.direction].sites
            for row, site in enumerate(self.sites):
                if site in parts and steering.selects(site):
                    table[row, :, column] = torch.tensor(_terms(steering, parts[site]))
        return table.to(self._device, non_blocking=True)

    def load(self, unit_terms: torch.Tensor, owners: torch.Tensor, strengths: torch.Tensor) -> None:
        """`unit_terms` is stacked by request. Each token has an owner there, and a strength."""
        terms = unit_terms[owners] * strengths[:, None, None, None]
        torch._foreach_copy_([own[: len(owners)] for own in self._terms], terms.unbind(1))

    def clear(self) -> None:
        torch._foreach_zero_(self._terms)

    def _units(self, site: Site) -> torch.Tensor:
        parts = [direction.sites.get(site) for direction in self._directions.values()]
        zero = torch.zeros_like(next(part.vector for part in parts if part))
        return torch.stack([part.vector / part.vector.norm() if part else zero for part in parts])


def _terms(steering: Steering, part: SiteDirection) -> tuple[float, float]:
    if steering.type == "multiplicative":
        return 0.0, 1.0
    if steering.type in ("activate", "suppress"):
        assert part.class_means is not None
        return part.class_means[steering.type == "suppress"], -1.0
    norm = float(part.vector.norm())
    return norm / (norm + 1e-12) if steering.normalize else norm, 0.0


class ProbeTap(nn.Module):
    """Keeps the probe's score of each token of the step."""

    weights: torch.Tensor
    bias: torch.Tensor
    scores: torch.Tensor

    def __init__(self, probe: Probe, max_tokens: int, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("weights", probe.weights.to(device), persistent=False)
        self.register_buffer("bias", probe.bias.to(device), persistent=False)
        self.register_buffer("scores", torch.zeros(max_tokens, device=device), persistent=False)

    def forward(self, y: torch.Tensor) -> None:
        self.scores[: y.shape[0]].copy_(y.float() @ self.weights + self.bias)


class AttentionHeadEdit(nn.Module):
    """`chosen` is 1 over the output projection's inputs that come from the edited heads."""

    chosen: torch.Tensor
    unit: torch.Tensor | None

    def __init__(self, chosen: torch.Tensor, unit: torch.Tensor | None) -> None:
        super().__init__()
        self.register_buffer("chosen", chosen, persistent=False)
        self.register_buffer("unit", unit, persistent=False)

    def disable(self, heads: torch.Tensor) -> torch.Tensor:
        return heads * (1 - self.chosen)

    def modify(self, y: torch.Tensor, contribution: torch.Tensor) -> torch.Tensor:
        """`contribution` is what the edited heads add to y."""
        assert self.unit is not None
        return y - (contribution * self.unit).sum(-1, keepdim=True) * self.unit

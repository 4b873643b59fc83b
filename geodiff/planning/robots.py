"""Robots, as spheres that move with a configuration."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from ..tensors import as_rows
from .arithmetic import constant
from .obstacles import as_limits

_SWELLING = 0.003  # of an arm's reach; how far the spheres that cover a link stand out from it
_ROUGH_SPACING = 0.06  # of the reach
_MOST_LINKS = 64


class Robot(ABC):
    """Spheres that cover a body. A new robot sets `radii`, and writes `centres` and `travel`.

    Attributes:
        radii: Of the spheres, (spheres,).
        limits: The least and the greatest configuration. With None, they are the scene's own.
        pairs: Spheres that must not touch each other, (pairs, 2).
    """

    radii: Tensor
    limits: tuple[Tensor, Tensor] | None = None
    pairs = torch.zeros(0, 2, dtype=torch.long)

    @abstractmethod
    def centres(self, q: Tensor) -> Tensor:
        """Of the spheres, (n, spheres, dim), for configurations (n, joints); differentiable."""

    @abstractmethod
    def travel(self, step: Tensor) -> Tensor:
        """No less than how far each centre goes, (n, spheres), as any q changes by `step`."""

    def rough(self) -> "Robot":
        """A stand-in with fewer spheres. It guides sampling, and never decides what is valid."""
        return self

    def settings(self) -> dict[str, Any] | None:
        """Its entry in a scene's file, or None if it is code of your own."""
        return None


class Disc(Robot):
    """A disc in the plane or a ball in space, whose configuration is its centre. 0 is a point."""

    def __init__(self, radius: float = 0.0, *, low: Any = None, high: Any = None) -> None:
        self.radius = _require_radius("radius", radius)
        self.radii = torch.tensor([self.radius], dtype=torch.float64)
        self.limits = None if low is None and high is None else as_limits(low, high)

    def centres(self, q: Tensor) -> Tensor:
        return q[:, None]

    def travel(self, step: Tensor) -> Tensor:
        return step.norm(dim=1, keepdim=True)

    def settings(self) -> dict[str, Any] | None:
        return {"type": "point_mass", "radius": self.radius} | _limit_settings(self.limits)


class PlanarArm(Robot):
    """A chain of links in the plane. Each angle is in radians, from the link before or from x.

    Args:
        lengths: Of the links.
        radius: Half their thickness.
        tip_radius: Of a disc at the end.
        low, high: The joints' limits.
        apart: Pairs of links, from 0, that must not touch. By default, all but neighbours.
    """

    def __init__(
        self,
        lengths: Sequence[float],
        *,
        radius: float = 0.0,
        tip_radius: float = 0.0,
        base: Any = (0, 0),
        low: Any = -math.pi,
        high: Any = math.pi,
        apart: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.lengths = as_rows(lengths, (), "lengths")[0].detach().cpu().double()
        links = len(self.lengths)
        if not 0 < links <= _MOST_LINKS or not (self.lengths > 0).all():
            raise ValueError(f"an arm needs 1 to {_MOST_LINKS} positive lengths, got {lengths!r}")
        self.radius = _require_radius("radius", radius)
        self.tip_radius = _require_radius("tip_radius", tip_radius)
        self.base = as_rows(base, (2,), "base")[0][0].detach().cpu().double()
        self.limits = as_limits(low, high, links)
        every = [(a, b) for a, b in combinations(range(links), 2) if b > a + 1]
        self.apart = every if apart is None else sorted({(min(p), max(p)) for p in apart})
        if not {*self.apart} <= {*every}:
            raise ValueError(
                f"apart must pair links below {links} that are not neighbours: {apart}"
            )
        swollen = self.radius + _SWELLING * float(self.lengths.sum())
        self._cover(2 * math.sqrt(swollen**2 - self.radius**2), swollen, 0)

    def _cover(self, spacing: float, radius: float, first: int) -> None:
        """Spheres along each link, from its start if `first` is 0, and one at the tip."""
        counts = (self.lengths / spacing).ceil().long().tolist()
        along = [link + torch.arange(first, n + 1).double() / n for link, n in enumerate(counts)]
        links = torch.cat([torch.full(each.shape, link) for link, each in enumerate(along)])
        # How much of each link lies between the base and each sphere.
        self._spans = (torch.cat(along) - torch.arange(len(counts))[:, None]).clamp(0, 1)
        self._spans *= self.lengths[:, None]
        self.radii = torch.full(links.shape, radius, dtype=torch.float64)
        self.radii[-1] = max(radius, self.tip_radius)
        watched = torch.zeros(len(counts), len(counts), dtype=torch.bool)
        for pair in self.apart:
            watched[pair] = True
        self.pairs = watched[links][:, links].nonzero()

    def centres(self, q: Tensor) -> Tensor:
        angles = q.T.cumsum(0)
        offsets = self._along(torch.stack([angles.cos(), angles.sin()], 1))
        return (offsets + constant(self.base, offsets)[:, None, None]).permute(2, 1, 0)

    def travel(self, step: Tensor) -> Tensor:
        return self._along(step.T.cumsum(0).abs()).T

    def _along(self, rates: Tensor) -> Tensor:
        """Integrates rates (links, ..., n) from the base to each sphere: (..., spheres, n)."""
        # Not a matrix product: TF32 would misplace a sphere by far more than the check's slack.
        terms = zip(rates.unsqueeze(-2), constant(self._spans, rates)[..., None], strict=True)
        total = torch.mul(*next(terms))
        for rate, spans in terms:
            total.addcmul_(rate, spans)
        return total

    def rough(self) -> "Robot":
        arm = copy.copy(self)
        arm._cover(_ROUGH_SPACING * float(self.lengths.sum()), float(self.radii[0]), 1)
        return arm

    def settings(self) -> dict[str, Any] | None:
        apart: dict[str, list[str]] = {}
        for first, second in self.apart:
            apart.setdefault(f"link_{first + 1}", []).append(f"link_{second + 1}")
        return {
            "type": "planar_arm",
            "link_lengths": self.lengths.tolist(),
            "radius": self.radius,
            "tip_radius": self.tip_radius,
            "base": self.base.tolist(),
            "self_collision_pairs": apart,
        } | _limit_settings(self.limits)


def _require_radius(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value!r}")
    return float(value)


def _limit_settings(limits: tuple[Tensor, Tensor] | None) -> dict[str, Any]:
    return {"q_low": limits[0].tolist(), "q_high": limits[1].tolist()} if limits else {}

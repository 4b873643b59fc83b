"""Closed surfaces with the metric of the space around them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .checks import require_length
from .domain import Domain, Moved, State
from .following import following
from .survey import MOST_COORDINATES, Survey
from .tracing import pull_back

_MOST_NEWTON_STEPS = 30


class EmbeddedTorus(Domain):
    """The ring in space, about the z axis: a tube of radius `minor` round a circle of `major`."""

    name = "EmbeddedTorus"

    def __init__(self, major: float, minor: float) -> None:
        major, minor = require_length("major", major), require_length("minor", minor)
        if minor >= major:
            raise ValueError(f"minor ({minor}) must be below major ({major}), or the hole closes")
        super().__init__((3,), 2, 4 * math.pi**2 * major * minor, length_scale=major)
        self.major, self.minor = major, minor

    def from_angles(self, around: Tensor, across: Tensor) -> Tensor:
        """The points at angle `around` the z axis and `across` the tube, from its outer edge."""
        ring = self.major + self.minor * across.cos()
        coordinates = ring * around.cos(), ring * around.sin(), self.minor * across.sin()
        return torch.stack(torch.broadcast_tensors(*coordinates), -1)

    def to_angles(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `from_angles`."""
        outward = torch.hypot(x[..., 0], x[..., 1]) - self.major
        return torch.atan2(x[..., 1], x[..., 0]), torch.atan2(x[..., 2], outward)

    def project(self, x: Tensor) -> Tensor:
        core, normal = self._core_and_normal(x)
        return core + self.minor * normal

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return _without(v, self._core_and_normal(x)[1])

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        around, across, coin = torch.rand(3, n, generator=generator, device=device)
        across = 2 * math.pi * across
        # A point and the one across the tube from it have weights that add up to a constant.
        stays = 2 * coin < 1 + self.minor / self.major * across.cos()
        return self.from_angles(2 * math.pi * around, across + math.pi * ~stays)

    def settings(self) -> dict[str, Any]:
        return {"major": self.major, "minor": self.minor}

    def _core_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        core = self.major * _unit(x * x.new_tensor([1, 1, 0]))
        return core, _unit(x - core)


class ZeroSet(Domain):
    """The closed, smooth surface on which `function` is zero.

    Args:
        function: Takes points of shape (..., n) to values of shape (...), in torch's operations.
            Its gradient must not vanish on the surface.
        low, high: Opposite corners of a box, in 2 to 6 coordinates, that holds all the surface.
    """

    name = "ZeroSet"

    def __init__(self, function: Callable[[Tensor], Tensor], low: Any, high: Any) -> None:
        low, high = torch.broadcast_tensors(
            *(torch.as_tensor(end).float().cpu() for end in (low, high))
        )
        if low.ndim != 1 or not 2 <= len(low) <= MOST_COORDINATES or not (low < high).all():
            raise ValueError(
                f"low and high must be lists of 2 to {MOST_COORDINATES} numbers with low < high, "
                f"got {low.tolist()} and {high.tolist()}"
            )
        super().__init__(low.shape, len(low) - 1)
        self.function, self._box = function, (low, high)
        self._extent = float((high - low).norm())
        self._precision = 1e-4 * self._extent
        if (shape := self._value(low.expand(7, -1)).shape) != (7,):
            raise ValueError(f"function must give one value a point, but gave {tuple(shape)} for 7")
        found = self._survey.points
        if not ((found >= low - self._precision) & (found <= high + self._precision)).all():
            raise ValueError(
                "the surface leaves the box from low to high; if it is closed, widen the box"
            )

    def project(self, x: Tensor) -> Tensor:
        """By Newton's method, which finds the nearest point to second order in the distance."""
        return self._newton(x.reshape(-1, *self.shape), _MOST_NEWTON_STEPS).view_as(x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return _without(v, _unit(pull_back(self._value, x)[1]))

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        """Along the way, points stay so near that one step of Newton's method will do."""
        moved = self._trace(lambda x: self._newton_step(x)[0], state.x, v, *carried)
        end = self.project(moved.state.x)
        velocity, *rest = self.to_tangent(end, torch.stack([moved.velocity, *moved.carried]))
        return Moved(State(end), velocity, tuple(rest))

    def settings(self) -> None:
        return None

    def _value(self, x: Tensor) -> Tensor:
        return following(self.function)(x)

    def _newton_step(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = pull_back(self._value, x)
        slope = (gradient * gradient).sum(1).sqrt()
        height = (value / slope).clamp(-self._extent / 4, self._extent / 4)
        return x - gradient * (height / slope)[:, None], height

    def _newton(self, x: Tensor, steps: int) -> Tensor:
        x, height = self._newton_step(x)
        # Each step squares the error, so the one after a short step would be lost in rounding.
        far = (height.abs() > self._precision / 4).nonzero()[:, 0]
        if not len(far):
            return x
        return x.index_put((far,), self._newton(x[far], steps - 1) if steps else x[far] * math.nan)

    @cached_property
    def _survey(self) -> Survey:
        def nearest(x: Tensor) -> tuple[Tensor, Tensor]:
            points = self.project(x)
            return points, (points - x).norm(dim=1)

        return Survey(nearest, self.dim, *self._box)


def _unit(v: Tensor) -> Tensor:
    return v * (v * v).sum(-1, keepdim=True).rsqrt()


def _without(v: Tensor, normal: Tensor) -> Tensor:
    return v - (v * normal).sum(-1, keepdim=True) * normal

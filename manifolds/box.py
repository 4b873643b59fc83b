"""An interval for each coordinate."""

import math
from typing import Any

import torch
from torch import Tensor

from .checks import as_floats, require_finite
from .devices import Constants
from .domain import Moved, State
from .euclidean import Euclidean
from .heat_kernel import HeatKernel
from .region import Region, uniform_between
from .rows import per_row
from .torus import WrappedNormal


class BoxKernel(HeatKernel):
    """An interval is a circle folded in two, so its kernel is a pair of wrapped normals."""

    def __init__(self, box: "Box") -> None:
        self.box, self.point_axes = box, box.ndim

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        direct, mirrored, rate = self._pair(x, x0, sigma)
        each = direct.log_density().logaddexp(mirrored.log_density()) + rate.log()
        return each.flatten(-self.point_axes).sum(-1)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        direct, mirrored, rate = self._pair(x, x0, sigma)
        share = (mirrored.log_density() - direct.log_density()).clamp(min=-60).sigmoid()
        return direct.score().lerp(mirrored.score(), share) * rate

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        x = self.box.exp(x0, noise * self.per_point(sigma, x0))
        return x, self.score(x, x0, sigma)

    def _pair(
        self, x: Tensor, x0: Tensor, sigma: Tensor | float
    ) -> tuple[WrappedNormal, WrappedNormal, Tensor]:
        """About `x0` and about its image in the nearer wall; and the radians in a unit."""
        low, high = self.box._corners.like(x)
        rate, wall = math.pi / (high - low), torch.where(x + x0 < low + high, low, high)
        width = (torch.zeros_like(x) + rate) * self.per_point(sigma, x)  # in the layout of x
        direct, mirrored = (x - x0) * rate, ((x - wall) + (x0 - wall)) * rate
        return WrappedNormal(direct, width), WrappedNormal(mirrored, width), rate


class Box(Region):
    """The points with low <= x <= high. `Box(0, 1, shape=(3, 32, 32))` holds images."""

    name = "Box"
    _convex = True

    def __init__(self, low: Any, high: Any, *, shape: tuple[int, ...] | None = None) -> None:
        low, high = require_finite("low", low), require_finite("high", high)
        self._given = {"low": low.tolist(), "high": high.tolist(), "shape": shape}
        try:
            low, high, _ = torch.broadcast_tensors(low, high, torch.empty(shape or 1))
        except RuntimeError as error:
            raise ValueError(f"low, high and shape do not fit together: {error}") from None
        if not low.numel() or not (low < high).all():
            raise ValueError("the Box is empty: low must be below high in every coordinate")
        widths = high - low
        self.log_volume = float(widths.log().sum())
        length = float(widths.max()) / math.pi
        super().__init__(
            Euclidean(*low.shape), (low, high), float(widths.prod()), length_scale=length
        )
        self.feature_size = float(widths.min()) / math.pi
        self.heat_kernel = BoxKernel(self)
        self._ends = {
            torch.float64: self._corners,
            torch.float32: Constants(_above(low), -_above(-high)),
        }

    def project(self, x: Tensor) -> Tensor:
        x = as_floats(x)
        return x.clamp(*self._ends_for(x))

    def clearance(self, x: Tensor) -> Tensor:
        x = as_floats(x)
        low, high = self._ends_for(x)
        return torch.minimum(x - low, high - x).flatten(-self.ndim).amin(-1)

    def inside(self, x: Tensor) -> Tensor:
        return self.clearance(x) >= 0

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._require_rows(x)
        low, high = self._ends_for(x)
        axes = torch.eye(self.dim, dtype=x.dtype, device=x.device).view(-1, *self.shape)
        distances = torch.cat([(x - low).flatten(1), (high - x).flatten(1)], 1)
        return distances, torch.cat([-axes, axes]).expand(len(x), -1, *self.shape)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        low, high = self._ends_for(state.x)
        ahead = state.x + v
        laps = ((ahead - low) / (high - low)).floor()
        flips, ahead = (laps / 2).frac().abs() * 2, ahead.addcmul(laps, high - low, value=-1)
        end = ahead.lerp(high - (ahead - low), flips).clamp(low, high)
        velocity, *rest = (u.addcmul(u, flips, value=-2) for u in (v, *carried))
        return Moved(State(end), velocity, tuple(rest))

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        low, high = self._ends_for(v)
        room = torch.minimum(state.x - low, high - state.x)
        depth = (room / per_row(2 * sigma, room)).maximum(room * (4 / (high - low))).clamp(0, 1)
        return v * depth * (2 - depth)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        low, high = self._ends[self.dtype].on(
            generator.device if generator else torch.device("cpu")
        )
        return self.project(uniform_between(low, high, n, generator))

    def settings(self) -> dict[str, Any]:
        return dict(self._given)

    def __repr__(self) -> str:
        low, high = self.bounds
        if self.dim <= 8 and self.ndim == 1:
            return f"Box({low.tolist()}, {high.tolist()})"
        return f"Box({low.min():g}, {high.max():g}, shape={self.shape})"

    def in_units(self, shift: Tensor, scale: Tensor) -> "Box":
        return Box(*((end - shift) / scale for end in self.bounds))

    def _ends_for(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = self._ends[x.dtype].like(x)
        return low, high


def _above(bound: Tensor) -> Tensor:
    """The least float32 that is not below `bound`."""
    near = bound.float()
    return near.where(near >= bound, near.nextafter(near.new_tensor(math.inf)))

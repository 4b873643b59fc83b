"""An interval for each coordinate."""

import math
from typing import Any

import torch
from torch import Tensor

from .domain import Moved, State, as_floats
from .euclidean import Euclidean
from .heat_kernel import HeatKernel
from .region import Region, require_finite, uniform_between
from .torus import WrappedNormalKernel, wrap


class BoxKernel(HeatKernel):
    """An interval is a circle folded in two, so its kernel is a pair of wrapped normals."""

    def __init__(self, box: "Box") -> None:
        self.box, self.point_axes = box, box.ndim

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self._each(x, x0, sigma)[0].flatten(-self.point_axes).sum(-1)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self._each(x, x0, sigma)[1]

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        x = self.box.exp(x0, self.per_point(sigma, x0) * noise)
        return x, self.score(x, x0, sigma)

    def _each(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> tuple[Tensor, Tensor]:
        low, high = (end.to(x) for end in self.box.bounds)
        rate = math.pi / (high - low)
        wall = torch.where(x + x0 < low + high, low, high)
        (direct, slope), (mirrored, mirrored_slope) = (
            WrappedNormalKernel.each_angle(wrap(gap * rate), self.per_point(sigma, x) * rate)
            for gap in (x - x0, (x - wall) + (x0 - wall))
        )
        share = (mirrored - direct).clamp(min=-60).sigmoid()
        return direct.logaddexp(mirrored) + rate.log(), slope.lerp(mirrored_slope, share) * rate


class Box(Region):
    """The points with low <= x <= high. `Box(0, 1, shape=(3, 32, 32))` holds images."""

    name = "Box"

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
        self._log_volume = float(widths.log().sum())
        length = float(widths.max()) / math.pi
        super().__init__(
            Euclidean(*low.shape), (low, high), float(widths.prod()), length_scale=length
        )
        self.feature_size = float(widths.min()) / math.pi
        self.heat_kernel = BoxKernel(self)
        self._ends = {torch.float64: (low, high), torch.float32: (_above(low), -_above(-high))}

    @property
    def log_volume(self) -> float:
        return self._log_volume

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
        low, high = self._ends_for(x)
        axes = torch.eye(self.dim).to(x).view(-1, *self.shape)
        distances = torch.cat([(x - low).flatten(1), (high - x).flatten(1)], 1)
        return distances, torch.cat([-axes, axes]).expand(len(x), -1, *self.shape)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        low, high = self._ends_for(state.x)
        ahead = state.x + v
        laps = ((ahead - low) / (high - low)).floor()
        flips, ahead = laps % 2, ahead - laps * (high - low)
        end = self.project(torch.where(flips == 1, high - (ahead - low), ahead))
        velocity, *rest = (u * (1 - 2 * flips) for u in (v, *carried))
        return Moved(State(end), velocity, tuple(rest))

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        low, high = self._ends_for(v)
        width = (2 * sigma).view(-1, *[1] * self.ndim).minimum((high - low) / 4)
        nearness = (1 - torch.minimum(state.x - low, high - state.x) / width).clamp(0, 1) ** 2
        return v * (1 - nearness)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        return self.project(uniform_between(*self._ends[self.dtype], n, generator))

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
        low, high = self._ends[x.dtype]
        return low.to(x.device), high.to(x.device)


def _above(bound: Tensor) -> Tensor:
    """The least float32 that is not below `bound`."""
    near = bound.float()
    return near.where(near >= bound, near.nextafter(near.new_tensor(math.inf)))

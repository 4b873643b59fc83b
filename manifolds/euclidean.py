"""Flat space of any shape."""

import math
from typing import Any

from torch import Tensor

from .checks import require_count
from .domain import Domain, Moved, State
from .heat_kernel import HeatKernel
from .layout import FreeVectors


class GaussianKernel(HeatKernel):
    """The normal law N(x0, sigma^2 I)."""

    def __init__(self, point_axes: int) -> None:
        self.point_axes = point_axes

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        sigma = self.per_point(sigma, x)
        each = -(((x - x0) / sigma) ** 2) / 2 - sigma.log() - math.log(2 * math.pi) / 2
        return each.flatten(-self.point_axes).sum(-1)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return (x0 - x) / self.per_point(sigma, x) ** 2

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.per_point(sigma, x0)
        return x0 + sigma * noise, -noise / sigma


class Euclidean(Domain):
    """Real tensors of the given shape: `Euclidean(2)` is the plane."""

    name = "Euclidean"
    rejoins = True

    def __init__(self, *shape: int) -> None:
        if not shape:
            raise ValueError("Euclidean needs the shape of a point, such as Euclidean(2)")
        shape = tuple(require_count("each size of a Euclidean point", size) for size in shape)
        super().__init__(shape, math.prod(shape), math.inf, layout=FreeVectors(shape))
        self.heat_kernel = GaussianKernel(len(shape))

    def project(self, x: Tensor) -> Tensor:
        return x

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        return Moved(State(state.x + v), v, carried)

    def in_units(self, shift: Tensor, scale: Tensor) -> "Euclidean":
        return self

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x

    def settings(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def __repr__(self) -> str:
        return f"Euclidean({', '.join(map(str, self.shape))})"

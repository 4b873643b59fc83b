"""The domain of a reflected planner: each waypoint lies in the free space."""

from typing import Any

import torch
from torch import Tensor

from ..manifolds import Domain, Enclosed, Moved, State
from .scene import Scene

_RESOLUTION = 0.01  # of the span


class Repeated(Domain):
    """`count` free configurations, each of which reflects at the obstacles."""

    def __init__(self, scene: Scene, count: int) -> None:
        # Proving that no thin obstacle is stepped over would take much longer.
        region = scene.region(resolution=_RESOLUTION * scene.span)
        shape = (count, *region.shape)
        super().__init__(
            shape, count * region.dim, length_scale=region.length_scale, layout=Enclosed(shape)
        )
        self.region, self.count, self.dtype = region, count, region.dtype
        self.log_volume = count * region.log_volume
        # Short last steps among many obstacles give targets far too noisy to learn a path from.
        self.feature_size = 2 * region.length_scale

    def project(self, x: Tensor) -> Tensor:
        return self.region.project(x)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        return self.region.contains(x, tolerance=tolerance).all(-1)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        return self.region.move(state, v, *carried)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        return self.region.sample_uniform(n * self.count, generator=generator).view(n, *self.shape)

    def settings(self) -> dict[str, Any] | None:
        return None

    def __repr__(self) -> str:
        return f"Repeated({self.region!r}, {self.count})"

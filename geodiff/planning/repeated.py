"""The domain of a reflected planner: each waypoint lies in the free space."""

from typing import Any

import torch
from torch import Tensor

from ..manifolds import Domain, Enclosed, Moved, Region, State


class Repeated(Domain):
    """`count` points of a flat region, each of which reflects at its walls."""

    def __init__(self, region: Region, count: int) -> None:
        shape = (count, *region.shape)
        super().__init__(
            shape, count * region.dim, length_scale=region.length_scale, layout=Enclosed(shape)
        )
        self.region, self.count, self.dtype = region, count, region.dtype
        self.feature_size = region.feature_size

    @property
    def log_volume(self) -> float:
        return self.count * self.region.log_volume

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

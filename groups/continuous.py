"""All the rotations of the plane, and of space."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from .group import Cyclic, SymmetryGroup
from .polyhedral import Octahedral


class ContinuousGroup(SymmetryGroup, ABC):
    """An infinite group. Its `matrices` are a few elements, spread evenly over it.

    They are a finite subgroup times one element in general position. So a mean over them is the
    mean over the whole group for a vector or a matrix, and no polygon passes for a circle.
    """

    def __init__(self, subgroup: SymmetryGroup, placement: dict[str, Any]) -> None:
        super().__init__(subgroup.matrices, **placement)
        self.matrices = self.matrices @ self.random(1, torch.Generator().manual_seed(0))

    @abstractmethod
    def random(self, n: int, generator: torch.Generator) -> Tensor:
        """`n` uniformly random elements, as (n, k, k) matrices."""

    @property
    def order(self) -> float:
        return math.inf

    def redrawn(self, generator: torch.Generator) -> Self:
        """The same group, with `matrices` of which each is uniformly random."""
        group = copy.copy(self)
        group.matrices = self.matrices @ self.random(1, generator).cpu()
        return group

    def settings(self) -> dict[str, Any]:
        return self._placement()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class SO2(ContinuousGroup):
    """Every rotation of the plane, or of space about one axis."""

    def __init__(self, **placement: Any) -> None:
        super().__init__(Cyclic(16), placement)

    def random(self, n: int, generator: torch.Generator) -> Tensor:
        cos, sin = _directions(n, 2, generator).T
        return torch.stack([cos, -sin, sin, cos], 1).view(n, 2, 2)


class SO3(ContinuousGroup):
    """Every rotation of space."""

    def __init__(self, **placement: Any) -> None:
        super().__init__(Octahedral(), placement)

    def random(self, n: int, generator: torch.Generator) -> Tensor:
        first = _directions(n, 3, generator)
        second = torch.linalg.cross(first, _directions(n, 3, generator))
        second = second / second.norm(dim=1, keepdim=True)
        return torch.stack([first, second, torch.linalg.cross(first, second)], 2)


def _directions(n: int, size: int, generator: torch.Generator) -> Tensor:
    draws = torch.randn(n, size, generator=generator, device=generator.device).double()
    return draws / draws.norm(dim=1, keepdim=True)

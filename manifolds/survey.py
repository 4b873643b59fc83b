"""The area of a closed surface, and uniform points on it, from its projection alone."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .rejection import first_accepted
from .sphere_series import log_area

MOST_COORDINATES = 6
_FIRST_CELLS, _MOST_CELLS = 2**15, 2**19
_AREA_TRIALS = 2**19
_FEWEST_HITS = 5000

Nearest = Callable[[Tensor], tuple[Tensor, Tensor]]
"""For flat rows, the nearest points of a surface and the distances to them."""


def bounding_box(project: Callable[[Tensor], Tensor], size: int) -> tuple[Tensor, Tensor] | None:
    """The extremes of what `project` returns for flat rows, or None if they have no bound."""
    directions = torch.randn(512, size, generator=torch.Generator().manual_seed(0))
    for power in range(-3, 13):
        extremes = project(10.0**power * directions)
        if extremes.abs().max() < 10.0**power / 100:
            low, high = extremes.aminmax(dim=0)
            margin = 0.1 * (high - low).max()
            return low - margin, high + margin
    return None


class Survey:
    """Small cubes that cover a surface of dimension `dim`, within the box from `low` to `high`.

    Points of a thin shell about the surface, once projected, are uniform on it, and the shell's
    volume gives its area: what curvature adds on one side it takes away on the other.
    """

    def __init__(self, nearest: Nearest, dim: int, low: Tensor, high: Tensor) -> None:
        size = len(low)
        self.nearest, self.side = nearest, float((high - low).max())
        children = torch.tensor(list(itertools.product((-0.25, 0.25), repeat=size)))
        self.centres = ((low + high) / 2)[None]
        finest = 1e-4 * float(torch.cat([low, high]).abs().max())  # float32 blurs what is smaller
        while 0 < len(self.centres) * len(children) <= _MOST_CELLS and self.side > finest:
            centres = (self.centres[:, None] + self.side * children).flatten(0, 1)
            self.side /= 2
            centres = centres[((centres > low - self.side) & (centres < high + self.side)).all(1)]
            if len(centres) >= _FIRST_CELLS:
                centres = centres[nearest(centres)[1] <= self.side * (0.6 * size**0.5 + 0.5)]
            self.centres = centres
        if not len(self.centres):
            raise ValueError(f"the surface has no point between {low.tolist()} and {high.tolist()}")

        self.thickness = self.side / 2 if size - dim > 1 else min(self.side / 2, finest * 200)
        sobol = torch.quasirandom.SobolEngine(size + 1, scramble=True, seed=0)
        self.points = self._hits(sobol.draw(_AREA_TRIALS))
        self.hit_rate, across = len(self.points) / _AREA_TRIALS, size - dim
        section = math.exp(log_area(across - 1)) / across * self.thickness**across
        self.area = self.hit_rate * len(self.centres) * self.side**size / section
        if len(self.points) < _FEWEST_HITS or (across > 1 and self.side > finest * 1000):
            raise ValueError(
                f"a surface of dimension {dim} in {size} coordinates cannot be measured, or this "
                "one has another dimension; write a Domain with its volume and sample_uniform"
            )

    def sample(self, n: int, generator: torch.Generator | None) -> Tensor:
        device, size = generator.device if generator else None, self.centres.shape[1] + 1
        return first_accepted(
            lambda trials: self._hits(torch.rand(trials, size, generator=generator, device=device)),
            n,
            self.hit_rate,
        )

    def _hits(self, unit: Tensor) -> Tensor:
        """The first column chooses a cube, and the others a point in it."""
        cubes = (unit[:, 0].double() * len(self.centres)).long().clamp(max=len(self.centres) - 1)
        trials = self.centres.to(unit)[cubes] + self.side * (unit[:, 1:] - 0.5)
        points, distances = self.nearest(trials)
        return points[distances <= self.thickness]

"""Any closed or bounded surface in space, seen from far away."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor

from ..manifolds import Domain
from ..noise import Noise
from .views import View

_POINTS, _CELLS = 2**20, 150


class Surface(View):
    """Each cell of the picture shows the nearest of many uniform points that fall in it."""

    def __init__(self, domain: Domain, view: Sequence[Any]) -> None:
        eye, up, *_ = *torch.tensor(view).double().view(-1, 3), torch.tensor([0, 1e-6, 1]).double()
        toward, right = eye / eye.norm(), torch.linalg.cross(up, eye)
        if not right.any():
            raise ValueError(f"a view needs a direction, and another that is up; got {view}")
        right = right / right.norm()
        self.axes = torch.stack([right, torch.linalg.cross(toward, right), toward])
        self.domain = domain

        x = domain.sample_uniform(_POINTS, generator=Noise.seeded(0).generator)
        seen = x.double() @ self.axes.T
        low, high = seen[:, :2].aminmax(dim=0)
        self.cell = float((high - low).max()) / (_CELLS - 4)
        self.corner, self.counts = low - 2 * self.cell, ((high - low) / self.cell).ceil().long() + 4
        (left, bottom), (far, top) = self.corner, self.corner + self.cell * self.counts
        self.limits = (float(left), float(far), float(bottom), float(top))

        cells, empty = (
            self._cells(seen[:, :2]),
            seen.new_full((int(self.counts.prod()),), -math.inf),
        )
        self.depths = empty.scatter_reduce(0, cells, seen[:, 2], "amax")
        front = seen[:, 2] == self.depths[cells]
        self.points = x.new_full((len(empty), 3), math.nan).index_put((cells[front],), x[front])

    def flatten(self, points: Tensor) -> Tensor:
        seen = points.double() @ self.axes.T
        hidden = seen[..., 2] < self.depths[self._cells(seen[..., :2])] - 4 * self.cell
        return seen[..., :2].where(~hidden[..., None], math.nan)

    def lift(self, places: Tensor) -> Tensor:
        return self.points[self._cells(places)]

    def pixels(self, count: int) -> tuple[Tensor, float]:
        return super().pixels(min(count, int(self.counts.prod())))

    def decorate(self, ax: Axes) -> None:
        """Darken the surface where it slopes away."""
        shown = self.points.isfinite().all(1)
        toward = self.axes[2].to(self.points).expand(int(shown.sum()), 3)
        slopes = self.domain.to_tangent(self.points[shown], toward).square().sum(1).clamp(max=1)
        shade = torch.zeros(len(shown), 4)
        shade[shown, 3] = 0.08 + 0.45 * (1 - (1 - slopes.float()).sqrt())
        image = shade.view(*self.counts.flip(0).tolist(), 4).numpy()
        ax.imshow(
            image, extent=self.limits, origin="lower", interpolation="bilinear", aspect="auto"
        )
        ax.set_axis_off()
        super().decorate(ax)

    def _cells(self, places: Tensor) -> Tensor:
        steps = ((places - self.corner) / self.cell).long().clamp(min=0).minimum(self.counts - 1)
        return steps[..., 1] * self.counts[0] + steps[..., 0]

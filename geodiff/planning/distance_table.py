"""A scene's signed distance as a table, which is quick but rough."""

import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import Tensor

from ..manifolds.tracing import pull_back
from .arithmetic import constant
from .obstacles import lengths

_CELLS = {2: 2**16, 3: 2**18}
_BORDER = 0.1  # of the scene's size, since an estimate may stray through a wall
_FACING = -0.9  # the cosine between the slopes on the two sides of a gap


class DistanceTable:
    """Each cell of a grid holds the plane that touches the distance at its centre.

    In the plane it also holds the way from the nearest pinch: a gap less than twice `tight` wide.
    """

    def __init__(
        self, distance: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, tight: float
    ) -> None:
        dim, border = len(low), _BORDER * (high - low)
        self.low, widths = low - border, high - low + 2 * border
        self.side = float(widths.prod() / _CELLS[dim]) ** (1 / dim)
        self.counts = (widths / self.side).ceil().long().clamp(min=2).tolist()
        strides = torch.tensor([math.prod(self.counts[axis + 1 :]) for axis in range(dim)])
        self.corners = (torch.cartesian_prod(*[torch.arange(2)] * dim) @ strides).int()
        cells = torch.cartesian_prod(*(torch.arange(n) + 0.5 for n in self.counts)).T

        def planes(heights: Tensor, slopes: Tensor) -> Tensor:
            slopes = (self.side * slopes).float()
            return torch.cat([slopes, (heights.float() - (slopes * cells).sum(0))[None]])

        heights, slopes = pull_back(distance, self.low + self.side * cells.T.double())
        self.obstacles, self.pinches = planes(heights, slopes.T), None
        slopes, heights = slopes.T.reshape(dim, *self.counts), heights.view(self.counts)
        cosines = torch.stack([(slopes * slopes.roll(1, 1 + axis)).sum(0) for axis in range(dim)])
        pinched = (cosines.amin(0) < _FACING) & (heights < tight) & (heights > -self.side)
        if dim == 2 and pinched.any():  # in space a path can go round
            nearest = scipy.ndimage.distance_transform_edt(~pinched.numpy(), None, False, True)
            away = torch.from_numpy(np.indices(self.counts) - nearest).flatten(1).float()
            self.pinches = planes(self.side * lengths(away), away / lengths(away))

    def heights(self, x: Tensor, berth: float) -> Tensor:
        """At points (dim, ...), if each pinch is an obstacle whose radius is `berth`."""
        return self._planes_at(x, berth, constant(self.corners, x)[:1])[0].amin(0)

    def heights_and_slopes(self, x: Tensor, berth: float) -> tuple[Tensor, Tensor]:
        """The lowest plane of the cells around counts, so that a narrow gap has both its sides."""
        heights, slopes = self._planes_at(x, berth, constant(self.corners, x))
        lowest = heights.amin(0)
        slope = (torch.stack(slopes) * (heights == lowest)).sum(1)
        return lowest, slope / lengths(slope)

    def _planes_at(self, x: Tensor, berth: float, corners: Tensor) -> tuple[Tensor, list[Tensor]]:
        places = ((x.flatten(1) - constant(self.low, x)[:, None]) / self.side).float().contiguous()
        first = torch.zeros_like(places[0])
        for place, count in zip(places - 0.5 * (len(corners) > 1), self.counts, strict=True):
            first = place.clamp_(0, count - 2).floor_().add_(first, alpha=count)
        cells = first.nan_to_num_(0).int() + corners[:, None]
        obstacles = constant(self.obstacles, places)
        found = [row.index_select(0, cells.flatten()).view_as(cells) for row in obstacles]
        if berth > 0 and self.pinches is not None:
            more = [row.index_select(0, cells[0])[None] for row in constant(self.pinches, places)]
            more[-1] -= berth
            found = [torch.cat(pair) for pair in zip(found, more, strict=True)]
        for slope, place in zip(found, places, strict=False):
            found[-1].addcmul_(slope, place)
        *slopes, heights = (each.view(-1, *x.shape[1:]) for each in found)
        return heights, slopes

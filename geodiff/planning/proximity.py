"""How near a robot is to a collision, and which way is out: from a table, so quick but rough."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..manifolds.tracing import pull_back
from .robots import Robot

_CELLS = {2: 2**16, 3: 2**18}
_BORDER = 0.1  # of the scene's size, since an estimate may stray through a wall
_WEAKEST_LEVER = 0.15  # of the strongest; a sphere by a joint's axis cannot be moved by turning it


def pair_gaps(robot: Robot, centres: Tensor) -> Tensor:
    """The room between the spheres that must not touch each other, (n, pairs)."""
    first, second = robot.pairs.to(centres.device).T
    columns = centres.permute(2, 1, 0).contiguous()
    offsets = columns.index_select(1, first) - columns.index_select(1, second)
    radii = robot.radii.to(centres)
    return ((offsets * offsets).sum(0) + 1e-30).sqrt().T - radii[first] - radii[second]


class Proximity:
    """Each cell of a grid holds the plane that touches the signed distance at its centre."""

    def __init__(
        self,
        distance: Callable[[Tensor], Tensor],
        room: tuple[Tensor, Tensor],
        robot: Robot,
        limits: tuple[Tensor, Tensor],
        margin: float,
    ) -> None:
        (low, high), self.robot, self.limits, self.margin = room, robot.rough(), limits, margin
        border = _BORDER * (high - low)
        self.low, widths = low - border, high - low + 2 * border
        self.side = float(widths.prod() / _CELLS[len(low)]) ** (1 / len(low))
        self.counts = (widths / self.side).ceil().long().clamp(min=2)
        cells = torch.cartesian_prod(*(torch.arange(n) + 0.5 for n in self.counts))
        heights = distance(self.low + self.side * cells.double()).float() / self.side
        slopes = torch.stack(torch.gradient(heights.view(*self.counts.tolist())), -1).view_as(cells)
        self.planes = torch.cat([slopes, (heights - (slopes * cells).sum(1))[:, None]], 1).T
        self.planes = self.planes.contiguous()
        self.lever = float(robot.travel(torch.eye(len(limits[0])).double()).max())

    def __call__(self, q: Tensor, wanted: Tensor | float) -> tuple[Tensor, Tensor]:
        """For rows, how far to move to have the `wanted` room, and the unit vector that way.

        Both are in the configuration's units, and are 0 for a row that has the room.
        """
        robot, wanted = self.robot, torch.as_tensor(wanted).to(q).expand(len(q))
        centres = robot.centres(q)
        heights, slopes = self._look_up(centres)
        gaps = heights - (robot.radii + self.margin).to(q)
        if len(robot.pairs):
            gaps = torch.cat([gaps, pair_gaps(robot, centres)], 1)
        room, worst = gaps.min(1)
        rows = (room < wanted).nonzero()[:, 0]
        pushes = self._pushes(centres[rows], slopes[rows], worst[rows])
        gradient = pull_back(robot.centres, q[rows], pushes)[1]
        steepness = gradient.norm(dim=1, keepdim=True)
        depth, way = q.new_zeros(len(q)), torch.zeros_like(q)
        depth[rows] = (wanted - room)[rows] / steepness[:, 0].clamp(min=_WEAKEST_LEVER * self.lever)
        way[rows] = gradient / steepness.clamp(min=1e-12)
        return self._with_limits(q, wanted / self.lever, depth, way)

    def _look_up(self, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The distance at each centre, and its gradient."""
        places = ((centres - self.low.to(centres)) / self.side).movedim(2, 0).contiguous().float()
        cell = 0
        for place, count in zip(places, self.counts.tolist(), strict=True):
            cell = cell * count + place.nan_to_num(0).clamp(0, count - 1).int()
        assert isinstance(cell, Tensor)
        self.planes = self.planes.to(places.device)
        planes = torch.stack([row.index_select(0, cell.flatten()) for row in self.planes])
        slopes, offsets = planes[:-1].view_as(places), planes[-1].view_as(cell)
        heights = self.side * ((slopes * places).sum(0) + offsets)
        return heights.to(centres), slopes.movedim(0, 2)

    def _pushes(self, centres: Tensor, slopes: Tensor, worst: Tensor) -> Tensor:
        """The gradient of each row's worst gap, in the centres."""
        spheres, pushes = centres.shape[1], torch.zeros_like(centres)
        alone, paired = ((test).nonzero()[:, 0] for test in (worst < spheres, worst >= spheres))
        pushes[alone, worst[alone]] = _unit(slopes[alone, worst[alone]]).to(centres)
        if len(paired):
            first, second = self.robot.pairs.to(worst.device)[worst[paired] - spheres].T
            apart = _unit(centres[paired, first] - centres[paired, second])
            pushes[paired, first], pushes[paired, second] = apart, -apart
        return pushes

    def _with_limits(
        self, q: Tensor, wanted: Tensor, depth: Tensor, way: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.robot.limits is None:
            return depth, way
        low, high = (limit.to(q) for limit in self.limits)
        inward = q.clamp(low + wanted[:, None], high - wanted[:, None]) - q
        beyond = inward.norm(dim=1)
        return depth.maximum(beyond), _unit(inward).where((beyond > depth)[:, None], way)


def _unit(v: Tensor) -> Tensor:
    return v / v.norm(dim=1, keepdim=True).clamp(min=1e-12)

"""How near a robot is to a collision, and which way is out. It guides, and proves nothing."""

import torch
from torch import Tensor

from ..manifolds.tracing import pull_back
from .arithmetic import constant
from .distance_table import DistanceTable
from .obstacles import lengths
from .robots import Robot

_WEAKEST_LEVER = 0.15  # of the strongest; a sphere by a joint's axis cannot be moved by turning it


def pair_gaps(robot: Robot, centres: Tensor) -> Tensor:
    """The room between the spheres that must not touch each other, (pairs, n)."""
    first, second = constant(robot.pairs, centres).T
    columns = centres.permute(2, 1, 0).contiguous()
    offsets = columns.index_select(1, first) - columns.index_select(1, second)
    radii = constant(robot.radii, centres)
    return lengths(offsets) - (radii[first] + radii[second])[:, None]


class Proximity:
    """Of a robot's rough stand-in. A `berth` is the distance to keep from too tight a gap."""

    def __init__(
        self, table: DistanceTable, robot: Robot, limits: tuple[Tensor, Tensor], margin: float
    ) -> None:
        self.table, self.robot, self.limits = table, robot.rough(), limits
        self.radii = self.robot.radii + margin
        self.lever = float(robot.travel(torch.eye(len(limits[0])).double()).max())

    def room(self, q: Tensor, berth: float = 0.0) -> Tensor:
        """For rows, about the room to spare."""
        centres = self.robot.centres(q)
        room = self._gaps(centres, self.table.heights(centres.permute(2, 1, 0), berth)).amin(0)
        low, high = (constant(limit, q)[:, None] for limit in self.limits)
        return room.minimum(self.lever * (q.T - low).minimum(high - q.T).amin(0))

    def escape(self, q: Tensor, wanted: Tensor, berth: float = 0.0) -> tuple[Tensor, Tensor]:
        """For rows, how far to move to have the `wanted` room, and the unit vector that way.

        Both are in the configuration's units. The first is negative with room to spare.
        """
        centres, wanted = self.robot.centres(q), wanted.to(q)
        heights, slopes = self.table.heights_and_slopes(centres.permute(2, 1, 0), berth)
        room, worst = self._gaps(centres, heights).min(0)
        way = pull_back(self.robot.centres, q, self._pushes(centres, slopes, worst))[1].T
        steepness = lengths(way)
        depth = (wanted - room) / steepness.clamp(min=_WEAKEST_LEVER * self.lever)
        low, high = (constant(limit, q)[:, None] for limit in self.limits)
        inward = q.T.clamp(low + wanted / self.lever, high - wanted / self.lever) - q.T
        beyond = lengths(inward)
        limited = beyond > depth.clamp(min=1e-12)
        return beyond.where(limited, depth), (inward / beyond).where(limited, way / steepness).T

    def _gaps(self, centres: Tensor, heights: Tensor) -> Tensor:
        """Of each sphere, and then of each pair. With the rows last, minima vectorise."""
        gaps = heights.to(centres) - constant(self.radii, centres)[:, None]
        return torch.cat([gaps, pair_gaps(self.robot, centres)]) if len(self.robot.pairs) else gaps

    def _pushes(self, centres: Tensor, slopes: Tensor, worst: Tensor) -> Tensor:
        """The gradient of each row's worst gap, in the centres."""
        spheres = torch.arange(centres.shape[1], device=worst.device)[:, None]
        pushes = slopes * (worst == spheres)
        if len(self.robot.pairs):
            first, second = constant(self.robot.pairs, centres)[(worst - len(spheres)).relu()].T
            signs = (first == spheres).float() - (second == spheres).float()
            signs *= worst >= len(spheres)
            apart = (centres.permute(2, 1, 0) * signs).sum(1, keepdim=True)
            pushes = pushes + apart / lengths(apart) * signs
        return pushes.permute(2, 1, 0).to(centres)

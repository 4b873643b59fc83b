"""`Scene`: a robot among obstacles, and which of its configurations and paths are free."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..extras import is_built_in
from ..manifolds import Box, Constrained
from ..manifolds.domain import precision_for
from ..noise import Noise
from ..storage import PathLike, replacing
from ..tensors import as_rows, as_tensor, full_precision
from . import scene_files
from .arithmetic import chunk_size, constant
from .distance_table import DistanceTable
from .obstacles import Obstacles, as_limits
from .proximity import Proximity, pair_gaps
from .robots import Disc, Robot
from .sweeps import segments_are_free

_SLACK = 1e-5  # of the scene's size; more than any rounding of a distance
_TIGHT = 0.003  # of the size; the room on each side, in a gap that guidance can hardly thread
_FLOAT32_REACH = 10  # sizes; up to here, float32 rounds by less than the slack
_VALUES_AT_ONCE = 2**19


class Scene:
    """A robot in the box from `low` to `high`, whose sides are walls.

    Args:
        obstacles: The fixed ones.
        extra: More of them, which `scene.fixed` leaves out.
        robot: By default a point.
        margin: How far the robot's body must keep from obstacles and walls.

    Attributes:
        limits: The least and the greatest configuration.
        size, span: The longest side of the scene, and that of the limits.
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        obstacles: Obstacles | None = None,
        *,
        extra: Obstacles | None = None,
        robot: Robot | None = None,
        margin: float = 0.0,
    ) -> None:
        self.low, self.high = as_limits(low, high)
        self.obstacles, self.extra = obstacles or Obstacles(), extra or Obstacles()
        if not isinstance(self.obstacles, Obstacles) or not isinstance(self.extra, Obstacles):
            raise TypeError("obstacles must be given as Obstacles(spheres=, boxes=, occupancy=)")
        self.robot = robot or Disc()
        least, most = self.robot.limits or (self.low, self.high)
        self.limits = least.cpu(), most.cpu()
        self.dim, self.joints = len(self.low), len(self.limits[0])
        dims = self.obstacles.dims | self.extra.dims
        dims |= {self.dim, self.robot.centres(self.limits[0][None]).shape[2]}
        if dims not in ({2}, {3}):
            raise ValueError(
                f"the limits, obstacles and robot must be all in 2 dimensions or all in 3: {dims}"
            )
        if not 0 <= margin < torch.inf:
            raise ValueError(f"margin must be finite and not negative, got {margin!r}")
        self.margin, self.size = float(margin), float((self.high - self.low).max())
        self.dtype = torch.promote_types(
            precision_for(self.low, self.high), precision_for(*self.limits)
        )
        self.span = float((self.limits[1] - self.limits[0]).max())
        coarse = max(self.obstacles.reach, self.extra.reach) > _FLOAT32_REACH * self.size
        self._checked_in = torch.float64 if coarse else self.dtype
        self.slack = _SLACK * self.size

    @classmethod
    def from_file(cls, path: PathLike, *, robot: Robot | None = None) -> "Scene":
        """From JSON, with all of its obstacles. A `robot` takes the place of the file's."""
        return scene_files.read(path, robot, cls)

    @classmethod
    def example(cls, robot: Robot | None = None) -> "Scene":
        """A room from -1 to 1, with three extra obstacles, and space for an arm at its centre."""
        centres = [(-0.55, 0.5), (0.05, 0.6), (0.55, -0.05), (-0.1, -0.55), (-0.6, -0.1)]
        boxes = [((0.6, 0.6), (0.3, 0.25), 0.04), ((0.5, -0.6), (0.4, 0.15), 0.04)]
        extra = Obstacles([((0.3, 0.27), 0.1), ((-0.27, 0.2), 0.09)], [((-0.5, -0.55), (0.2, 0.2))])
        fixed = Obstacles([(centre, 0.15) for centre in centres], boxes)
        return cls((-1, -1), (1, 1), fixed, extra=extra, robot=robot or Disc(0.01))

    @classmethod
    def random(
        cls, count: int = 15, extra: int = 5, *, dim: int = 2, seed: int | None = None
    ) -> "Scene":
        """`count` fixed and `extra` spheres and boxes, at random from -1 to 1, round a disc."""
        noise = Noise.seeded(seed)

        def draw(n: int) -> Obstacles:
            centres = (1.8 * noise.uniform(n, dim) - 0.9).tolist()
            sizes = ((0.06 + 0.07 * noise.uniform(n, dim)) * dim).tolist()
            shapes = list(zip(centres, sizes, strict=True))
            spheres = [(centre, size[0] / 2) for centre, size in shapes[::2]]
            return Obstacles(spheres, [(*shape, 0.02) for shape in shapes[1::2]])

        return cls([-1] * dim, [1] * dim, draw(count), extra=draw(extra), robot=Disc(0.01))

    def save(self, path: PathLike) -> None:
        """Write JSON, atomically. A robot of your own is left out, and is given to `from_file`."""
        with replacing(path) as file:
            file.write(json.dumps(self.settings(), indent=1).encode())

    def settings(self) -> dict[str, Any]:
        """What its file holds."""
        parts = self.obstacles, self.extra, self.robot, self.margin
        return scene_files.describe(self.low, self.high, *parts)

    def __repr__(self) -> str:
        fixed, extra = (
            len(each.spheres) + len(each.boxes) + bool(each.occupancy)
            for each in (self.obstacles, self.extra)
        )
        return (
            f"Scene({self.low.tolist()} to {self.high.tolist()}, {fixed} fixed and {extra} extra "
            f"obstacles, {type(self.robot).__name__}, margin={self.margin:g})"
        )

    @cached_property
    def fixed(self) -> "Scene":
        """The scene without its extra obstacles."""
        return self.with_extra(None) if self.extra else self

    def with_extra(self, extra: Obstacles | None) -> "Scene":
        """The scene with these extra obstacles, in place of any that it has."""
        options: dict[str, Any] = {"extra": extra, "robot": self.robot, "margin": self.margin}
        return Scene(self.low, self.high, self.obstacles, **options)

    def rough(self) -> "Scene":
        """The scene with a quicker stand-in for its robot, for what needs no proof."""
        options: dict[str, Any] = {"extra": self.extra, "margin": self.margin}
        return Scene(self.low, self.high, self.obstacles, robot=self.robot.rough(), **options)

    @cached_property
    def free_space(self) -> Constrained:
        """The configurations that are free, as a domain."""
        steepest = float(self.travel(torch.eye(self.joints).double()).norm(dim=0).max())
        lipschitz = 1.0 if isinstance(self.robot, Disc) else steepest
        return self.region(lipschitz=lipschitz)

    def region(self, **options: Any) -> Constrained:
        """`free_space`, with your own options for `Constrained`."""
        return Constrained(Box(*self.limits), lambda q: -self.gaps(q).amin(1), **options)

    @cached_property
    def proximity(self) -> Proximity:
        """A quick and rough `clearance`, with its gradient, for guidance."""
        tight = float(self.robot.radii.min()) + self.margin + _TIGHT * self.size
        table = DistanceTable(self.distance, self.low, self.high, tight)
        return Proximity(table, self.robot, self.limits, self.margin)

    def distance(self, x: Tensor) -> Tensor:
        """From rows of points in space to the nearest obstacle or wall, negative inside."""
        found = (x - constant(self.low, x)).minimum(constant(self.high, x) - x).amin(1)
        for obstacles in filter(None, (self.obstacles, self.extra)):
            found = found.minimum(obstacles.distance(x))
        return found

    def gaps(self, q: Tensor) -> Tensor:
        """For rows, the room to spare of each of the robot's spheres, and then of each pair."""
        centres = self._kinematics(self.robot.centres, q)
        by_sphere = centres.transpose(0, 1)
        distances = self.distance(by_sphere.flatten(0, 1)).view(by_sphere.shape[:2])
        own = distances - constant(self.robot.radii, q)[:, None] - self.margin
        return torch.cat([own, pair_gaps(self.robot, centres)]).T

    def travel(self, step: Tensor) -> Tensor:
        """The most by which each of `gaps` can change along a step."""
        each = self._kinematics(self.robot.travel, step).T
        first, second = constant(self.robot.pairs, step).T
        return torch.cat([each, each.index_select(0, first) + each.index_select(0, second)]).T

    def _kinematics(self, method: Callable[[Tensor], Tensor], q: Tensor) -> Tensor:
        if is_built_in(self.robot):
            return method(q)
        # A user's robot may multiply matrices, which TF32 and autocast round unless in float64.
        with full_precision(q):
            return method(q.double()).to(q.dtype)

    def clearance(self, q: Any) -> Tensor:
        """The room to spare beyond the margin. It is negative in a collision or out of limits."""
        rows, batch = as_rows(q, (self.joints,), "the configurations")
        low, high = (constant(limit, rows) for limit in self.limits)
        within = (rows - low).minimum(high - rows).amin(1)
        chunks = rows.split(self._rows_at_once(rows))
        room = torch.cat([self.gaps(chunk).amin(1) for chunk in chunks])
        return room.where(within >= 0, room.minimum(within)).view(batch)

    @torch.no_grad()
    def is_free(self, paths: Any) -> Tensor:
        """Whether each path (..., waypoints, joints) is free all along its straight segments.

        True is a proof. A path within 0.01% of the scene's size of touching may get False.
        """
        paths = as_tensor(paths, "paths")
        if paths.ndim < 2 or paths.shape[-2] < 2 or paths.shape[-1] != self.joints:
            raise ValueError(
                f"paths need shape (..., 2 or more waypoints, {self.joints}), "
                f"and have {tuple(paths.shape)}"
            )
        rows = paths.reshape(-1, *paths.shape[-2:]).to(
            torch.promote_types(paths.dtype, self._checked_in)
        )
        low, high = (limit.to(rows.device) for limit in self.limits)
        free = ((rows >= low) & (rows <= high)).flatten(1).all(1)
        most = self._rows_at_once(rows)
        for chunk in free.nonzero()[:, 0].split(1 + most // rows.shape[1]):
            free[chunk] = segments_are_free(rows[chunk], self.gaps, self.travel, self.slack, most)
        return free.view(paths.shape[:-2])

    def sample_free(self, n: int, *, clearance: float = 0.0, seed: int | None = None) -> Tensor:
        """`n` configurations, uniform among those with this much room to spare."""
        noise, (low, high), found = Noise.seeded(seed), self.limits, []
        for _ in range(100):
            q = low.lerp(high, noise.uniform(2 * n + 1000, self.joints).double()).to(self.dtype)
            found.append(q[self.clearance(q) > clearance])
            if sum(map(len, found)) >= n:
                return torch.cat(found)[:n]
        raise ValueError(f"the scene has all but no free space with a clearance of {clearance:.3g}")

    def _rows_at_once(self, like: Tensor) -> int:
        gaps = len(self.robot.radii) + len(self.robot.pairs)
        return 1 + chunk_size(_VALUES_AT_ONCE, like) // gaps

"""Costs of paths (n, waypoints, joints), for `plan(cost=)`. Any differentiable one will do."""

from collections.abc import Callable

import torch
from torch import Tensor

from .scene import Scene


def length(paths: Tensor) -> Tensor:
    return (paths.diff(dim=1).square().sum(2) + 1e-24).sqrt().sum(1)


def smoothness(paths: Tensor) -> Tensor:
    """The mean square rate at which the velocity changes, if a path takes one unit of time."""
    bends = paths.diff(n=2, dim=1) * (paths.shape[1] - 1) ** 2
    return bends.square().sum((1, 2)) / max(bends.shape[1], 1)


def collision(scene: Scene, room: float) -> Callable[[Tensor], Tensor]:
    """The mean square of how far waypoints and midpoints must move, to have `room` to spare."""

    def cost(paths: Tensor) -> Tensor:
        points = torch.cat([paths, (paths[:, 1:] + paths[:, :-1]) / 2], 1)
        rows = points.flatten(0, 1)
        depth, way = scene.proximity.escape(rows.detach(), rows.new_full((), room))
        depth = depth - ((rows - rows.detach()) * way).sum(1)
        return depth.relu().square().view(points.shape[:2]).mean(1)

    return cost

"""The measures by which Motion Planning Diffusion and the thesis judge a batch of paths."""

import math
from typing import Any

import torch
from torch import Tensor

from ..tensors import as_tensor
from . import costs
from .scene import Scene

_CHECK_POINTS = 5  # inside each segment


def colliding_points(paths: Tensor, scene: Scene) -> Tensor:
    """Whether each of 5 points inside each segment collides. These can miss a thin obstacle."""
    shares = torch.linspace(0, 1, _CHECK_POINTS + 2).to(paths)[1:-1, None]
    points = paths[:, :-1, None].lerp(paths[:, 1:, None], shares)
    return scene.clearance(points).flatten(1) < 0


def smoothness(velocities: Tensor) -> Tensor:
    """The sum of the changes in velocity. Less is smoother."""
    return velocities.diff(dim=1).norm(dim=2).sum(1)


def waypoint_variance(paths: Tensor) -> float:
    """The sum over waypoints of the variance of the distances between paths."""
    cells = len(paths) ** 2
    if cells < 4:
        return math.nan
    distances = (torch.pdist(waypoint) for waypoint in paths.double().unbind(1))
    return sum(float(d.square().sum() - d.sum() ** 2 / cells) / (cells - 1) for d in distances)


def summarise(paths: Any, velocities: Any, scene: Scene) -> dict[str, float]:
    """The four figures of the thesis's tables. The last two are of the paths that are free."""
    paths, velocities = as_tensor(paths, "paths"), as_tensor(velocities, "velocities")
    velocities = velocities.to(paths.device)
    collides = colliding_points(paths, scene)
    free = ~collides.any(1)
    cost = (costs.length(paths) + smoothness(velocities))[free]
    return {
        "non-colliding %": 100 * float(free.double().mean()),
        "collision intensity %": 100 * float(collides.double().mean()),
        "waypoint variance": waypoint_variance(paths[free]),
        "lowest cost": float(cost.min()) if len(cost) else math.nan,
    }

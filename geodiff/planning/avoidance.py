"""Obstacles as a constraint on the denoised path."""

import torch
from torch import Tensor

from ..manifolds import State
from ..sampling import Constraint, Course
from .curves import hats
from .scene import Scene

_ROOM = 0.006  # of the scene's size; what the constraint asks for beyond the margin
_POINTS = 96
_STIFFNESS = 0.7  # of each point


class Avoidance(Constraint):
    """Keeps points all along a path's straight segments clear of a scene's obstacles.

    Args:
        weights: Of the two ends and the coefficients, for each waypoint.
        ends: The start and the goal.
    """

    def __init__(self, scene: Scene, weights: Tensor, ends: Tensor) -> None:
        super().__init__(scene.clearance, stiffness=_STIFFNESS)
        shares = torch.linspace(0, 1, _POINTS + 2).to(weights)
        weights = hats(shares, len(weights)) @ weights
        self.proximity, self.line, self.weights = (
            scene.proximity,
            weights[:, :2] @ ends,
            weights[:, 2:],
        )
        # Beside an end that has little room, no path can have more.
        room, first, last = _ROOM * scene.size, *scene.clearance(ends)
        by_the_ends = (first + 20 * room * shares).minimum(last + 20 * room * (1 - shares))
        self.wanted = by_the_ends.clamp(max=room)[1:-1]

    def linearise(self, course: Course, state: State) -> tuple[Tensor, Tensor]:
        z = state.x
        points = self.line + self.weights @ course.decode(z).to(self.weights)
        unit = (course.decode(z[:1] * 0 + 1) - course.decode(z[:1] * 0)).max().to(z)
        inner = points[:, 1:-1]
        depth, way = self.proximity(inner.flatten(0, 1), self.wanted.repeat(len(z)))
        depth, way = depth.view(inner.shape[:2]).to(z), way.view_as(inner).to(z)
        # Sliding along the path frees a point but not the path, which must step aside.
        along = torch.nn.functional.normalize(points[:, 2:] - points[:, :-2], dim=2).to(z)
        way = way - (way * along).sum(2, keepdim=True) * along
        depth, places = depth.topk(max(1, int((depth > 0).sum(1).max())), sorted=False)
        way, weights = way.take_along_dim(places[..., None], 1), self.weights[1:-1].to(z)[places]
        return depth / unit, -(weights[..., None] * way[:, :, None]).flatten(2)

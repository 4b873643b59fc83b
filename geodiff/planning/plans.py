"""What a planner returns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import costs, metrics
from .scene import Scene


class NoPathError(RuntimeError):
    """None of the paths is valid."""


@dataclass(frozen=True, repr=False)
class Plans:
    """Raw samples, with none dropped.

    Attributes:
        paths: (n, waypoints, joints), at even times.
        velocities: Likewise. They are 0 at both ends.
        valid: (n,). True where the whole path is proved to be free in `scene`.
    """

    paths: Tensor
    velocities: Tensor
    valid: Tensor
    scene: Scene

    def best(self) -> Tensor:
        """The shortest valid path, (waypoints, joints).

        Raises:
            NoPathError: If there is none.
        """
        if not self.valid.any():
            raise NoPathError(self.failure)
        return self.paths[costs.length(self.paths).where(self.valid, torch.inf).argmin()]

    def metrics(self) -> dict[str, float]:
        """The share that does not collide, collision intensity, variance and lowest cost."""
        return metrics.summarise(self.paths, self.velocities, self.scene)

    @property
    def failure(self) -> str:
        return (
            f"none of the {len(self.paths)} paths is valid: the goal may be unreachable from the "
            "start. If it is not, ask for more paths or waypoints, or fit the planner on this scene"
        )

    def __repr__(self) -> str:
        count = int(self.valid.sum())
        return f"Plans({f'{count} of {len(self.paths)} valid' if count else self.failure})"

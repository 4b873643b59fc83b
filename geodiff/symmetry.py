"""Exact equivariance by frame averaging."""

from torch import Tensor, nn

from .conditions import Condition
from .groups import CoordinateAction, SymmetryGroup
from .manifolds import Domain, FreeVectors, State, Vectors
from .sde import Field, Process
from .tensors import Noise, tile


class FrameAverage(nn.Module):
    """s(x, c) = mean over g of g^-1 field(g x, g c), in one call on the whole orbit."""

    def __init__(self, group: SymmetryGroup, process: Process, condition: Condition | None) -> None:
        super().__init__()
        domain = process.domain
        if not isinstance(domain.layout, Vectors) or len(domain.shape) > 2:
            raise ValueError(
                f"{group!r} turns Cartesian coordinates, and has no plain action on {domain!r}"
            )
        self.action = CoordinateAction(group, domain.shape[-1])
        self.condition_action = None
        if condition is not None and condition.turns:
            self.condition_action = CoordinateAction(group, condition.size)
        if group.centre is not None:
            if len(group.centre) != domain.shape[-1]:
                raise ValueError(f"the centre {group.centre} is not a point of {domain!r}")
            movable = isinstance(domain.layout, FreeVectors) and process.standardises
            if any(group.centre) and not movable:
                raise ValueError(
                    f"a centre off the origin needs Euclidean space and a built-in process, "
                    f"not {domain!r} with {type(process).__name__}"
                )
        if domain.compact:
            probes = domain.sample_uniform(256, generator=Noise.seeded(0).generator)
            if not domain.contains(self.action.orbit(probes)).all():
                raise ValueError(f"{group!r} does not map {domain!r} to itself")

    def forward(
        self, domain: Domain, field: Field, state: State, t: Tensor, condition: Tensor | None
    ) -> Tensor:
        orbit = self.action.orbit(state.x)
        if self.condition_action is None or condition is None:
            condition = tile(condition, len(orbit))
        else:
            condition = self.condition_action.orbit(condition).flatten(0, 1)
        scores = field(domain.locate(orbit.flatten(0, 1)), t.repeat(len(orbit)), condition)
        return self.action.undo(scores.reshape(orbit.shape)).mean(0)

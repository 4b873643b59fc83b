"""A group's action on all that a score is given: to average over it, or to turn rows by it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..calculus import divergence_of
from ..conditions import Condition
from ..groups import SO2, Action, ContinuousGroup, SymmetryGroup
from ..manifolds import Domain, FreeVectors, Parts, State
from ..noise import Noise
from ..sde import Process
from ..tensors import tile
from .actions import action_on

_DRIFT_POINTS, _DRIFT_TOLERANCE = 256, 1e-3


class Hints(NamedTuple):
    """What a network may be told beside the condition.

    Attributes:
        estimate: An earlier guess at the clean point, for a self-conditioned network.
        known: For each row, whether the network may see the condition.
    """

    estimate: Tensor | None = None
    known: Tensor | None = None


HintedField = Callable[[State, Tensor, Tensor | None, Hints], Tensor]


class Turn(NamedTuple):
    """One element of the group for each row."""

    action: Action
    condition_action: Action | None
    elements: Tensor

    def point(self, x: Tensor) -> Tensor:
        return self.action.turn(x, self.elements)

    def back(self, x: Tensor) -> Tensor:
        return self.action.turn(x, self.elements, back=True)

    def condition(self, features: Tensor | None) -> Tensor | None:
        if self.condition_action is None or features is None:
            return features
        return self.condition_action.turn(features, self.elements)


def _upright_element(orbit: Tensor) -> Tensor:
    """For each row of an orbit (elements, rows, ...), the element that puts it in a standard pose.

    That pose is the one most like a fixed pattern, so it is the same however the row lay at first.
    """
    flat = orbit.flatten(2).double()
    return (flat * Noise.seeded(0).normal(flat.shape[2]).to(flat)).sum(2).argmax(0)


class Frames(nn.Module):
    """The group on a process's points, and on the condition's features if they turn."""

    def __init__(self, group: SymmetryGroup, process: Process, condition: Condition | None) -> None:
        super().__init__()
        self.group = group
        self._acted_on = process.domain, condition  # a tuple, since the model holds their tensors
        self.action, self.condition_action = self._actions(group)
        if not isinstance(self.domain.layout, FreeVectors):
            self._require_isometry(process)
        if isinstance(group, ContinuousGroup) and self.condition_action is None:
            self._require_freedom()

    @property
    def domain(self) -> Domain:
        return self._acted_on[0]

    def conditions(self, features: Tensor | None) -> Tensor | None:
        """The features that go with each element of an orbit, one element after another."""
        if self.condition_action is None or features is None:
            return tile(features, len(self.group.matrices))
        return self.condition_action.orbit(features).flatten(0, 1)

    def average(
        self, field: HintedField, state: State, t: Tensor, features: Tensor | None, hints: Hints
    ) -> Tensor:
        """s(x, c) = mean over g of g^-1 field(g x, g c), in one call on the whole orbit."""
        orbit, (estimate, known) = self.action.orbit(state.x), hints
        estimate = None if estimate is None else self.action.orbit(estimate).flatten(0, 1)
        scores = field(
            self.domain.locate(orbit.flatten(0, 1)),
            t.repeat(len(orbit)),
            self.conditions(features),
            Hints(estimate, tile(known, len(orbit))),
        )
        return self.action.undo(scores.reshape(orbit.shape)).mean(0)

    def at_random(self, n: int, noise: Noise) -> Turn:
        """A uniformly random element for each of `n` rows."""
        device, count = noise.generator.device, len(self.group.matrices)
        elements = torch.randint(count, (n,), generator=noise.generator, device=device)
        if not isinstance(self.group, ContinuousGroup):
            return Turn(self.action, self.condition_action, elements)
        on_points, on_features = self._actions(self.group.redrawn(noise.generator))
        return Turn(on_points.to(device), on_features and on_features.to(device), elements)

    def upright(self, features: Tensor | None) -> Turn | None:
        """What puts each condition in a standard pose, if the group is finite and turns it."""
        if self.condition_action is None or features is None:
            return None
        if isinstance(self.group, ContinuousGroup):
            return None
        elements = _upright_element(self.condition_action.orbit(features))
        return Turn(self.action, self.condition_action, elements)

    @torch.enable_grad()
    def breaks_symmetry(
        self,
        process: Process,
        log_density: Callable[[Tensor, Tensor], Tensor],
        features: Tensor | None,
    ) -> bool:
        """Whether g^-1 drift(g x, g c) - drift(x, c) moves the density at any time.

        If it does not, an invariant law stays invariant, though the drift may not be equivariant.
        """
        device, domain = next(self.action.buffers()).device, self.domain
        noise = Noise.seeded(0, device)
        t = process.time(noise.uniform(_DRIFT_POINTS))
        x = process.sample_prior(len(t), noise, features).to(t.dtype).requires_grad_()
        state, turn = domain.locate(x), self.at_random(len(t), noise)
        own = process.drift(state, t, features)
        gap = turn.back(process.drift(domain.locate(turn.point(x)), t, turn.condition(features)))
        gap = gap - own
        if gap.norm() <= _DRIFT_TOLERANCE * own.norm():
            return False
        heights = log_density(x, t)
        slope = torch.autograd.grad(heights.sum(), x)[0] if heights.requires_grad else 0 * x
        along = (gap * slope).flatten(1).sum(1)
        outflow = along + divergence_of(gap, domain, state, None)
        size = gap.norm() * (slope.norm() / len(t) ** 0.5 + 1 / domain.length_scale)
        return bool(outflow.norm() > _DRIFT_TOLERANCE * size)

    def require_drift_preserves(self, process: Process, features: Tensor | None) -> None:
        """Refuse a drift that would spoil the symmetry of the prior."""
        if features is not None:
            features = features[torch.arange(_DRIFT_POINTS) % len(features)]
        if self.breaks_symmetry(
            process, lambda x, t: process.prior_log_prob(x, features), features
        ):
            raise ValueError(
                f"the drift of {type(process).__name__} does not preserve {self.group!r}: "
                "drift(g x) must be g drift(x), up to a flow that leaves the density unchanged"
            )

    def _actions(self, group: SymmetryGroup) -> tuple[Action, Action | None]:
        domain, condition = self._acted_on
        turns = condition is not None and condition.turns
        return action_on(domain, group), condition.action(group) if condition and turns else None

    def _require_freedom(self) -> None:
        """Refuse a group that can carry any point of the domain to any other."""
        domain = self.domain
        swept = 1 if isinstance(self.group, SO2) else 2 if domain.shape == (3,) else 3
        parts = domain.layout.parts if isinstance(domain.layout, Parts) else [domain.layout]
        all_turn = len(set(self.group.factor or [0])) == len(parts)
        if domain.compact and domain.dim <= swept and all_turn:
            raise ValueError(
                f"only the uniform law on {domain!r} is invariant under {self.group!r}, so there "
                "is nothing to learn; give a condition that turns, as Vector(3, turns=True)"
            )

    def _require_isometry(self, process: Process) -> None:
        domain, group, noise = process.domain, self.group, Noise.seeded(0)
        count = max(8, min(2**14, 2**20 // domain.dim) // len(group.matrices))
        if domain.compact:
            x = domain.sample_uniform(count, generator=noise.generator)
        else:
            x = process.sample_prior(count, noise, None)
        orbit, v = self.action.orbit(x), noise.tangent(domain, domain.locate(x))
        if not domain.contains(orbit, tolerance=1e-4).all():
            raise ValueError(
                f"{group!r} does not map {domain!r} to itself; it turns about the origin, "
                "unless it is given centre="
            )
        if not torch.allclose(domain.norm(orbit, self.action.orbit(v)), domain.norm(x, v), 1e-2):
            raise ValueError(f"{group!r} does not keep the distances of {domain!r}")

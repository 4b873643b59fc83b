"""Potentials near a point: their values, their gradients, and what noise does to both."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..manifolds import State
from ..noise import Noise
from .guidance import Course
from .source import Term, gradient

_NEWTON_STEPS = 30
_REACH, _MET, _SOLVED = 8, 0.2, 1e-3  # distances, in standard deviations of the least noise


class Expansion(NamedTuple):
    """A potential's m values at n points, to first order. Scalars are in float64.

    Attributes:
        gradients: (n, m, coordinates), in ambient coordinates.
        responses: The same, raised by the metric and times the noise's variance.
    """

    values: Tensor
    gradients: Tensor
    responses: Tensor

    @classmethod
    def of(cls, term: Term, course: Course, x: Tensor, cases: Tensor, std: Tensor) -> "Expansion":
        with torch.enable_grad():
            z = x.detach().requires_grad_()
            values = term.values(course.decode(z), cases)
        picks = torch.eye(values.shape[1]).to(values)[:, None].expand(-1, len(x), -1)
        slopes = [gradient(values, z, pick) for pick in picks]
        raised = [std**2 * course.process.domain.raise_gradient(x, each) for each in slopes]
        stacked = (torch.stack(each, 1).flatten(2).double() for each in (slopes, raised))
        return cls(values.detach().double(), *stacked)

    @property
    def covariance(self) -> Tensor:
        return self.gradients @ self.responses.mT

    def distance(self, change: Tensor, least_std: Tensor | float = 0) -> Tensor:
        """Of each row's largest change, in standard deviations."""
        std = self.covariance.diagonal(dim1=1, dim2=2).sqrt() + least_std
        return (change / (std + 1e-100)).abs().nan_to_num(torch.inf).amax(1)

    def step_for(self, change: Tensor) -> Tensor:
        """The least move that changes values by `change`, and leaves those free where it is 0."""
        on = (change != 0).to(change)
        system = self.covariance * on[:, None] * on[..., None]
        system = system + (1e-6 * system.diagonal(dim1=1, dim2=2) + 1 - on).diag_embed()
        forces = torch.linalg.solve_ex(system, change).result
        return (forces[:, None] @ self.responses)[:, 0].nan_to_num(0, 0, 0)


class Twist:
    """The twisting function of sequential Monte Carlo, for one potential.

    The denoised estimate's error is taken to be as large as the noise. That is an upper bound for
    a log-concave law, and a twist that is too wide loses no mode, as one that is too narrow does.

    Attributes:
        nonlinearity: As `Potential.log_twist` takes it, from the last step's particles.
    """

    def __init__(self, term: Term, course: Course, noise: Noise) -> None:
        self.term, self.potential, self.course, self.noise = term, term.potential, course, noise
        self.nonlinearity = torch.zeros(())
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []

    def observe(self, estimate: State, cases: Tensor, std: Tensor) -> Tensor:
        """Take in the next chunk of particles, and return the log twist's gradient there."""
        x, domain = estimate.x, self.course.process.domain
        near = Expansion.of(self.term, self.course, x, cases, std)
        probe = std * self.noise.tangent(domain, estimate)
        moved = self.term.values(self.course.decode(domain.move(estimate, probe).state.x), cases)
        linear = near.values + (near.gradients * probe.flatten(1)[:, None]).sum(2)
        covariance = near.covariance
        self._seen.append((near.values, covariance, (moved - linear).nan_to_num(0, 0, 0)))
        with torch.enable_grad():
            values = near.values.clone().requires_grad_()
            twist = self.potential.log_twist(values, covariance, self.nonlinearity.to(values))
        slopes = gradient(twist, values, torch.ones_like(twist))
        return (slopes[..., None] * near.gradients).sum(1).to(x).view(x.shape)

    def collect(self) -> Tensor:
        """The log twist of all the particles observed since the last call."""
        values, covariance, remainders = map(torch.cat, zip(*self._seen, strict=True))
        self._seen = []
        # Variance over mean size is k sigma^2 for k r^2 / 2 in any dimension, and a step's height.
        self.nonlinearity = (remainders.var(0, correction=0) / remainders.abs().mean(0)).nan_to_num(
            0
        )
        twist = self.potential.log_twist(values, covariance, self.nonlinearity)
        return twist.nan_to_num(-1e30).clamp(-1e30, 1e30)


def enforce(
    twists: Sequence[Twist], state: State, cases: Tensor, std: Tensor
) -> tuple[State, Tensor]:
    """Move points that meet hard potentials to within the least noise, so that they meet them.

    It also returns the log twist before the move, or -inf for a point that cannot be mended.
    """
    logs = state.x.new_zeros(len(cases), dtype=torch.float64)

    def expand(twist: Twist) -> tuple[Expansion, Tensor]:
        near = Expansion.of(twist.term, twist.course, state.x, cases, std)
        return near, twist.potential.violation(near.values)

    def moved(twist: Twist, near: Expansion, change: Tensor) -> State:
        step = near.step_for(change.where(logs.isfinite()[:, None], 0))
        return twist.course.process.domain.move(state, step.to(state.x).view(state.x.shape)).state

    for twist in twists:
        near, violation = expand(twist)
        logs += twist.potential.log_twist(near.values, near.covariance, twist.nonlinearity)
        reach = _REACH + twist.course.process.domain.dim**0.5
        logs[~(near.distance(violation, twist.nonlinearity) < reach)] = -torch.inf
    for twist in twists:
        near = expand(twist)[0]
        state = moved(twist, near, twist.potential.finish(near.values, near.covariance))
    for _ in range(_NEWTON_STEPS):
        solved = True
        for twist in twists:
            near, violation = expand(twist)
            solved &= bool((near.distance(violation)[logs.isfinite()] < _SOLVED).all())
            state = moved(twist, near, -violation)
        if solved:
            break
    for twist in twists:
        near, violation = expand(twist)
        logs[~(near.distance(violation) < _MET)] = -torch.inf
    return state, logs

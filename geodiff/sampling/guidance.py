"""Steering samples, on any domain, by a cost or a constraint that the model never saw."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..manifolds import Domain, State
from ..manifolds.checks import require_count, require_length
from ..manifolds.tracing import pull_back
from ..sde import Process
from ..tensors import per_row
from .geodesics import carry_back, follow

PointFunction = Callable[[Tensor], Tensor]

_PASSES = 2
_FURTHEST = 4  # standard deviations of the noise, beyond which a gradient says little


@dataclass
class Course:
    """One batch on its way from the prior, as guidance sees it.

    Attributes:
        decode: From the process's coordinates to the user's points, differentiably.
        encode: The way back.
        data_variance: Of the data in flat space, in the process's coordinates.
        memory: For what a guidance wants to keep from one step to the next.
    """

    process: Process
    decode: PointFunction = lambda z: z
    encode: PointFunction = lambda x: x
    data_variance: Tensor | float = 1.0
    memory: dict[Any, Any] = field(default_factory=dict)

    def doubt(self, x: Tensor, t: Tensor) -> Tensor:
        """The variance of the data about its estimate, for each coordinate of `x`."""
        if not self.process.gaussian:
            return per_row(self.process.resolution(t) ** 2, x).expand_as(x)
        return (1 / (1 / self.data_variance + per_row(t**-2, x))).expand_as(x)


class Guidance:
    """Four places to step in, each of which does nothing by default. `t` has a value a row."""

    def log_odds(self, course: Course, state: State, t: Tensor) -> Tensor | float:
        """By how much to favour each draw of a prior that follows the data."""
        return 0.0

    def score(self, course: Course, state: State, t: Tensor, score: Tensor) -> Tensor:
        """The score to follow instead."""
        return score

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        """A tangent by which to move the denoised estimate."""
        return None

    def settle(self, course: Course, before: State, after: State) -> State:
        """The state to go on from, after a step."""
        return after


class Cost(Guidance):
    """Lean toward the density times exp(-cost).

    Args:
        cost: A differentiable function from points (n, *shape) to (n,), or a dict from several
            to their weights.
        at: Where the gradient is taken: at the denoised "estimate", or at the noisy "state".
    """

    def __init__(
        self, cost: PointFunction | Mapping[PointFunction, float], *, at: str = "estimate"
    ) -> None:
        self.terms = dict(cost) if isinstance(cost, Mapping) else {cost: 1.0}
        if not all(callable(term) and math.isfinite(w) for term, w in self.terms.items()):
            raise TypeError(f"cost must be a function, or {{function: weight}}; got {cost!r}")
        if at not in ("estimate", "state"):
            raise ValueError(f"at must be 'estimate' or 'state', got {at!r}")
        self.at = at

    def log_odds(self, course: Course, state: State, t: Tensor) -> Tensor:
        return -self._terms_at(course.decode(state.x)).sum(0)

    def score(self, course: Course, state: State, t: Tensor, score: Tensor) -> Tensor:
        if self.at != "state":
            return score
        process, x = course.process, state.x
        variance = per_row(process.resolution(t) ** 2, x).expand_as(x)
        return score + self._descent(course, x, per_row(process.signal(t), x), variance) / variance

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        x = estimate.x
        return self._descent(course, x, 1.0, course.doubt(x, t)) if self.at == "estimate" else None

    def _terms_at(self, points: Tensor) -> Tensor:
        return torch.stack([w * _each_row(f, points).sum(1) for f, w in self.terms.items()])

    def _descent(
        self, course: Course, x: Tensor, signal: Tensor | float, variance: Tensor
    ) -> Tensor:
        def cost(z: Tensor) -> Tensor:
            return self._terms_at(course.decode(z / signal))

        domain, slope = course.process.domain, pull_back(cost, x)[1].nan_to_num(0)
        step = -variance * domain.raise_gradient(x, slope)
        reach = domain.norm(x, step / variance.sqrt(), keepdim=True) / domain.dim**0.5
        step = step / reach.clamp(min=1)
        # A second gradient gives the curvature, so that a steep cost does not overshoot.
        tried = domain.move(domain.locate(x), step)
        fall = -(slope * step).flatten(1).sum(1)
        bend = fall + (pull_back(cost, tried.state.x)[1] * tried.velocity).flatten(1).sum(1)
        share = fall / (domain.inner(x, step / variance.sqrt()) + bend.relu())
        return step * per_row(share.nan_to_num(0).clamp(0, _FURTHEST), step)


class Constraint(Guidance):
    """Keep every value of `function` at or below 0, by moving the denoised estimate.

    At each step, Gauss-Newton iterations look for the nearest estimate that has no excess. The
    penalty on an excess stiffens as the noise falls, so a few sigma_min of one can remain.

    Args:
        function: A differentiable one, from points (n, *shape) to (n,) or (n, m).
        stiffness: Of that penalty, against the pull of the model's own estimate.
        iterations: At each call of the network. They start from the last call's answer.
        damping: The share of each iteration's step that is taken.
    """

    def __init__(
        self,
        function: PointFunction,
        *,
        stiffness: float = 100.0,
        iterations: int = 2,
        damping: float = 0.5,
    ) -> None:
        if not 0 < damping <= 1:
            raise ValueError(f"damping must lie above 0 and up to 1, got {damping!r}")
        self.function, self.damping = function, damping
        self.stiffness = require_length("stiffness", stiffness)
        self.iterations = require_count("iterations", iterations)

    def log_odds(self, course: Course, state: State, t: Tensor) -> Tensor:
        excess = self.linearise(course, state, t)[0].relu()
        least = course.process.sigma(course.process.time(0 * t))
        return -excess.square().sum(1) / (2 * least**2)

    def iterations_at(self, excess_noise: Tensor) -> int:
        """How many, where the noise is (1 + `excess_noise`) times its least."""
        return self.iterations

    def linearise(self, course: Course, state: State, t: Tensor) -> tuple[Tensor, Tensor]:
        """The distances (n, m) beyond each bound, and their gradients (n, m, coordinates)."""
        x, domain = state.x, course.process.domain

        def values(z: Tensor) -> Tensor:
            return _each_row(self.function, course.decode(z)).to(z)

        excess = values(x)
        picks = torch.eye(excess.shape[1]).to(x)[:, None].expand(-1, len(x), -1)
        slopes = [pull_back(values, x, pick)[1].nan_to_num(0) for pick in picks]
        normals = torch.stack([domain.tangent_at(state, each).flatten(1) for each in slopes], 1)
        lengths = normals.norm(dim=2).clamp(min=1e-20)
        return excess / lengths, normals / lengths[..., None]

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        process, domain, x = course.process, course.process.domain, estimate.x
        root = course.doubt(x, t).flatten(1).sqrt()
        sigma, least = process.sigma(t), process.sigma(process.time(t[0] * 0))
        weight = self.stiffness**0.5 / (sigma + least)[:, None]
        # In units of the doubt, the estimate's own pull has the identity as its Hessian.
        shift = course.memory.get(self, torch.zeros_like(root)) / root
        for _ in range(self.iterations_at(sigma[0] / least - 1)):
            trail = follow(domain, estimate, domain.tangent_at(estimate, (root * shift).view_as(x)))
            excess, normals = self.linearise(course, trail[-1].state, t)
            slopes = normals * (weight * root)[:, None]
            excess = excess * weight
            unshifted = excess - (slopes * shift[:, None]).sum(2)
            nearest = _least_move(slopes, unshifted, (unshifted > 0) | (excess > 0))
            shift = shift.lerp(nearest, self.damping)
        course.memory[self] = root * shift
        return domain.tangent_at(estimate, (root * shift).view_as(x))


class Confine(Guidance):
    """Keep samples in `region`, a flat domain with walls, by reflecting each step there."""

    def __init__(self, region: Domain) -> None:
        self.region = region

    def settle(self, course: Course, before: State, after: State) -> State:
        start, end = course.decode(before.x), course.decode(after.x)
        inside = self.region.project(start)
        return course.process.domain.locate(course.encode(self.region.exp(inside, end - start)))


@dataclass
class Steering:
    """Some guidances, as the loop applies them to one course."""

    course: Course
    guidances: Sequence[Guidance]

    def log_odds(self, x: Tensor) -> Tensor:
        process, odds = self.course.process, x.new_zeros(len(x))
        state, t = process.domain.locate(x), process.time(odds + 1)
        for guidance in self.guidances:
            odds += guidance.log_odds(self.course, state, t)
        return odds

    def score(self, state: State, t: Tensor, condition: Tensor | None, score: Tensor) -> Tensor:
        course, process = self.course, self.course.process
        for guidance in self.guidances:
            score = guidance.score(course, state, t, score)
            if process.gaussian:
                estimate = State(process.denoise(state.x, score, t, condition))
                if (shift := guidance.shift(course, estimate, t)) is not None:
                    score = score + shift / per_row(t**2 * process.signal(t), score)
                continue
            variance = course.doubt(score, t)
            trail = follow(process.domain, state, variance * score)
            if (shift := guidance.shift(course, trail[-1].state, t)) is not None:
                score = score + carry_back(process.domain, trail, shift) / variance
        return score

    def settle(self, before: State, after: State) -> State:
        for guidance in self.guidances:
            after = guidance.settle(self.course, before, after)
        return after


def _each_row(function: PointFunction, points: Tensor) -> Tensor:
    values = function(points.contiguous())
    if not isinstance(values, Tensor) or values.shape[:1] != points.shape[:1]:
        raise ValueError(
            f"a cost or a constraint must give a tensor with a row for each of the {len(points)} "
            f"points, and gave {tuple(values.shape) if isinstance(values, Tensor) else values!r}"
        )
    if not values.is_floating_point():
        raise ValueError("a cost or a constraint must give real numbers: for a <= b, write a - b")
    return values.reshape(len(points), -1)


def _least_move(slopes: Tensor, excess: Tensor, active: Tensor) -> Tensor:
    """About the x that minimises |x|^2 + |relu(excess + slopes x)|^2, given a guess at the relu."""
    gram = slopes @ slopes.mT
    # The rounding of a stiff system must not outweigh the identity that is added to it.
    ridge = 1 + 8 * torch.finfo(gram.dtype).eps * gram.diagonal(dim1=1, dim2=2)
    for _ in range(_PASSES):
        on = active.to(gram.dtype)
        system = (gram * on[:, None]).mul_(on[..., None])
        system.diagonal(dim1=1, dim2=2).add_(ridge)
        forces = torch.linalg.solve_ex(system, excess * on).result
        active = excess > (gram * forces[:, None]).sum(2)
    return -(forces[:, None] @ slopes)[:, 0].nan_to_num(0, 0, 0)

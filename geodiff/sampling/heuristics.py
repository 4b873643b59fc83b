"""Guidance that nudges the denoised estimate: quick, with any sampler, but of no known law."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..manifolds import State
from ..manifolds.checks import require_count, require_length
from ..manifolds.tracing import pull_back
from ..tensors import full_precision, per_row
from .geodesics import follow
from .guidance import Costs, Course, Guidance, PointFunction, as_terms, each_row

_PASSES = 2
_FURTHEST = 4  # standard deviations of the noise, beyond which a gradient says little


class Descent(Guidance):
    """Move each denoised estimate down a cost's gradient. For p(x) exp(-cost), take `Cost`.

    Args:
        cost: A differentiable function from points (n, *shape) to (n,), or a dict from several
            to their weights.
    """

    def __init__(self, cost: Costs) -> None:
        self.terms = as_terms(cost)

    def log_odds(self, course: Course, state: State, t: Tensor) -> Tensor:
        return -self._terms_at(course.decode(state.x)).sum(0)

    def _terms_at(self, points: Tensor) -> Tensor:
        return torch.stack([w * each_row(f, points).sum(1) for f, w in self.terms.items()])

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor:
        def cost(z: Tensor) -> Tensor:
            return self._terms_at(course.decode(z))

        x, variance = estimate.x, course.doubt(estimate.x, t)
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


class Projection(Guidance):
    """Keep every value of `function` at or below 0, by moving the denoised estimate.

    Samples that are moved gather on the bound, and the rest of their coordinates do not follow.
    For the law given the constraint, take `Constraint`.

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

    def linearise(self, course: Course, state: State, t: Tensor) -> tuple[Tensor, Tensor]:
        """The distances (n, m) beyond each bound, and their gradients (n, m, coordinates)."""
        x, domain = state.x, course.process.domain

        def values(z: Tensor) -> Tensor:
            return each_row(self.function, course.decode(z)).to(z)

        excess = values(x)
        picks = x.new_ones(excess.shape[1]).diag()[:, None].expand(-1, len(x), -1)
        slopes = [pull_back(values, x, pick)[1].nan_to_num(0) for pick in picks]
        normals = torch.stack([domain.tangent_at(state, each).flatten(1) for each in slopes], 1)
        lengths = normals.norm(dim=2).clamp(min=1e-20)
        return excess / lengths, normals / lengths[..., None]

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        def linearise(state: State) -> tuple[Tensor, Tensor]:
            return self.linearise(course, state, t)

        return self._gauss_newton(course, estimate, t, linearise, self.iterations)

    def _gauss_newton(
        self,
        course: Course,
        estimate: State,
        t: Tensor,
        linearise: Callable[[State], tuple[Tensor, Tensor]],
        iterations: int,
    ) -> Tensor:
        process, domain, x = course.process, course.process.domain, estimate.x
        root = course.doubt(x, t).flatten(1).sqrt()
        sigma, least = process.sigma(t), process.sigma(process.time(t[0] * 0))
        weight = self.stiffness**0.5 / (sigma + least)[:, None]
        # In units of the doubt, the estimate's own pull has the identity as its Hessian.
        shift = course.memory.get(self, torch.zeros_like(root)) / root
        for _ in range(iterations):
            trail = follow(domain, estimate, domain.tangent_at(estimate, (root * shift).view_as(x)))
            excess, normals = linearise(trail[-1].state)
            slopes = normals * (weight * root)[:, None]
            excess = excess * weight
            unshifted = excess - (slopes * shift[:, None]).sum(2)
            with full_precision(x):
                nearest = _least_move(slopes, unshifted, (unshifted > 0) | (excess > 0))
            shift = shift.lerp(nearest, self.damping)
        course.memory[self] = root * shift
        return domain.tangent_at(estimate, (root * shift).view_as(x))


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

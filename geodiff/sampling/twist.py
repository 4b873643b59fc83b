"""Potentials near a point: their values, their gradients, and what noise does to both."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..manifolds import State
from ..noise import Noise
from .guidance import Course
from .source import Term, finite_gradient

_NEWTON_STEPS = 30
_REACH, _MET, _SOLVED = 8, 0.2, 1e-3  # distances, in standard deviations of the least noise
_UNMET = 0.02  # the share of particles that the last move may bring into a constraint
_OUTLYING, _LONGEST_JUMP = 8, 10  # times a typical change; and in the domain's length scales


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
        slopes = [finite_gradient(values, z, pick) for pick in picks]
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
    """The twisting function of sequential Monte Carlo: about E[L(x_0) | x_t].

    The denoised estimate's error is taken to be as large as the noise. That is an upper bound for
    a log-concave law, and a twist that is too wide loses no mode, as one that is too narrow does.
    """

    def __init__(self, terms: Sequence[Term], course: Course, noise: Noise) -> None:
        self.terms, self.course, self.noise = terms, course, noise
        self.domain = course.process.domain
        self._nonlinearities = [torch.zeros(()) for _ in terms]  # as `log_twist` takes them
        self._unmet: list[Tensor] = []  # by particle, for each constraint
        self._seen: list[list[tuple[Tensor, Tensor, Tensor]]] = [[] for _ in terms]

    def observe(self, estimate: State, cases: Tensor, std: Tensor) -> Tensor:
        """Take in the next chunk of particles, and return the log twist's gradient there."""
        x, probe = estimate.x, std * self.noise.tangent(self.domain, estimate)
        self._std = std.max()  # a product has one for each coordinate
        probed, slope = (
            self.course.decode(self.domain.move(estimate, probe).state.x),
            torch.zeros_like(x),
        )
        for term, nonlinearity, seen in self._each():
            near = Expansion.of(term, self.course, x, cases, std)
            linear = near.values + (near.gradients * probe.flatten(1)[:, None]).sum(2)
            remainder, covariance = term.values(probed, cases) - linear, near.covariance
            seen.append((near.values, covariance, remainder.nan_to_num(0, 0, 0)))
            with torch.enable_grad():
                values = near.values.clone().requires_grad_()
                logs = term.potential.log_twist(values, covariance, nonlinearity.to(values))
            weights = finite_gradient(logs, values, torch.ones_like(logs))
            slope = slope + (weights[..., None] * near.gradients).sum(1).to(x).view(x.shape)
        return slope

    def collect(self, *, adapt: bool = True) -> Tensor:
        """The log twist of the particles observed since the last call, to which it may `adapt`."""
        logs: list[Tensor] = []
        self._unmet = []
        for term, nonlinearity, seen in self._each():
            values, covariance, remainders = map(torch.cat, zip(*seen, strict=True))
            seen.clear()
            if term.potential.binary:
                self._unmet.append(term.potential.log_likelihood(values).isinf())
            if adapt:
                remainders = self._without_seams(remainders, covariance)
                # This is k sigma^2 for k |r|^2 / 2 in any dimension, and the height of a step.
                ratio = remainders.var(0, correction=0) / remainders.abs().mean(0)
                nonlinearity = self._nonlinearities[len(logs)] = ratio.nan_to_num(0)
            logs.append(term.potential.log_twist(values, covariance, nonlinearity))
        return torch.stack(logs).sum(0).nan_to_num(-1e30).clamp(-1e30, 1e30)

    def _without_seams(self, remainders: Tensor, covariance: Tensor) -> Tensor:
        """Ignore rare jumps in a function that has a slope, such as an angle's at pi.

        They would keep the twist flat at any noise. A step between plateaus has no slope to
        follow, and stays.
        """
        sizes, linear = remainders.abs(), covariance.diagonal(dim1=1, dim2=2).sqrt()
        typical = (sizes + linear).nanmedian(0).values
        across = linear.fmax(typical) * _LONGEST_JUMP * self.domain.length_scale / self._std
        return remainders.masked_fill((sizes > _OUTLYING * typical) & (sizes < across), 0)

    @property
    def resolves_costs(self) -> bool:
        """Whether the twist is near enough to each soft potential for weights to do the rest."""
        return all(term.potential.hard or each.max() < 0.5 for term, each, _ in self._each())

    def resolves_constraints(self, cases: int) -> bool:
        """Whether nearly all particles of each case meet them, so that no thin set is swollen."""
        return all(each.view(cases, -1).double().mean(1).max() < _UNMET for each in self._unmet)

    def enforce(
        self, state: State, cases: Tensor, std: Tensor, refinement: float
    ) -> tuple[State, Tensor]:
        """Move points that meet the hard potentials to within the noise, so that they meet them.

        `std` is the twist's, which is the model's least noise over `refinement`.
        It also returns their log twist before the move, or -inf for a point that cannot be mended.
        """
        logs = state.x.new_zeros(len(cases), dtype=torch.float64)
        reach = (_REACH + self.domain.dim**0.5) * refinement
        hard = {term: nonlinearity for term, nonlinearity, _ in self._each() if term.potential.hard}

        def expand(term: Term) -> tuple[Expansion, Tensor]:
            near = Expansion.of(term, self.course, state.x, cases, std)
            return near, term.potential.violation(near.values)

        def moved(near: Expansion, change: Tensor) -> State:
            step = near.step_for(change.where(logs.isfinite()[:, None], 0))
            step = step.to(state.x).view(state.x.shape)
            # A longer move would carry mass to where the model has none.
            logs[self.domain.norm(state.x, step) > 2 * reach * std.max()] = -torch.inf
            return self.domain.move(state, step).state

        for term, nonlinearity in hard.items():
            near, violation = expand(term)
            logs += term.potential.log_twist(near.values, near.covariance, nonlinearity)
            within = near.distance(violation, nonlinearity) < reach
            logs[~within] = -torch.inf
        for term in hard:
            near = expand(term)[0]
            state = moved(near, term.potential.finish(near.values, near.covariance))
        solved_within = _SOLVED * refinement
        for _ in range(_NEWTON_STEPS):
            solved = True
            for term in hard:
                near, violation = expand(term)
                solved &= bool((near.distance(violation)[logs.isfinite()] < solved_within).all())
                state = moved(near, -violation)
            if solved:
                break
        for near, violation in map(expand, hard):
            logs[~(near.distance(violation) < _MET * refinement)] = -torch.inf
        return state, logs

    def _each(self) -> Iterator[tuple[Term, Tensor, list[tuple[Tensor, Tensor, Tensor]]]]:
        return zip(self.terms, self._nonlinearities, self._seen, strict=True)

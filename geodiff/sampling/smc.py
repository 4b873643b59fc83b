"""Twisted sequential Monte Carlo (Wu et al., 2023), for potentials that plain samples seldom meet.

Particles follow the reverse SDE with its noise shifted by u, along the gradient of the log twist
psi. With e the fresh noise, a step adds psi_new - psi_old - u.e - |u|^2 / 2 to the log weight. The
shifted and the plain step take the same geodesics, so that holds with curvature and walls too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..manifolds import State
from ..manifolds.rows import pick_rows, runs
from ..noise import Noise
from ..tensors import per_row, take
from .loop import Dynamics
from .particles import Particles, effective_size, systematic
from .samplers import StochasticAdams, noise_size
from .source import Source, Term, finite_gradient, log_likelihood_of, tweedie
from .twist import Twist

_STEPS_PER_DECADE = 24
_MOST_PRIOR_DRAWS = 64  # for each particle
_LONGEST_SHIFT = 4  # standard deviations of a step's noise
# Below the model's least noise, to which a steep cost and a thin constraint are followed.
_COST_DECADES, _CONSTRAINT_DECADES = 4, 2


@dataclass
class _GivenNoise(Dynamics):
    tangent: Any = None

    def random_tangent(self, state: State) -> Tensor:
        return self.tangent


class SMC:
    """One run, with `count` particles for each of `cases`. Those of a case lie in adjacent rows."""

    def __init__(
        self, source: Source, terms: Sequence[Term], cases: Tensor, count: int, noise: Noise
    ) -> None:
        self.source, self.terms, self.noise = source, terms, noise
        self.course, self.process = source.course, source.course.process
        self.domain, self.shape = self.process.domain, (len(cases), count)
        self.cases = cases.repeat_interleave(count)
        self.features = source.features(self.cases)
        self.twist = Twist(terms, self.course, noise)

    @torch.no_grad()
    def run(self) -> Particles:
        x = self.source.start(self.cases, self.noise)
        sampler, carry, estimate = StochasticAdams(), None, None
        times = sampler.times(self.process, self.source.steps(_STEPS_PER_DECADE), x)
        state = self._start(x, times[0])
        for t, t_next in pairwise(times):
            score, estimate, slope = self._denoise(state, t, estimate)
            rows = self._resample()
            state = state.select(rows)
            score, estimate, slope = (pick_rows(each, rows) for each in (score, estimate, slope))
            carry = carry and (pick_rows(carry[0], rows), carry[1])
            tangent = self._shifted_noise(state, slope, noise_size(self.process, t, t_next))
            parts = self.noise, self.features, self.source.steering, tangent
            dynamics = _GivenNoise(self.process, lambda *_, score=score: score, *parts)
            after, carry = sampler.step(dynamics, state, t, t_next, carry)
            state = self._settle(state, after)
        estimate = self._denoise(state, times[-1], estimate)[1]
        state = self._settle(state, self.domain.locate(estimate))
        return self._finish(*self._refine(state, self.process.noise_std(times[-1])))

    def _start(self, x: Tensor, t: Tensor) -> State:
        """A prior that follows the data has settled each place's share, so it gets more draws."""
        std, count = self.process.noise_std(t), self.shape[1]
        self.log_weights = x.new_zeros(self.shape, dtype=torch.float64)
        self.ancestors = torch.arange(count, device=x.device).expand(self.shape)
        self._observe(self.domain.locate(x), std)
        draws, logs = [x], [self.twist.collect().view(self.shape)]
        if not self.process.follows_data:
            self.log_twist = torch.zeros_like(self.log_weights)
            return self.domain.locate(x)
        for _ in range(_MOST_PRIOR_DRAWS):
            if effective_size(torch.cat(logs, 1)).min() > 2 * count:
                break
            draws.append(self.source.start(self.cases, self.noise))
            self._observe(self.domain.locate(draws[-1]), std)
            logs.append(self.twist.collect(adapt=False).view(self.shape))
        self.ancestors = systematic(torch.cat(logs, 1), count, self.noise)
        self.log_twist = torch.cat(logs, 1).gather(1, self.ancestors)
        cases = torch.arange(self.shape[0], device=x.device)[:, None]
        pool = torch.cat([each.unflatten(0, self.shape) for each in draws], 1)
        return self.domain.locate(pool[cases, self.ancestors].flatten(0, 1))

    def _observe(self, state: State, std: Tensor) -> Tensor:
        """Show the twist the points themselves, and return the gradient of its log."""
        chunks = runs(len(state.x), self.source.chunk)
        return torch.cat([self.twist.observe(state.select(r), self.cases[r], std) for r in chunks])

    def _denoise(
        self, state: State, t: Tensor, last: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The score, the denoised estimate, and the log twist's gradient at the noisy point."""
        process, std = self.process, self.process.noise_std(t)
        scores, estimates, slopes = [], [], []
        through_score = all(term.potential.through_score for term in self.terms)
        for rows in runs(len(state.x), self.source.chunk):
            x, cases, features = state.x[rows], self.cases[rows], take(self.features, rows)
            field, times = self.source.field(cases, take(last, rows)), t.expand(len(x))
            with torch.set_grad_enabled(through_score):
                here = State(x.detach().requires_grad_(through_score), take(state.chart, rows))
                score = field(here, times, features)
                mean, estimate = tweedie(process, here, score, times, features)
            slope = self.twist.observe(estimate, cases, std)
            if through_score:
                slope = finite_gradient(mean, here.x, slope)
            else:  # the Jacobian for Gaussian data as wide as the domain's length scale
                slope = slope / (1 + (std / self.domain.length_scale) ** 2) / process.signal(t)
            scores.append(score.detach())
            estimates.append(estimate.x)
            slopes.append(slope)
        if not (score := torch.cat(scores)).isfinite().all():
            raise FloatingPointError("the score is NaN or infinite on a sample's path")
        self._reweight()
        return score, torch.cat(estimates), torch.cat(slopes)

    def _reweight(self) -> None:
        log_twist = self.twist.collect().view(self.shape)
        self.log_weights = self.log_weights + (log_twist - self.log_twist)
        self.log_twist = log_twist

    def _resample(self) -> Tensor:
        """Renew the cases whose effective size is under half. It returns the rows to go on with."""
        cases, count = self.shape
        own = torch.arange(cases * count, device=self.cases.device).view(self.shape)
        due = (effective_size(self.log_weights) < count / 2)[:, None]
        rows = (own[:, :1] + systematic(self.log_weights, count, self.noise)).where(due, own)
        self.log_weights = self.log_weights.masked_fill(due, 0)
        self.log_twist, self.ancestors = self.log_twist.take(rows), self.ancestors.take(rows)
        for key, kept in self.course.memory.items():
            if isinstance(kept, Tensor) and kept.shape[:1] == (rows.numel(),):
                self.course.memory[key] = kept[rows.flatten()]
        return rows.flatten()

    def _shifted_noise(self, state: State, slope: Tensor, size: Tensor) -> Tensor:
        """u + e for a step whose noise has this `size`, with the weights corrected for u."""
        x, inner = state.x, self.domain.inner
        shift = size * self.domain.raise_gradient(x, slope)
        limit = (_LONGEST_SHIFT * inner(x, shift).rsqrt()).clamp(max=1)
        shift = (shift * per_row(limit, x)).nan_to_num(0, 0, 0)
        fresh = self.noise.tangent(self.domain, state)
        self.log_weights = self.log_weights - inner(x, shift, fresh + shift / 2).view(self.shape)
        return fresh + shift

    def _settle(self, before: State, after: State) -> State:
        return self.source.steering.settle(before, after) if self.source.steering else after

    def _refine(self, state: State, std: Tensor) -> tuple[State, Tensor, float]:
        """Follow a potential that is sharper than the least noise, at which scale p is flat."""
        ratio, refinement = 0.1 ** (1 / _STEPS_PER_DECADE), 1.0
        while refinement < 10**_COST_DECADES and not self._resolves(refinement):
            slope = self._observe(state, std)
            self._reweight()
            rows, size = self._resample(), std * (1 - ratio**2) ** 0.5
            state = state.select(rows)
            tangent = self._shifted_noise(state, pick_rows(slope, rows), size)
            state = self._settle(state, self.domain.move(state, size * tangent).state)
            std, refinement = std * ratio, refinement / ratio
        return state, std, refinement

    def _resolves(self, refinement: float) -> bool:
        # What is thinner still is an equality, which rounding would not let particles meet.
        thin = refinement > 10**_CONSTRAINT_DECADES
        return self.twist.resolves_costs and (
            thin or self.twist.resolves_constraints(self.shape[0])
        )

    def _finish(self, state: State, std: Tensor, refinement: float) -> Particles:
        """Exchange the twist for the potentials themselves."""
        points, logs, soft = [], [], [term for term in self.terms if not term.potential.hard]
        for rows in runs(len(state.x), self.source.chunk):
            cases = self.cases[rows]
            end, log_twist = self.twist.enforce(state.select(rows), cases, std, refinement)
            points.append(self.source.decode(end.x, cases))
            logs.append(log_twist + log_likelihood_of(soft, points[-1], cases))
        log_weights = self.log_weights + (torch.cat(logs).view(self.shape) - self.log_twist)
        return Particles(torch.cat(points).unflatten(0, self.shape), log_weights, self.ancestors)

"""A process from the user's own drift and diffusion."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Domain, FreeVectors, State
from ..manifolds.checks import require_count, require_length
from ..manifolds.rows import row_lengths
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from .flat import karras_grid
from .process import Perturbed, Process, base_log_prob, both_ways, sample_base

_GRID_POWER = 4  # crowds the time grid near the data, where the score changes fastest
_PROBES = 32
_PRIOR_TOLERANCE = 0.25


class SDE(Process):
    """dx = drift(x, t) dt + diffusion(t) dB for t up to `duration`, in the data's own units.

    No transition law is needed: training simulates each path, and learns to undo its last step.

    Args:
        drift: Takes points and times, the times shaped to broadcast against the points.
        diffusion: Takes times and gives the strength of the noise, or is a constant.
        duration: Long enough for any data to reach the prior.
        prior_std: In flat space the prior is N(0, prior_std^2); on a compact domain it is uniform.
            For any other, subclass and write `sample_prior` and `prior_log_prob`.
        steps: Steps in each simulated path.
    """

    standardises = False
    sampler = "adams_sde"
    start: Tensor
    _nodes: Tensor
    _weights: Tensor

    def __init__(
        self,
        drift: Callable[[Tensor, Tensor], Tensor] | None = None,
        diffusion: Callable[[Tensor], Tensor] | float = 1.0,
        *,
        duration: float = 1.0,
        prior_std: float = 1.0,
        steps: int = 16,
    ) -> None:
        super().__init__()
        self._drift, self._diffusion = drift, diffusion
        self.duration = require_length("duration", duration)
        self.prior_std = require_length("prior_std", prior_std)
        self.steps = require_count("steps", steps)
        nodes, weights = np.polynomial.legendre.leggauss(8)
        self.register_buffer("start", torch.tensor(duration * 1e-5))
        self.register_buffer("_nodes", torch.tensor((nodes + 1) / 2), persistent=False)
        self.register_buffer("_weights", torch.tensor(weights / 2), persistent=False)

    def on(self, domain: Domain) -> Self:
        has_default = domain.compact or isinstance(domain.layout, FreeVectors)
        if not has_default and type(self).sample_prior is SDE.sample_prior:
            raise ValueError(f"{domain!r} has no default prior; subclass SDE and write one")
        return super().on(domain)

    def calibrate(self, summary: Summary, unit: float) -> None:
        """Start where the noise is as fine as the data, and check that the prior is reached."""
        self.start.fill_(self.duration * 1e-12)
        self.start.copy_(self.time(self.progress_at(self.start.new_tensor(summary.detail))))
        noise = Noise.seeded(0, self.start.device)
        x0 = summary.points.to(self.start)[(noise.uniform(4096) * len(summary.points)).long()]
        ends = self._walk(self.domain.locate(x0), self.time(x0.new_ones(len(x0))), noise, None).x
        ends, prior = ends.flatten(1), self.sample_prior(len(x0), noise, None).flatten(1)
        gaps = torch.cat([ends.mean(0) - prior.mean(0), ends.std(0) - prior.std(0)])
        if not (gaps.abs() <= _PRIOR_TOLERANCE * prior.std(0).repeat(2)).all():
            raise ValueError(
                f"by time {self.duration} the SDE has not carried this data to its prior: paths "
                f"end with mean {ends.mean():.3g} and spread {ends.std(0).mean():.3g}, the prior "
                f"has {prior.mean():.3g} and {prior.std(0).mean():.3g}. Change duration or "
                "prior_std, or raise steps if the drift is stiff"
            )

    def time(self, progress: Tensor) -> Tensor:
        return karras_grid(progress, self.start, self.duration, _GRID_POWER)

    def diffusion(self, t: Tensor) -> Tensor:
        strength = self._diffusion(t) if callable(self._diffusion) else self._diffusion
        return strength + torch.zeros_like(t)

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        if self._drift is None:
            return torch.zeros_like(state.x)
        return self.domain.tangent_at(state, self._drift(state.x.contiguous(), per_row(t, state.x)))

    def stiffness(self, t: Tensor) -> Tensor:
        """By a difference, at draws of the prior."""
        noise, times = Noise.seeded(0, t.device), t.flatten().repeat_interleave(_PROBES)
        state = self.domain.locate(self.sample_prior(len(times), noise, None).to(t))
        nudge = 0.01 * self.domain.length_scale * noise.tangent(self.domain, state)
        moved = self.domain.move(state, nudge, self.drift(state, times, None))
        change = self.drift(moved.state, times, None) - moved.carried[0]
        rates = row_lengths(change) / row_lengths(nudge)
        return rates.view(*t.shape, _PROBES).amax(-1)

    def sigma(self, t: Tensor) -> Tensor:
        rates = self.diffusion(t[..., None] * self._nodes.to(t.dtype)) ** 2
        return (t * (rates @ self._weights.to(t.dtype))).sqrt()

    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        domain = self.domain
        state = domain.locate(x0)
        state = domain.move(state, self._kick(state, blur, noise)).state
        state = self._walk(state, t, noise, condition, last_half_kick=False)
        last = self._half_kick_size(t * (1 - 0.5 / self.steps), t / self.steps)
        return both_ways(domain, state, self._kick(state, last, noise), last**2, last**2)

    def _walk(
        self,
        state: State,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        *,
        last_half_kick: bool = True,
    ) -> State:
        """Strang splitting: half the noise, a midpoint step of the drift, the other half."""
        move, dt = self.domain.move, t / self.steps
        for step in range(self.steps):
            middle = (step + 0.5) * dt
            size = self._half_kick_size(middle, dt)
            state = move(state, self._kick(state, size, noise)).state
            if self._drift is not None:
                half = per_row(dt, state.x) / 2
                probe = move(state, half * self.drift(state, middle, condition))
                slope = self.drift(probe.state, middle, condition)
                state = move(probe.state, 2 * half * slope - probe.velocity).state
            if last_half_kick or step < self.steps - 1:
                state = move(state, self._kick(state, size, noise)).state
        return state

    def _half_kick_size(self, middle: Tensor, dt: Tensor) -> Tensor:
        return self.diffusion(middle) * (dt / 2).sqrt()

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        return sample_base(self.domain, self.prior_std, n, noise)

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        return base_log_prob(self.domain, self.prior_std, x)

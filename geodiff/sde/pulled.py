"""The process for curved domains of infinite volume, where Brownian motion has no limit."""

import math
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from ..manifolds import Domain, State
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from . import gaussian
from .walk import RandomWalk

_CENTRED_POINTS = 4096
_WIDEST = 0.35  # length scales; further out, negative curvature all but stops walkers circling


class PulledWalk(RandomWalk):
    """A random walk that is pulled toward the data's centre c: dx = log_x(c) / (2 w^2) dt + dB.

    Its limit, the prior, is proportional to exp(-distance(x, c)^2 / (2 w^2)), with w such that it
    spreads as far as the data, or as far as the domain is nearly flat if that is less. The domain
    needs `logmap`, and one geodesic between any two points.
    """

    centre: Tensor
    whitening: Tensor
    log_normaliser: Tensor

    def on(self, domain: Domain) -> Self:
        process = super().on(domain)
        width = 0.1 * domain.length_scale  # so narrow that it is a flat Gaussian
        process.register_buffer("centre", domain.origin())
        process.register_buffer("whitening", gaussian.whitening(domain, process.centre))
        flat = domain.dim / 2 * math.log(2 * math.pi * width**2)
        process.register_buffer("log_normaliser", torch.tensor(flat))
        process.length.fill_(width)
        process.prior_std.fill_(width)
        return process

    def calibrate(self, summary: Summary, unit: float) -> None:
        domain = self.domain
        self.centre.copy_(gaussian.centre_of(domain, summary.some(_CENTRED_POINTS).to(self.centre)))
        self.whitening.copy_(gaussian.whitening(domain, self.centre))
        seen = self.as_seen(summary.points.to(self.centre))
        radii = seen.flatten(1).norm(dim=1)
        spread = float(radii.square().mean() / domain.dim) ** 0.5
        spread = min(max(spread, 1e-4 * domain.length_scale), _WIDEST * domain.length_scale)
        width, log_normaliser = gaussian.fit_width(domain, self.centre, spread)
        self.length.fill_(width)
        self.log_normaliser.fill_(log_normaliser)
        super().calibrate(replace(summary, points=seen.cpu()), unit)
        self.prior_std.fill_(spread)

    @property
    def mixing_length(self) -> Tensor:
        return self.length

    def resolution(self, t: Tensor) -> Tensor:
        return t.minimum(self.length / 2)

    def as_seen(self, x: Tensor) -> Tensor:
        """Normal coordinates about the centre, which have the metric's units and no boundary."""
        return (self.domain.logmap(self.centre.to(x), x).flatten(1) @ self.whitening.T).view_as(x)

    def to_score(self, state: State, output: Tensor, t: Tensor) -> Tensor:
        """The network says how the score differs from the prior's, in an orthonormal frame."""
        difference = self.domain.random_tangent(state, output)
        return super().to_score(state, difference, t) + self._prior_score(state.x)

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        return per_row(t, state.x) * self._prior_score(state.x)

    def stiffness(self, t: Tensor) -> Tensor:
        return t / self.length**2

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        return gaussian.sample(self.domain, self.centre, self.length, self.prior_std, n, noise)

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        radii = self.domain.dist(self.centre.to(x).expand_as(x), x)
        return -((radii / self.length) ** 2) / 2 - self.log_normaliser

    def _require_suits(self, domain: Domain) -> None:
        if domain.compact:
            raise ValueError(f"{domain!r} has a uniform law and needs no pull; use RandomWalk")
        if not domain.has_logmap:
            raise ValueError(
                f"{domain!r} has no default prior. If its volume is finite, give that and write "
                "sample_uniform; if not, write logmap, along which the noise is pulled home"
            )

    def _feature_size(self) -> float:
        return min(self.domain.feature_size, 2 * float(self.length))

    def _prior_score(self, x: Tensor) -> Tensor:
        return self.domain.logmap(x, self.centre.to(x)) / self.length**2

    def _settle(self, state: State, size: Tensor, noise: Noise) -> tuple[State, Tensor]:
        """Kick, pull, kick: second order, and the exact Ornstein-Uhlenbeck step in flat space."""
        time = (size / self.length) ** 2
        size = self.length * (time / 2).tanh().sqrt()
        state = self.domain.move(state, self._kick(state, size, noise)).state
        share = per_row(-(-time / 2).expm1(), state.x)
        state = self.domain.move(state, share * self.length**2 * self._prior_score(state.x)).state
        return state, size

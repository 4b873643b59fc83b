"""A density with detail that the prior's table cannot hold, so that the network must learn it."""

import math

import torch
from torch import Tensor

from geodiff.data.distributions import Distribution
from geodiff.manifolds.rejection import first_accepted
from geodiff.noise import Noise

_CONTRAST = 3.0


class Rippled(Distribution):
    """`base` times exp(3 cos(2 pi r / wavelength)), where r is the distance from one of its points.

    On a surface of area A, the table is blurred by sqrt(A) / 32. The wavelength is sqrt(A) / 12, of
    which that blur leaves 6%. The normaliser is a mean over 2^20 points, good to 0.2%.
    """

    def __init__(self, base: Distribution) -> None:
        self.base, self.domain, points = base, base.domain, base.sample(2**20, seed=7)
        self.source, self.wavelength = points[0], base.domain.volume**0.5 / 12
        self.mass = float(self._log_height(points).exp().mean())

    def _log_height(self, x: Tensor) -> Tensor:
        phase = 2 * math.pi * (x - self.source).norm(dim=1) / self.wavelength
        return _CONTRAST * (phase.cos() - 1)

    def _log_density(self, x: Tensor) -> Tensor:
        return self.base.log_prob(x) + self._log_height(x) - math.log(self.mass)

    def _draw(self, n: int, noise: Noise) -> Tensor:
        def accepted(trials: int) -> Tensor:
            seed = int(torch.randint(2**31, (), generator=noise.generator))
            x = self.base.sample(trials, seed=seed)
            return x[noise.uniform(trials).log() < self._log_height(x)]

        return first_accepted(accepted, n, self.mass)

"""The flat torus: a tuple of angles."""

import math
from typing import Any

import torch
from torch import Tensor

from .checks import require_count
from .domain import Domain, Moved, State
from .heat_kernel import HeatKernel
from .layout import Angles

_SERIES_SWITCH = 1.5  # in sigma; both short series below are good to 1e-7 there


def wrap(angles: Tensor) -> Tensor:
    """The same angles in [-pi, pi). Those already there keep every bit."""
    wrapped = angles - 2 * math.pi * (angles / (2 * math.pi)).round()
    # The nearest float32 to pi lies above it, so the seam is held one float inside.
    edge = math.pi - 2 * torch.finfo(angles.dtype).eps
    return torch.where(wrapped >= math.pi, -wrapped, wrapped).clamp(-edge, edge)


class WrappedNormal:
    """At gaps in [-pi, pi]: a sum of images for small sigma, and of cosines for large."""

    def __init__(self, gap: Tensor, sigma: Tensor) -> None:
        self.gap, self.variance = gap, sigma**2
        self.near = (sigma < _SERIES_SWITCH).to(gap.dtype)
        # Each image's weight over the nearest one's; the floor keeps exp off its slow path.
        rate = 2 * math.pi / self.variance
        self.left, self.right = (
            (-math.pi * rate).addcmul(gap, rate, value=side).clamp(min=-60).exp()
            for side in (1, -1)
        )
        self.images = 1 + self.left + self.right

        # 1 + 2 x the sum of exp(-k^2 sigma^2 / 2) cos(k gap) to k = 3, as a cubic in cos(gap).
        decay = -self.variance.clamp(_SERIES_SWITCH**2, 60) / 2
        first, second, third = ((decay * k**2).clamp(min=-60).exp() for k in (1, 2, 3))
        self.terms, self.cos = (2 * first - 6 * third, 4 * second, 8 * third), gap.cos()
        self.height = self._cubic(1 - 2 * second, *self.terms)

    def log_density(self) -> Tensor:
        gaussian = self.gap**2 / self.variance + (2 * math.pi * self.variance).log()
        return (self.height / (2 * math.pi)).log().lerp(self.images.log() - gaussian / 2, self.near)

    def score(self) -> Tensor:
        pull = self.gap.addcdiv(self.left - self.right, self.images, value=-2 * math.pi)
        rise = self._cubic(*(k * term for k, term in enumerate(self.terms, 1)))
        return -(self.gap.sin() * rise / self.height).lerp(pull / self.variance, self.near)

    def _cubic(self, *terms: Tensor) -> Tensor:
        total = terms[-1]
        for term in terms[-2::-1]:
            total = term.addcmul(self.cos, total)
        return total


class WrappedNormalKernel(HeatKernel):
    """A wrapped normal in each angle."""

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return WrappedNormal(wrap(x - x0), self.per_point(sigma, x)).log_density().sum(-1)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return WrappedNormal(wrap(x - x0), self.per_point(sigma, x)).score()

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.per_point(sigma, x0)
        step = wrap(noise * sigma)
        return wrap(x0 + step), WrappedNormal(step, sigma).score()


class Torus(Domain):
    """`n` angles in radians. Data may lie in [-2 pi, 2 pi]; results lie in [-pi, pi)."""

    name = "Torus"
    rejoins = True

    def __init__(self, n: int) -> None:
        n = require_count("the number of angles of a Torus", n)
        volume = math.prod([2 * math.pi] * n)
        super().__init__((n,), n, volume, length_scale=1.0, layout=Angles((n,)))
        self.log_volume = n * math.log(2 * math.pi)
        self.heat_kernel = WrappedNormalKernel()

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        """True within one turn of zero: beyond that, the values are likely degrees."""
        return x.abs().amax(-1) <= 2 * math.pi + tolerance

    def project(self, x: Tensor) -> Tensor:
        return wrap(x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        return Moved(State(wrap(state.x + v)), v, carried)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return wrap(y - x)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        return wrap(2 * math.pi * torch.rand(n, self.dim, generator=generator, device=device))

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim}

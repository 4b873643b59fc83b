"""The flat torus: a tuple of angles."""

import math
from typing import Any

import torch
from torch import Tensor

from .domain import Domain, Moved, State, require_count
from .heat_kernel import HeatKernel
from .layout import Angles

_SERIES_SWITCH = 1.5  # in sigma; both short series below are good to 1e-7 there
_LAST_MODE = 4


def wrap(angles: Tensor) -> Tensor:
    """The same angles in [-pi, pi). Those already there keep every bit."""
    wrapped = angles - 2 * math.pi * (angles / (2 * math.pi)).round()
    # The nearest float32 to pi lies above it, so the seam is held one float inside.
    edge = math.pi - 2 * torch.finfo(angles.dtype).eps
    return torch.where(wrapped >= math.pi, -wrapped, wrapped).clamp(-edge, edge)


class WrappedNormalKernel(HeatKernel):
    """A wrapped normal in each angle: a sum of images for small sigma, of cosines for large."""

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self.each_angle(wrap(x - x0), self.per_point(sigma, x))[0].sum(-1)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return self.each_angle(wrap(x - x0), self.per_point(sigma, x))[1]

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.per_point(sigma, x0)
        step = wrap(sigma * noise)
        return wrap(x0 + step), self.each_angle(step, sigma)[1]

    @staticmethod
    def each_angle(gap: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """Log density and score, at gaps in [-pi, pi]."""
        variance = sigma**2
        # Each image's weight over the nearest one's; the floor keeps exp off its slow path.
        left, right = (
            (-2 * math.pi * (math.pi + side * gap) / variance).clamp(min=-60).exp()
            for side in (-1, 1)
        )
        images = 1 + left + right
        near_log = images.log() - gap**2 / (2 * variance) - (2 * math.pi * variance).log() / 2
        near_score = (2 * math.pi * (left - right) / images - gap) / variance

        decay = -variance.clamp(_SERIES_SWITCH**2, 60) / 2
        height, slope = torch.ones_like(near_log), torch.zeros_like(near_log)
        for k in range(1, _LAST_MODE):
            weight = 2 * (decay * k**2).clamp(min=-60).exp()
            height = height + weight * (k * gap).cos()
            slope = slope - k * weight * (k * gap).sin()
        near = sigma < _SERIES_SWITCH
        return (
            torch.where(near, near_log, (height / (2 * math.pi)).log()),
            torch.where(near, near_score, slope / height),
        )


class Torus(Domain):
    """`n` angles in radians. Data may lie in [-2 pi, 2 pi]; results lie in [-pi, pi)."""

    name = "Torus"

    def __init__(self, n: int) -> None:
        n = require_count("the number of angles of a Torus", n)
        volume = math.prod([2 * math.pi] * n)
        super().__init__((n,), n, volume, layout=Angles((n,)))
        self.heat_kernel = WrappedNormalKernel()

    @property
    def log_volume(self) -> float:
        return self.dim * math.log(2 * math.pi)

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

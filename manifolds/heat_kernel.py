"""The optional power of a domain to take a Brownian step of any size exactly."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class HeatKernel(ABC):
    """The kernel of exp(sigma^2 Laplacian / 2), as a density against the domain's volume.

    `sigma` is a number, or a tensor that broadcasts against the points' batch axes.

    Attributes:
        exact: Whether all of it holds at every sigma. If not, training simulates a walk.
    """

    point_axes = 1
    exact = True

    @property
    def quick_above(self) -> float:
        """The sigma from which `score` is sound, and quick enough to train on."""
        return 0.0

    @abstractmethod
    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        """Log density of reaching `x` from `x0`."""

    @abstractmethod
    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        """Riemannian gradient of `log_prob` in `x`."""

    @abstractmethod
    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The draw that standard normal `noise`, shaped like `x0`, stands for, and its score."""

    def sample(
        self, x0: Tensor, sigma: Tensor | float, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """One draw from each `x0`."""
        x0, _ = torch.broadcast_tensors(x0, self.per_point(sigma, x0))
        noise = torch.randn(x0.shape, generator=generator, dtype=x0.dtype, device=x0.device)
        return self.perturb(x0, sigma, noise)[0]

    def per_point(self, sigma: Tensor | float, x: Tensor) -> Tensor:
        """`sigma` with trailing axes, so that it broadcasts against points."""
        sigma = torch.as_tensor(sigma, dtype=x.dtype, device=x.device)
        return sigma.reshape(sigma.shape + (1,) * self.point_axes)

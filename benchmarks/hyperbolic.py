"""Known densities where the volume is infinite, from closed forms that the library does not use."""

import math

import torch
from torch import Tensor


class WrappedMixture:
    """Normal laws in the tangent spaces at `centres`, carried off by the exponential map."""

    dim: int

    def __init__(self, centres: list, widths: list[float], weights: list[float]) -> None:
        self.centres = torch.tensor(centres, dtype=torch.float64)
        self.widths, self.weights = torch.tensor(widths), torch.tensor(weights) / sum(weights)

    def sample(self, n: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        chosen = torch.multinomial(self.weights, n, replacement=True, generator=generator)
        noise = torch.randn(self.centres[chosen].shape, generator=generator).double()
        scaled = (noise.movedim(0, -1) * self.widths[chosen]).movedim(-1, 0)
        return self.wrap(self.centres[chosen], scaled).float()

    def log_prob(self, x: Tensor) -> Tensor:
        terms = []
        for centre, width, weight in zip(self.centres, self.widths, self.weights, strict=True):
            radius, log_swell = self.unwrap(centre, x.double())
            normaliser = self.dim / 2 * math.log(2 * math.pi * width**2)
            terms.append(weight.log() - (radius / width) ** 2 / 2 - normaliser - log_swell)
        return torch.stack(terms).logsumexp(0).float()


def log_sinhc(x: Tensor) -> Tensor:
    x = x.abs().clamp(min=1e-9)
    return (x.sinh() / x).log()


class BallMixture(WrappedMixture):
    """In the Poincare ball of curvature -1."""

    @property
    def dim(self) -> int:
        return self.centres.shape[1]

    def wrap(self, c: Tensor, v: Tensor) -> Tensor:
        radius = v.norm(dim=1, keepdim=True)
        y = v / radius * (radius / 2).tanh()
        cy, cc, yy = ((a * b).sum(1, keepdim=True) for a, b in ((c, y), (c, c), (y, y)))
        return ((1 + 2 * cy + yy) * c + (1 - cc) * y) / (1 + 2 * cy + cc * yy)

    def unwrap(self, c: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        gap = (x - c).square().sum(1) / (1 - x.square().sum(1)) / (1 - c @ c)
        radius = (1 + 2 * gap).acosh()
        return radius, (self.dim - 1) * log_sinhc(radius)


class CovarianceMixture(WrappedMixture):
    """Among positive-definite matrices."""

    @property
    def dim(self) -> int:
        return math.comb(self.centres.shape[1] + 1, 2)

    def wrap(self, c: Tensor, v: Tensor) -> Tensor:
        root = torch.linalg.cholesky(c)
        return root @ torch.matrix_exp((v + v.mT).contiguous() / 2) @ root.mT

    def unwrap(self, c: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        inverse = torch.linalg.cholesky(c).inverse()
        logs = torch.linalg.eigvalsh(inverse @ x @ inverse.T).log()
        return logs.norm(dim=1), log_sinhc((logs[:, None] - logs[..., None]) / 2).sum((1, 2)) / 2

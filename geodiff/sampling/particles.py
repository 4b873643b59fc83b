"""Weighted samples for several cases at once: what they are worth, and how to draw from them."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..noise import Noise


class Particles(NamedTuple):
    """Each tensor has shape (cases, particles, ...).

    Attributes:
        ancestors: Equal for particles that were resampled from one, and so may be alike.
    """

    points: Tensor
    log_weights: Tensor
    ancestors: Tensor

    @classmethod
    def independent(cls, points: Tensor, log_weights: Tensor) -> "Particles":
        own = torch.arange(log_weights.shape[1], device=log_weights.device)
        return cls(points, log_weights, own.expand_as(log_weights))

    def select(self, cases: Tensor) -> "Particles":
        return Particles(*(each[cases] for each in self))

    def worth(self, n: int, times: float = 1.0) -> Tensor:
        """The effective sample size of `draw(n)`, if there were `times` as many such particles.

        It is n^2 over the expected sum of squares of each ancestor's count, and so takes all that
        descend from one ancestor for one sample.
        """
        weights = normalised(self.log_weights)
        shares = weights.new_zeros(len(weights), int(self.ancestors.max()) + 1)
        counts = shares.scatter_add_(1, self.ancestors, weights) * n / times
        squares = times * (counts**2 + counts.frac() * (1 - counts.frac())).sum(1)
        return (n**2 / squares).where(squares > 0, 0)

    def draw(self, n: int, noise: Noise) -> Tensor:
        """(cases, n, *shape) points in random order, none twice unless its weight is over 1 / n."""
        chosen = systematic(self.log_weights, n, noise)
        chosen = chosen.gather(1, noise.uniform(*chosen.shape).argsort(1))
        return self.points[torch.arange(len(chosen), device=chosen.device)[:, None], chosen]


def normalised(log_weights: Tensor) -> Tensor:
    """Weights that sum to 1 in each row, or to 0 if there are none."""
    return log_weights.double().softmax(1).nan_to_num(0)


def effective_size(log_weights: Tensor) -> Tensor:
    """Kish's, of each row."""
    return 1 / normalised(log_weights).square().sum(1)


def systematic(log_weights: Tensor, n: int, noise: Noise) -> Tensor:
    """For each row, `n` indices in order, by systematic resampling."""
    totals = normalised(log_weights).cumsum(1)
    marks = (torch.arange(n).to(totals) + noise.uniform(len(totals), 1)) / n * totals[:, -1:]
    return torch.searchsorted(totals, marks, right=True).clamp(max=totals.shape[1] - 1)

"""Factors L(x) that define the law p(x) L(x): a cost, and a constraint."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from .guidance import Costs, Guidance, PointFunction, as_terms, each_row

MOST_VALUES = 32  # of one potential, whose gradients are taken one by one
_COMPARED_VALUES = 2**22
_OVERSHOOT = 1.01  # so that Newton's steps end inside a bound, and not on it


class Potential(Guidance, ABC):
    """A likelihood L that depends on a point through a few `values`.

    A point belongs to one of the potential's `batch` of cases, such as its measurements.

    Attributes:
        batch: The shape of those cases, which broadcasts against that of the conditions.
        hard: Whether L may be too sharp for weights to follow, so that the last move enforces it.
        binary: Whether L is 0 or 1.
        singular: Whether L is 0 almost everywhere, so that no plain sample meets it.
        through_score: Whether sequential Monte Carlo may differentiate the network.
    """

    weighs, batch = True, torch.Size()
    hard, binary, singular, through_score = False, False, False, True

    def on(self, points: Tensor, wanted: torch.Size) -> Self:
        """A copy for one call of `sample`, given some `points` and the batch shape `wanted`."""
        return copy.copy(self)

    @abstractmethod
    def values(self, points: Tensor, cases: Tensor) -> Tensor:
        """(n, m) differentiable numbers, for points in the user's units."""

    @abstractmethod
    def log_likelihood(self, values: Tensor) -> Tensor:
        """log L, up to a constant."""

    @abstractmethod
    def log_twist(self, values: Tensor, covariance: Tensor, nonlinearity: Tensor) -> Tensor:
        """About log E[L(x_0) | x_t]. It sets the efficiency of sampling, and not the law.

        Args:
            values: At the denoised estimate.
            covariance: (n, m, m), of the values to first order, under the noise that is left.
            nonlinearity: (m,), by how much that noise typically takes each value off its tangent.
        """

    def finish(self, values: Tensor, covariance: Tensor) -> Tensor:
        """If `hard`, the change of values that carries the last twist's law to that of L."""
        return torch.zeros_like(values)

    def violation(self, values: Tensor) -> Tensor:
        """By how much the values must fall for L to be positive."""
        return torch.zeros_like(values)


class _Function(Potential):
    """A potential of the user's functions, which may hold something for each sample."""

    @abstractmethod
    def _evaluate(self, points: Tensor) -> Tensor: ...

    def on(self, points: Tensor, wanted: torch.Size) -> Self:
        """Rows that give one point different values, as (x - targets)^2 does, are cases."""
        bound = super().on(points, wanted)
        for point in points if 0 < wanted.numel() * points[0].numel() <= _COMPARED_VALUES else ():
            values = self._evaluate(point.expand(wanted.numel(), *point.shape))
            if not torch.allclose(values, values[:1], 1e-4, 1e-6, equal_nan=True):
                bound.batch = wanted
        try:
            self._evaluate(points)
        except RuntimeError:  # it holds a tensor of so many rows; any other error comes again
            bound.batch = wanted
        return bound

    def values(self, points: Tensor, cases: Tensor) -> Tensor:
        count = self.batch.numel()
        if count == 1:
            return self._evaluate(points)
        # The function must see each case in its own row, so the points go in several layers.
        ordered, order = cases.sort(stable=True)
        layer = torch.empty_like(cases)
        layer[order] = torch.arange(len(cases)).to(cases) - torch.searchsorted(ordered, ordered)
        filler = points[0].detach().expand(int(layer.max()) + 1, count, *points.shape[1:])
        layers = filler.index_put((layer, cases), points)
        return torch.stack([self._evaluate(each) for each in layers])[layer, cases]


class Cost(_Function):
    """Sample p(x) exp(-cost(x)), normalised.

    Args:
        cost: A differentiable function from points (n, *shape) to (n,), or a dict from several
            to their weights.
        at: How a strong cost's gradient at the denoised "estimate" reaches the noisy point:
            through the network, or applied to the "state" as it is, which saves a backward pass
            and needs more particles. The law is the same.
    """

    def __init__(self, cost: Costs, *, at: str = "estimate") -> None:
        self.terms = as_terms(cost)
        if at not in ("estimate", "state"):
            raise ValueError(f"at must be 'estimate' or 'state', got {at!r}")
        self.through_score = at == "estimate"

    def _evaluate(self, points: Tensor) -> Tensor:
        return torch.stack([w * each_row(f, points).sum(1) for f, w in self.terms.items()], 1)

    def log_likelihood(self, values: Tensor) -> Tensor:
        total = values.sum(1)
        if not (total > -torch.inf).all():
            raise ValueError("the cost is NaN or -inf at a sample; give +inf where none may lie")
        return -total

    def log_twist(self, values: Tensor, covariance: Tensor, nonlinearity: Tensor) -> Tensor:
        # Noise of variance v turns k r^2 / 2 into that over 1 + k v, and leaves a linear cost be.
        tempered = values / (1 + nonlinearity)
        worst = tempered.detach().nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax(0)
        return -tempered.where(tempered.isfinite(), (worst + 1).nan_to_num(0, 0, 0)).sum(1)


class Constraint(_Function):
    """Sample p(x) given that every value of `function` is at most 0.

    Args:
        function: A differentiable one, from points (n, *shape) to (n,) or (n, m).
    """

    hard = binary = True

    def __init__(self, function: PointFunction) -> None:
        if not callable(function):
            raise TypeError(f"a Constraint takes a function of points, got {function!r}")
        self.function = function

    def _evaluate(self, points: Tensor) -> Tensor:
        values = each_row(self.function, points)
        if values.shape[1] <= MOST_VALUES:
            return values
        excess = torch.linalg.vector_norm(values.relu(), dim=1, keepdim=True)
        return excess + values.amax(1, keepdim=True).clamp(max=0)

    def log_likelihood(self, values: Tensor) -> Tensor:
        return (values <= 0).all(1).to(values).log()

    def log_twist(self, values: Tensor, covariance: Tensor, nonlinearity: Tensor) -> Tensor:
        std = covariance.diagonal(dim1=1, dim2=2).sqrt().maximum(nonlinearity).clamp(min=1e-100)
        return torch.special.log_ndtr((-values / std).nan_to_num(-1e3).clamp(-1e3, 1e3)).sum(1)

    def finish(self, values: Tensor, covariance: Tensor) -> Tensor:
        # Phi(d) + Phi(-d) = 1, so reflecting at the bound makes the soft edge a sharp one.
        return -2 * values.relu()

    def violation(self, values: Tensor) -> Tensor:
        return _OVERSHOOT * values.relu()

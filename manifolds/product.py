"""Products of domains."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .checks import as_floats, promoted
from .domain import Domain, Moved, State, within
from .heat_kernel import HeatKernel
from .layout import Parts


class Product(Domain):
    """One point from each factor, flattened and laid end to end, in the product metric.

    A rigid pose is `Product(Rotations(), Euclidean(3))`. The factors may be in unrelated units:
    a model gives each one noise on its own scale.
    """

    name = "Product"

    def __init__(self, *factors: Domain) -> None:
        if not factors or not all(isinstance(factor, Domain) for factor in factors):
            raise TypeError(
                f"Product takes domains, as Product(Sphere(2), Torus(1)); got {factors}"
            )
        layout = Parts(tuple(factor.layout for factor in factors))
        volume = math.prod(factor.volume for factor in factors)
        super().__init__(layout.shape, sum(f.dim for f in factors), volume, layout=layout)
        self.factors, self.rejoins = factors, all(factor.rejoins for factor in factors)
        self.log_volume = sum(factor.log_volume for factor in factors)
        self._held = nn.ModuleList(factors)  # so that they follow the product to a device
        self.sizes = [math.prod(factor.shape) for factor in factors]
        if any(factor.dtype == torch.float64 for factor in factors):
            self.dtype = torch.float64
        if all(factor.has_exact_kernel for factor in factors):
            self.heat_kernel = ProductKernel(self)

    def split(self, x: Any) -> tuple[Tensor, ...]:
        """The factors' points, each in its own shape."""
        x = as_floats(x)
        if x.shape[-1:] != self.shape:
            raise ValueError(f"{self!r} has points of shape {self.shape}, got {tuple(x.shape)}")
        pieces = zip(x.split_with_sizes(self.sizes, -1), self.factors, strict=True)
        return tuple(p if f.ndim == 1 else p.unflatten(-1, f.shape) for p, f in pieces)

    def join(self, *parts: Any) -> Tensor:
        """The inverse of `split`. The parts' batch axes broadcast."""
        tensors = [as_floats(part) for part in parts]
        if elsewhere := [part.device for part in tensors if not part.is_cpu]:
            tensors = [part.to(elsewhere[0]) for part in tensors]
        wanted = [factor.shape for factor in self.factors]
        if len(parts) != len(wanted) or any(
            part.shape[-len(shape) :] != shape for part, shape in zip(tensors, wanted, strict=True)
        ):
            given = [tuple(part.shape) for part in tensors]
            raise ValueError(f"join needs parts whose shapes end in {wanted}, got {given}")
        flat = [part.flatten(-len(shape)) for part, shape in zip(tensors, wanted, strict=True)]
        if len({part.shape[:-1] for part in flat}) > 1:
            batch = torch.broadcast_shapes(*(part.shape[:-1] for part in flat))
            flat = [part.expand(*batch, part.shape[-1]) for part in flat]
        if any(part.ndim == 2 and part.stride(0) == 1 < part.stride(1) for part in flat):
            return torch.cat([part.T for part in flat]).T  # the rows stay last in memory
        return torch.cat(flat, -1)

    def each(self, function: Callable[..., Any], *tensors: Tensor) -> Iterator[Any]:
        """`function(factor, *its parts of the tensors)` for each factor."""
        return map(function, self.factors, *map(self.split, tensors))

    @cached_property
    def length_scale(self) -> float:
        return max(factor.length_scale for factor in self.factors)

    @cached_property
    def mixing_length(self) -> float:
        return max(factor.mixing_length for factor in self.factors)

    @property
    def has_logmap(self) -> bool:
        return all(factor.has_logmap for factor in self.factors)

    def _origin(self) -> Tensor:
        return self.join(*(factor.origin() for factor in self.factors))

    @cached_property
    def feature_size(self) -> float:
        return min(factor.feature_size for factor in self.factors)

    def contains(self, x: Tensor, *, tolerance: float | None = None) -> Tensor:
        return torch.stack([*self.each(lambda f, x: within(f, x, tolerance), x)]).all(0)

    def beyond_walls(self, x: Tensor) -> Tensor:
        return torch.stack([*self.each(lambda f, x: f.beyond_walls(x), x)]).any(0)

    def standard_units(self) -> tuple[Tensor, Tensor]:
        shifts, scales = zip(*(factor.standard_units() for factor in self.factors), strict=True)
        return self.join(*shifts), self.join(*scales)

    def in_units(self, shift: Tensor, scale: Tensor) -> "Product | None":
        factors = [
            *self.each(
                lambda f, a, b: f.in_units(a, b) if a.any() or (b < 1).any() else f, shift, scale
            )
        ]
        return None if None in factors else Product(*factors)

    def project(self, x: Tensor) -> Tensor:
        return self.join(*self.each(lambda f, x: f.project(x), x))

    def rejoin(self, x: Tensor) -> Tensor:
        return self.join(*self.each(lambda f, x: f.rejoin(x), x))

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return self.join(*self.each(lambda f, x, v: f.to_tangent(x, v), x, v))

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        moves = self.each(
            lambda f, x, *vectors: f.move(f.locate(x), *vectors), state.x, v, *carried
        )
        parts = zip(*((each.state.x, each.velocity, *each.carried) for each in moves), strict=True)
        end, velocity, *rest = (self.join(*part) for part in parts)
        return Moved(State(end), velocity, tuple(rest))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self.join(*self.each(lambda f, x, y: f.logmap(x, y), *promoted(x, y)))

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        each = torch.stack([*self.each(lambda f, x, y: f.dist(x, y), *self._as_points(x, y))], -1)
        return torch.linalg.vector_norm(each, dim=-1, keepdim=keepdim)

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        return self.join(
            *self.each(lambda f, x, v: f.correct_score(f.locate(x), v, sigma), state.x, v)
        )

    def tangent_frame(self, state: State) -> Tensor:
        blocks, before = [], 0
        for frame in self.each(lambda f, x: f.tangent_frame(f.locate(x)).flatten(-f.ndim), state.x):
            after = self.shape[0] - before - frame.shape[-1]
            blocks.append(nn.functional.pad(frame, (before, after)))
            before += frame.shape[-1]
        return torch.cat(blocks)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        total = _total(self.each(lambda f, x, u, v: f.inner(x, u, v), x, u, u if v is None else v))
        return total[..., None] if keepdim else total

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self.join(*self.each(lambda f, x, g: f.raise_gradient(x, g), x, gradient))

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        return self.join(
            *self.each(lambda f, x, e: f.random_tangent(f.locate(x), e), state.x, noise)
        )

    def log_volume_element(self, x: Tensor) -> Tensor:
        return _total(self.each(lambda f, x: f.log_volume_element(x), x))

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        return self.join(*(f.sample_uniform(n, generator=generator) for f in self.factors))

    def settings(self) -> dict[str, Any]:
        return {"factors": self.factors}

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.factors))})"


class ProductKernel(HeatKernel):
    """The factors' kernels, all at the same sigma."""

    def __init__(self, domain: Product) -> None:
        self.domain = domain

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        return _total(
            self.domain.each(lambda f, *ends: f.heat_kernel.log_prob(*ends, sigma), x, x0)
        )

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        scores = self.domain.each(lambda f, *ends: f.heat_kernel.score(*ends, sigma), x, x0)
        return self.domain.join(*scores)

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        draws = self.domain.each(lambda f, x, e: f.heat_kernel.perturb(x, sigma, e), x0, noise)
        points, scores = zip(*draws, strict=True)
        return self.domain.join(*points), self.domain.join(*scores)


def _total(terms: Iterator[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*terms)).sum(0)

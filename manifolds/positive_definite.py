"""Covariance matrices, in the affine-invariant metric."""

import math
from typing import Any

import torch
from torch import Tensor

from .checks import promoted, require_count
from .domain import Domain, Moved, State
from .layout import Matrices
from .rows import laid_out_like
from .small import batched_eigh, cholesky, eigh, inverse_of_lower, times


def _symmetric(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def _root(x: Tensor) -> Tensor:
    """L with L L^T = x, in float64, since the metric squares the condition number."""
    return cholesky(x.double())


def _is_definite(x: Tensor) -> Tensor:
    return _root(x)[..., -1, -1] > 0


def _congruent(by: Tensor, x: Tensor) -> Tensor:
    return times(by, x.double(), by.mT)


def _whiten(root: Tensor, *vectors: Tensor) -> list[Tensor]:
    inverse = inverse_of_lower(root)
    return [_congruent(inverse, v) for v in vectors]


def _logarithm(x: Tensor) -> Tensor:
    """With a gradient by divided differences: that of `eigh` is NaN at equal eigenvalues."""
    values, axes = eigh(x)
    values = values.clamp(min=1e-300)
    result = times(axes * values.log()[..., None, :], axes.mT)
    if not x.requires_grad:
        return result
    excess = values[..., :, None] / values[..., None, :] - 1
    slopes = torch.where(excess == 0, 1, excess.log1p() / excess) / values[..., None, :]
    return result + _congruent(axes, slopes * _congruent(axes.mT, x - x.detach()))


def _half_exponential(x: Tensor) -> Tensor:
    if x.requires_grad:
        return torch.matrix_exp(x.contiguous() / 2)
    values, axes = eigh(x)
    return times(axes * (values / 2).exp()[..., None, :], axes.mT) + 0 * x  # a NaN must show


class PositiveDefinite(Domain):
    """Symmetric positive-definite n x n matrices, with <u, v> = trace(x^-1 u x^-1 v)."""

    name = "PositiveDefinite"

    def __init__(self, n: int) -> None:
        n = require_count("the side of a positive-definite matrix", n)
        layout = Matrices((n, n), "both", ": it is not symmetric with positive eigenvalues")
        super().__init__((n, n), n * (n + 1) // 2, math.inf, length_scale=2 / n**0.5, layout=layout)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        """Asymmetry counts against the size of the matrix, since the metric has no unit."""
        lopsided = (x - x.mT).abs().amax((-2, -1)) / x.abs().amax((-2, -1))
        return (lopsided <= tolerance) & _is_definite(x)

    def project(self, x: Tensor) -> Tensor:
        """The symmetric part, with any eigenvalues that are not positive raised just above zero."""
        x = _symmetric(x)
        indefinite = ~_is_definite(x)
        if indefinite.any():
            indefinite &= x.isfinite().all(-1).all(-1)
            values, axes = batched_eigh(x[indefinite].double())
            values = values.maximum(1e-6 * values.abs().amax(-1, keepdim=True))
            x[indefinite] = _symmetric(axes * values[..., None, :] @ axes.mT).to(x.dtype)
        return x

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return _symmetric(v)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        root = _root(state.x)
        vectors = _whiten(root, v, *carried)
        ahead = times(root, _half_exponential(vectors[0]))
        velocity, *rest = (_symmetric(_congruent(ahead, u)).to(v.dtype) for u in vectors)
        return Moved(State(self.project(times(ahead, ahead.mT).to(v.dtype))), velocity, tuple(rest))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = promoted(x, y)
        root = _root(x)
        velocity = _symmetric(_congruent(root, _logarithm(*_whiten(root, y)))).to(x.dtype)
        return laid_out_like(velocity, y if y.ndim > x.ndim else x)

    def tangent_frame(self, state: State) -> Tensor:
        x, n = state.x, self.shape[0]
        rows, columns = torch.triu_indices(n, n, device=x.device)
        axes = _symmetric(torch.eye(n * n).to(x)[rows * n + columns].view(-1, n, n))
        axes = axes / axes.norm(dim=(1, 2), keepdim=True)
        return axes.expand(*x.shape[:-2], -1, n, n).movedim(-3, 0)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        vectors = _whiten(_root(x), u, *(() if v is None else (v,)))
        return super().inner(x, *vectors, keepdim=keepdim).to(u.dtype)

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return _symmetric(times(x, gradient, x))

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        return _symmetric(_congruent(_root(state.x), noise)).to(noise.dtype)

    def log_volume_element(self, x: Tensor) -> Tensor:
        diagonal = _root(x).diagonal(dim1=-2, dim2=-1)
        return (-(self.shape[0] + 1) * diagonal.log().sum(-1)).to(x.dtype)

    def settings(self) -> dict[str, Any]:
        return {"n": self.shape[0]}

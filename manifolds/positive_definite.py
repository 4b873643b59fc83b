"""Covariance matrices, in the affine-invariant metric."""

import math
from typing import Any

import torch
from torch import Tensor

from .domain import Domain, Moved, State, require_count
from .layout import Matrices


def _symmetric(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def _root(x: Tensor) -> Tensor:
    """L with L L^T = x, in float64, since the metric squares the condition number."""
    return torch.linalg.cholesky_ex(x.double()).L


def _whiten(root: Tensor, *vectors: Tensor) -> list[Tensor]:
    identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
    inverse = torch.linalg.solve_triangular(root, identity, upper=False)
    return [inverse @ v.double() @ inverse.mT for v in vectors]


def _logarithm(x: Tensor) -> Tensor:
    """With a gradient by divided differences: that of `eigh` is NaN at equal eigenvalues."""
    values, axes = torch.linalg.eigh(x.detach().nan_to_num())
    values = values.clamp(min=1e-300)
    result = axes * values.log()[..., None, :] @ axes.mT
    if not x.requires_grad:
        return result
    excess = values[..., :, None] / values[..., None, :] - 1
    slopes = torch.where(excess == 0, 1, excess.log1p() / excess) / values[..., None, :]
    return result + axes @ (slopes * (axes.mT @ (x - x.detach()) @ axes)) @ axes.mT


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
        return (lopsided <= tolerance) & (torch.linalg.cholesky_ex(x.double()).info == 0)

    def project(self, x: Tensor) -> Tensor:
        """The symmetric part, with any eigenvalues that are not positive raised just above zero."""
        x = _symmetric(x)
        indefinite = ~self.contains(x) & x.isfinite().all(-1).all(-1)
        if indefinite.any():
            values, axes = torch.linalg.eigh(x[indefinite].double())
            values = values.maximum(1e-6 * values.abs().amax(-1, keepdim=True))
            x[indefinite] = _symmetric(axes * values[..., None, :] @ axes.mT).to(x.dtype)
        return x

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return _symmetric(v)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        root = _root(state.x)
        vectors = _whiten(root, v, *carried)
        ahead = root @ torch.matrix_exp(vectors[0].contiguous() / 2)
        velocity, *rest = (_symmetric(ahead @ u @ ahead.mT).to(v.dtype) for u in vectors)
        return Moved(State(self.project((ahead @ ahead.mT).to(v.dtype))), velocity, tuple(rest))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        root = _root(x)
        return _symmetric(root @ _logarithm(*_whiten(root, y)) @ root.mT).to(x.dtype)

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
        return _symmetric(x @ gradient @ x)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        root = _root(state.x)
        return _symmetric(root @ noise.double() @ root.mT).to(noise.dtype)

    def log_volume_element(self, x: Tensor) -> Tensor:
        diagonal = _root(x).diagonal(dim1=-2, dim2=-1)
        return (-(self.shape[0] + 1) * diagonal.log().sum(-1)).to(x.dtype)

    def settings(self) -> dict[str, Any]:
        return {"n": self.shape[0]}

"""Orthonormal frames."""

import math
from typing import Any

import torch
from torch import Tensor

from .checks import require_count
from .domain import Domain
from .layout import Matrices
from .rows import laid_out_like
from .small import times
from .sphere_series import log_area


def orthonormalise(x: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns, by the Newton-Schulz iteration.

    On small matrices it is many times quicker than an SVD, whose gradient is NaN at the result.
    """
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    given, gram = x, times(x.mT, x)
    top = gram.detach().abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    x, gram = x / top.sqrt(), gram / top
    for _ in range(60):
        x = times(x, gram / -2 + 1.5 * identity)
        if (
            not x.numel()
            or (gram - identity).abs().nan_to_num(0).amax() <= torch.finfo(x.dtype).eps ** 0.5
        ):
            break
        gram = times(x.mT, x)
    else:  # a singular value of 0 never grows, and any completion of such columns is as near
        left, sizes, right = torch.linalg.svd(x.detach().nan_to_num(), full_matrices=False)
        x = torch.where(sizes[..., -1:, None] < 0.999, times(left, right) + 0 * x, x)
    return laid_out_like(x, given)


class Stiefel(Domain):
    """n x p matrices with orthonormal columns, in the ambient metric."""

    name = "Stiefel"
    rejoins = True

    def __init__(self, n: int, p: int) -> None:
        n, p = require_count("n", n), require_count("p", p)
        if p >= n:
            raise ValueError(
                f"a Stiefel manifold needs fewer columns than rows, got {n} x {p}; square frames "
                "fall in two pieces, of which Rotations() is one"
            )
        spheres = sum(log_area(n - 1 - column) for column in range(p))
        self.log_volume = spheres + p * (p - 1) / 4 * math.log(2)
        super().__init__(
            (n, p),
            n * p - p * (p + 1) // 2,
            math.exp(self.log_volume),
            length_scale=(n - (p + 1) / 2) ** -0.5,
            layout=Matrices((n, p), "left", ": its columns are not orthonormal"),
        )

    def project(self, x: Tensor) -> Tensor:
        return orthonormalise(x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        overlap = times(x.mT, v)
        return v.sub(times(x, overlap + overlap.mT), alpha=0.5)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        columns: list[Tensor] = []
        for column in torch.randn(
            self.shape[1], n, self.shape[0], generator=generator, device=device
        ):
            for earlier in columns * 2:  # the second pass removes the first one's rounding
                column = column - (column * earlier).sum(1, keepdim=True) * earlier
            columns.append(column / column.norm(dim=1, keepdim=True))
        return torch.stack(columns, -1)

    def settings(self) -> dict[str, Any]:
        return {"n": self.shape[0], "p": self.shape[1]}

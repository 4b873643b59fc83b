"""Orthonormal frames."""

import math
from typing import Any

import torch
from torch import Tensor

from .domain import Domain, require_count
from .layout import Matrices
from .sphere_series import log_area


def orthonormalise(x: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns, by the Newton-Schulz iteration.

    On small matrices it is many times quicker than an SVD, whose gradient is NaN at the result.
    """
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    gram = x.mT @ x
    top = gram.detach().abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    x, gram = x / top.sqrt(), gram / top
    for _ in range(60):
        x = x @ (1.5 * identity - gram / 2)
        if not ((gram - identity).abs() > torch.finfo(x.dtype).eps ** 0.5).any():
            break
        gram = x.mT @ x
    return x


class Stiefel(Domain):
    """n x p matrices with orthonormal columns, in the ambient metric."""

    name = "Stiefel"

    def __init__(self, n: int, p: int) -> None:
        n, p = require_count("n", n), require_count("p", p)
        if p >= n:
            raise ValueError(
                f"a Stiefel manifold needs fewer columns than rows, got {n} x {p}; square frames "
                "fall in two pieces, of which Rotations() is one"
            )
        spheres = sum(log_area(n - 1 - column) for column in range(p))
        self._log_volume = spheres + p * (p - 1) / 4 * math.log(2)
        super().__init__(
            (n, p),
            n * p - p * (p + 1) // 2,
            math.exp(self._log_volume),
            length_scale=(n - (p + 1) / 2) ** -0.5,
            layout=Matrices((n, p), "left", ": its columns are not orthonormal"),
        )

    @property
    def log_volume(self) -> float:
        return self._log_volume

    def project(self, x: Tensor) -> Tensor:
        return orthonormalise(x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        overlap = x.mT @ v
        return v - x @ (overlap + overlap.mT) / 2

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

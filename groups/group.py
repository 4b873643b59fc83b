"""Finite groups of orthogonal matrices."""

import math
from typing import Any

import torch
from torch import Tensor

MAX_ORDER = 4096
_SAME = 1e-4  # neighbours in the largest cyclic group are 2e-3 apart


class SymmetryGroup:
    """A finite group, given by the orthogonal matrices of all its elements.

    Args:
        matrices: (order, k, k), closed under products.
        axis: Where planar matrices act on three coordinates, the axis that they turn about.
            The default is z.
        centre: The point that the group holds fixed. The default is the origin.
        side: On a domain of matrices, "left" (g x), "right" (x g^T) or "both".
        factor: On a `Product`, the place of the factor that turns, or a list of places.
    """

    def __init__(
        self,
        matrices: Any,
        *,
        axis: Any = None,
        centre: Any = None,
        side: str | None = None,
        factor: int | list[int] | None = None,
    ) -> None:
        if side not in (None, "left", "right", "both"):
            raise ValueError(f"side must be 'left', 'right' or 'both', got {side!r}")
        self.side, self.factor = side, [factor] if isinstance(factor, int) else factor
        self.matrices = torch.as_tensor(matrices, dtype=torch.float64, device="cpu")
        self.axis = _as_vector("axis", axis)
        self.centre = _as_vector("centre", centre)
        if self.axis is not None and (len(self.axis) != 3 or not any(self.axis)):
            raise ValueError(f"axis must be three numbers, not all zero, got {axis!r}")
        _check_group(self.matrices)

    @staticmethod
    def from_generators(generators: Any, **placement: Any) -> "SymmetryGroup":
        """The group of all products of some orthogonal matrices, (n, k, k)."""
        return SymmetryGroup(products_of(generators), **placement)

    @property
    def order(self) -> float:
        """The number of elements."""
        return len(self.matrices)

    @property
    def identity(self) -> int:
        """Its place among the `matrices`."""
        return int(self.matrices.diagonal(0, 1, 2).sum(1).argmax())

    @property
    def swaps_axes(self) -> Tensor:
        """For each element that acts on pixels, whether height and width change places."""
        return self.matrices[:, 0, 0].abs() < 0.5

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return {"matrices": self.matrices.tolist()} | self._placement()

    def _placement(self) -> dict[str, Any]:
        return {"axis": self.axis, "centre": self.centre, "side": self.side, "factor": self.factor}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(order {self.order})"


class _PlanarGroup(SymmetryGroup):
    _mirrors: tuple[float, ...]

    def __init__(self, n: int, **placement: Any) -> None:
        most = MAX_ORDER // len(self._mirrors)
        if not hasattr(n, "__index__") or not 1 <= n <= most:
            raise ValueError(
                f"{type(self).__name__} takes a whole number from 1 to {most}, got {n!r}"
            )
        self.n = int(n)
        angles = torch.arange(self.n, dtype=torch.float64) * 2 * math.pi / self.n
        cos, sin = angles.cos(), angles.sin()
        rows = [torch.stack([cos, -side * sin, sin, side * cos], -1) for side in self._mirrors]
        super().__init__(torch.cat(rows).view(-1, 2, 2), **placement)

    def settings(self) -> dict[str, Any]:
        return {"n": self.n} | self._placement()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"


class Cyclic(_PlanarGroup):
    """The `n` rotations by multiples of 2 pi / n. It takes `SymmetryGroup`'s options."""

    _mirrors = (1.0,)


class Dihedral(_PlanarGroup):
    """The rotations of `Cyclic(n)`, and each of them after the mirror y -> -y."""

    _mirrors = (1.0, -1.0)


class Flip(SymmetryGroup):
    """The mirror x -> -x. On an image, it swaps left and right."""

    def __init__(self, **placement: Any) -> None:
        super().__init__([[[1, 0], [0, 1]], [[-1, 0], [0, 1]]], **placement)

    def settings(self) -> dict[str, Any]:
        return self._placement()

    def __repr__(self) -> str:
        return "Flip()"


def products_of(generators: Any) -> Tensor:
    """Every product of the generators, the identity first."""
    generators = torch.stack(
        [torch.as_tensor(each, dtype=torch.float64, device="cpu") for each in generators]
    )
    if generators.ndim != 3 or generators.shape[1] != generators.shape[2]:
        raise ValueError(f"generators need shape (n, k, k), got {tuple(generators.shape)}")
    found = fresh = torch.eye(generators.shape[1], dtype=torch.float64)[None]
    if not torch.allclose(generators @ generators.mT, found, atol=1e-6):
        raise ValueError("generators must be orthogonal, so that they keep distances")
    while len(fresh):
        products = (generators[:, None] @ fresh).flatten(0, 1)
        same = torch.cdist(products.flatten(1), torch.cat([found, products]).flatten(1)) < _SAME
        fresh = products[~same.tril(len(found) - 1).any(1)]
        found = torch.cat([found, fresh])
        if len(found) > MAX_ORDER:
            raise ValueError(
                f"the generators have over {MAX_ORDER} products: their group is infinite or too "
                "large, or they are given to too few digits"
            )
    return found


def _as_vector(name: str, value: Any) -> list[float] | None:
    if value is None:
        return None
    vector = torch.as_tensor(value, dtype=torch.float64)
    if vector.ndim != 1 or not vector.isfinite().all():
        raise ValueError(f"{name} must be a list of finite numbers, got {value!r}")
    return vector.tolist()


def _check_group(matrices: Tensor) -> None:
    shape = tuple(matrices.shape)
    if len(shape) != 3 or shape[1] != shape[2] or not 1 <= shape[0] <= MAX_ORDER:
        raise ValueError(f"a group is 1 to {MAX_ORDER} square matrices, got shape {shape}")
    identity = torch.eye(shape[1], dtype=matrices.dtype)
    if not torch.allclose(matrices @ matrices.mT, identity, atol=1e-6):
        raise ValueError("a group's matrices must be orthogonal, so that they keep distances")
    # Each element of a group permutes the orbit of a generic point; sorted shadows show that.
    generator = torch.Generator().manual_seed(0)
    point, direction = torch.randn(2, shape[1], generator=generator, dtype=matrices.dtype)
    orbit = matrices @ point
    shadows = ((direction @ matrices) @ orbit.T).sort().values
    if not torch.allclose(shadows, (orbit @ direction).sort().values, atol=1e-5):
        raise ValueError("the matrices are not a group: a product of two of them is missing")

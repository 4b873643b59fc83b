"""Users' arrays as checked tensors, and small helpers for rows and modes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .manifolds import Domain
from .manifolds.checks import require_unmasked
from .manifolds.precision import full_precision as full_precision
from .manifolds.rows import per_row as per_row

_FLOAT32_REACH = 1e30


def as_tensor(values: Any, name: str) -> Tensor:
    """Any array of real numbers as a float32 tensor, or float64 where it came with more digits."""
    require_unmasked(values, name)
    try:
        tensor = values if isinstance(values, Tensor) else _from_array(np.array(values))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a rectangular array of numbers, and this "
            f"{type(values).__name__} is not (read_points and images.read_images read files)"
        ) from error
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, got {tensor.dtype}")
    if tensor.is_floating_point():
        return tensor if tensor.dtype == torch.float64 else tensor.float()
    return tensor.double()


def _from_array(array: np.ndarray) -> Tensor:
    # A data frame whose columns differ in type arrives as objects.
    return torch.from_numpy(array.astype(float) if array.dtype == object else array)


def require_rows(good: Tensor, rows: Tensor, name: str, problem: str) -> None:
    """Raise, naming the first of `rows` that is not `good`."""
    if not good.all():
        bad = (~good).nonzero()[:, 0]
        first = int(bad[0])
        values = np.array2string(rows[first].detach().cpu().numpy(), precision=6, threshold=12)
        raise ValueError(
            f"row {first} of {name}, {values}, {problem} ({len(bad)} of {len(rows)} rows)"
        )


def as_rows(values: Any, shape: tuple[int, ...], name: str) -> tuple[Tensor, torch.Size]:
    """Finite values of shape (..., *shape) as (rows, *shape), and the batch shape they came in."""
    tensor = as_tensor(values, name)
    if shape == (1,) and tensor.ndim < 2 and tensor.shape != shape:  # bare numbers
        tensor = tensor[..., None]
    batch = tensor.shape[: tensor.ndim - len(shape)]
    if tensor.shape != (*batch, *shape):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but needs shape (..., {wanted})")
    rows = tensor.reshape(math.prod(batch), *shape)
    finite = rows.isfinite().reshape(len(rows), math.prod(shape)).all(1)
    require_rows(finite, rows, name, "holds a NaN or an infinity")
    return rows, batch


def as_points(
    values: Any, domain: Domain, name: str, *, anywhere: bool = False
) -> tuple[Tensor, torch.Size]:
    """`as_rows` for points of a domain, with their rounding error projected away.

    With `anywhere`, a point beyond a wall is no error, and comes back as NaN.
    """
    rows, batch = as_rows(values, domain.shape, name)
    rows = rows.to(torch.promote_types(rows.dtype, domain.dtype))
    good = domain.contains(rows)
    if good.all():
        return domain.project(rows), batch
    beyond = domain.beyond_walls(rows)
    require_rows(good | beyond, rows, name, f"is not on {domain!r}{domain.layout.advice}")
    require_rows(good | anywhere, rows, name, f"lies outside {domain!r}")
    return torch.full_like(rows, math.nan).index_put((good,), domain.project(rows[good])), batch


def take(values: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    """Some rows of an optional tensor."""
    return None if values is None else values[rows]


def tile(values: Tensor | None, times: int) -> Tensor | None:
    """All the rows of an optional tensor, again and again."""
    return values if values is None or times == 1 else torch.cat([values] * times)


def exact_dtype(magnitude: Tensor, spread: Tensor) -> torch.dtype:
    """float32, unless its rounding at this magnitude would show against the spread.

    Nor does it serve near the ends of its range, which the tails of a law would pass.
    """
    extreme = (spread > _FLOAT32_REACH) | ((spread > 0) & (spread < 1 / _FLOAT32_REACH))
    return torch.float64 if (extreme | (magnitude > 1000 * spread)).any() else torch.float32


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch off dropout and its like for a while."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training

"""Arithmetic on batches whose first axis is the row, whatever the shape of a point."""

from collections.abc import Iterator

import torch
from torch import Tensor


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def row_lengths(v: Tensor) -> Tensor:
    """The length of each row in ambient coordinates."""
    return v.flatten(1).norm(dim=1)


def dot(u: Tensor, v: Tensor) -> Tensor:
    """Over the last axis, which is kept."""
    return (u * v).sum(-1, keepdim=True)


def length(v: Tensor) -> Tensor:
    """Over the last axis, which is kept. It is never quite 0, so that it may divide."""
    return (dot(v, v) + 1e-36).sqrt()


def rows_last(x: Tensor) -> Tensor:
    """The same values, with the rows last in memory.

    Work on a few coordinates then vectorises, and most operations hand that order on.
    """
    return x.movedim(0, -1).contiguous().movedim(-1, 0)


def laid_out_like(x: Tensor, like: Tensor) -> Tensor:
    return rows_last(x) if _has_rows_last(like) else x.contiguous()


def pick_rows(x: Tensor, rows: Tensor | slice) -> Tensor:
    """`x[rows]`, with the rows last in memory if they were."""
    if isinstance(rows, slice) or not _has_rows_last(x) or rows.dtype == torch.bool:
        return x[rows]
    return x.movedim(0, -1).gather(-1, rows.expand(*x.shape[1:], -1)).movedim(-1, 0)


def _has_rows_last(x: Tensor) -> bool:
    return x.ndim > 1 and x.stride(0) == 1


def runs(n: int, size: int) -> Iterator[slice]:
    """`n` rows, `size` at a time."""
    return (slice(start, min(start + size, n)) for start in range(0, n, size))

"""Arithmetic on batches whose first axis is the row, whatever the shape of a point."""

from torch import Tensor


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def row_lengths(v: Tensor) -> Tensor:
    """The length of each row in ambient coordinates."""
    return v.flatten(1).norm(dim=1)

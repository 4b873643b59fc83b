"""Sums of Gaussians over all pairs of two sets of points, with no n x m matrix in memory."""

import torch
from torch import Tensor

from ..manifolds.all_pairs import lazy_squares, quietly, suits_keops

_BLOCK = 1024
_WORTH_COMPILING = 2e9  # pairs; compiling takes several seconds


def gaussian_sum(x: Tensor, y: Tensor, widths: Tensor) -> float:
    """The sum over pairs of rows and over widths of exp(-distance^2 / (2 width^2))."""
    worthwhile = len(x) * len(y) >= _WORTH_COMPILING and suits_keops(x)
    return (by_keops if worthwhile else by_blocks)(x, y, -0.5 / widths**2)


def by_blocks(x: Tensor, y: Tensor, rates: Tensor) -> float:
    total = x.new_zeros((), dtype=torch.float64)
    for rows in x.double().split(_BLOCK):
        for columns in y.double().split(_BLOCK):
            squares = torch.cdist(rows, columns).float().square_()
            for rate in rates.tolist():
                total += (squares * rate).clamp_(min=-60).exp_().sum()
    return float(total)


def by_keops(x: Tensor, y: Tensor, rates: Tensor) -> float:
    with quietly():
        from pykeops.torch import LazyTensor

        x, y, rates = (each.to(x.device, torch.float32).contiguous() for each in (x, y, rates))
        exponents = (lazy_squares(x, y) * LazyTensor(rates[None, None])).clamp(-60, 0)
        return float(exponents.exp().sum(1).double().sum())

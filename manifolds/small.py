"""Linear algebra on many small matrices.

BLAS and LAPACK take such a batch one matrix at a time. Here each entry is an array over the batch.
Few or large matrices go to torch's own routines.
"""

import math
from itertools import combinations

import torch
from torch import Tensor

from .precision import full_precision

_FEWEST, _LONGEST_SIDE = 128, 4
_MOST_AT_ONCE = 2**14
_SWEEPS = {1: 0, 2: 1, 3: 5}  # of Jacobi's method, to reach float64's rounding


def times(*matrices: Tensor) -> Tensor:
    """The product, with the batch axes broadcast; never in TF32."""
    left, *rest = matrices
    for right in rest:
        if not _suits(left) and not _suits(right):
            with full_precision(left):
                left = left @ right
            continue
        axes = max(left.ndim, right.ndim)
        left = _batch_first((_entries(left, axes)[:, :, None] * _entries(right, axes)).sum(1))
    return left


def cholesky(x: Tensor) -> Tensor:
    """The lower L with L L^T = x. Where there is none, its last entry is not positive."""
    if not _suits(x):
        root, info = torch.linalg.cholesky_ex(x)
        return root.where(info[..., None, None] == 0, math.nan)
    left, columns = _entries(x), list[Tensor]()
    for place, mask in enumerate(_lower_ones(left).unbind(1)):
        columns.append(left[:, place] * mask / left[place, place].sqrt())
        left = left.addcmul(columns[-1][:, None], columns[-1], value=-1)
    return _batch_first(torch.stack(columns, 1))


def inverse_of_lower(root: Tensor) -> Tensor:
    identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
    if not _suits(root):
        return torch.linalg.solve_triangular(root, identity, upper=False)
    entries, rows = _entries(root), list[Tensor]()
    for place, row in enumerate(_entries(identity, root.ndim)):
        for entry, earlier in zip(entries[place], rows, strict=False):
            row = row.addcmul(entry, earlier, value=-1)
        rows.append(row / entries[place, place])
    return _batch_first(torch.stack(rows))


@torch.no_grad()
def eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of symmetric matrices, the eigenvalues in no order and their columns; with no gradient."""
    side = x.shape[-1]
    if not _suits(x) or side not in _SWEEPS:
        return batched_eigh(x.nan_to_num())
    entries = _entries(x)
    identity = _entries(torch.eye(side, dtype=x.dtype, device=x.device), x.ndim)
    both = torch.cat([entries, identity.expand_as(entries)])  # whose columns turn together
    for p, q in [*combinations(range(side), 2)] * _SWEEPS[side]:
        gap, cross = (both[q, q] - both[p, p]) / 2, both[p, q]
        slope = (cross / (gap + (gap**2 + cross**2).sqrt().copysign(gap))).nan_to_num(0, 0, 0)
        cos = (1 + slope**2).rsqrt()
        for first, second in ((both[p], both[q]), (both[:, p], both[:, q])):
            turned = first.addcmul(slope, second, value=-1)
            second.addcmul_(slope, first).mul_(cos)
            first.copy_(turned * cos)
    return both[:side].diagonal(), _batch_first(both[side:])


def batched_eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh` in chunks, since cuSOLVER's workspace outgrows a GPU."""
    chunks = x.reshape(-1, *x.shape[-2:]).split(_MOST_AT_ONCE)
    values, axes = map(torch.cat, zip(*map(torch.linalg.eigh, chunks), strict=True))
    return values.reshape(x.shape[:-1]), axes.reshape(x.shape)


def _suits(x: Tensor) -> bool:
    return x.shape[:-2].numel() >= _FEWEST and max(x.shape[-2:]) <= _LONGEST_SIDE


def _entries(x: Tensor, axes: int = 0) -> Tensor:
    """(rows, columns, *batch), with that many axes in all."""
    x = x[(None,) * (axes - x.ndim)] if axes > x.ndim else x
    x = x.permute(-2, -1, *range(x.ndim - 2))
    return x if x.stride(-1) <= 1 else x.contiguous()


def _batch_first(entries: Tensor) -> Tensor:
    return entries.permute(*range(2, entries.ndim), 0, 1)


def _lower_ones(entries: Tensor) -> Tensor:
    return _entries(entries.new_ones(entries.shape[:2]).tril(), entries.ndim)

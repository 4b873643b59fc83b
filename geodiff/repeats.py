"""Finding the rows that stand more than once, by a hash of each."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_HASHED_VALUES = 2**16  # at once, so that they stay in the cache
_MOST_DISCRETE_VALUES, _FEWEST_DISCRETE_COPIES = 64, 8
_HEAVY = 10  # times the weight of a typical row


def row_hashes(rows: Any) -> Tensor:
    """64 bits for each row of an array or tensor, which depend on its values, not on their type."""
    step = 1 + _HASHED_VALUES // max(1, int(np.prod(rows.shape[1:])))
    hashes = np.empty(len(rows), np.uint64)
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        values = np.asarray(chunk.detach().cpu().double() if isinstance(chunk, Tensor) else chunk)
        bits = (values.reshape(len(chunk), -1).astype(float) + 0.0).view(np.uint64)  # -0 is 0
        if not start:
            salts = _mixed(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
        hashes[start : start + step] = _mixed(bits ^ salts).sum(1)
    return torch.from_numpy(hashes.view(np.int64))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def first_copies(hashes: Tensor) -> Tensor:
    """For each row, the index of the first that has its hash."""
    values = hashes.cpu().numpy()
    if np.diff(np.sort(values)).all():  # far quicker than the stable sort below
        return torch.arange(len(values))
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return torch.from_numpy(firsts[inverse])


def is_first(firsts: Tensor) -> Tensor:
    return firsts == torch.arange(len(firsts))


def totals(weights: Tensor, firsts: Tensor) -> Tensor:
    """For each row, the weight of all its copies."""
    return torch.zeros_like(weights).index_add_(0, firsts, weights)[firsts]


def is_heavy(weights: Tensor, typical: Tensor) -> Tensor:
    """Whether training would miss a row of this weight, were it held out."""
    return weights > _HEAVY * typical


def is_discrete(firsts: Tensor, points: Tensor | None = None) -> bool:
    """Whether each coordinate takes few values and rows stand many times, as throws of dice do.

    New data will repeat such rows, and holding one out would take a value from the law.
    """
    distinct = is_first(firsts)
    values = int(distinct.sum())
    if len(firsts) < _FEWEST_DISCRETE_COPIES * values:
        return False
    if points is not None and values:
        ordered = points[distinct].reshape(values, -1).sort(0).values
        values = 1 + int((ordered[1:] != ordered[:-1]).sum(0).max())
    return values <= _MOST_DISCRETE_VALUES

"""Checks of the numbers, arrays and files that users give."""

import math
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_floats(values: Any) -> Tensor:
    """Any array as a tensor of floats, with all the digits that it came with."""
    require_unmasked(values, "the array")
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor if tensor.is_floating_point() else tensor.double()


def promoted(*arrays: Any) -> list[Tensor]:
    """The arrays as tensors of one dtype: the widest of those that are float tensors already."""
    floats = [each for each in arrays if isinstance(each, Tensor) and each.is_floating_point()]
    floats = floats or [as_floats(arrays[0])]
    dtype = reduce(torch.promote_types, (each.dtype for each in floats))
    return [as_floats(each).to(floats[0].device, dtype) for each in arrays]


def require_length(name: str, value: Any) -> float:
    """`value` as a positive and finite number."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value!r}")
    return float(value)


def require_count(name: str, value: Any) -> int:
    """`value` as a positive integer."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive whole number, got {value!r}")
    return int(value)


def require_finite(name: str, values: Any) -> Tensor:
    """`values` as a float64 tensor on the CPU."""
    require_unmasked(values, name)
    tensor = torch.as_tensor(values, dtype=torch.float64).detach().cpu().clone()
    if not tensor.isfinite().all():
        raise ValueError(f"{name} must be finite numbers, and holds a NaN or an infinity")
    return tensor


def require_unmasked(values: Any, name: str) -> None:
    """Raise if a masked array, or a list that holds some, hides any of its values."""
    if (row := _masked_row(values)) is not None:
        raise ValueError(
            f"row {row} of {name} is masked, in whole or in part; drop the rows that are, or give "
            "them values with .filled()"
        )


def _masked_row(values: Any) -> int | None:
    if isinstance(values, np.ma.MaskedArray):
        mask = np.atleast_1d(np.ma.getmask(values))
        hidden = mask != np.zeros((), mask.dtype)  # a record has a flag for each field
        return int(hidden.nonzero()[0][0]) if hidden.any() else None
    if isinstance(values, list | tuple):
        for row, each in enumerate(values):
            if not isinstance(each, float | int) and _masked_row(each) is not None:
                return row
    return None


def require_size(path: Path, most: int, kind: str, advice: str = "") -> None:
    """Refuse a file of over `most` bytes, before it is read."""
    if path.stat().st_size > most:
        raise ValueError(f"{path} is larger than the {most >> 20} MB that {kind} may take{advice}")

"""Counts the operations at which the host waits for a GPU, with or without one."""

import collections
import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS = "_local_scalar_dense allclose equal is_nonzero item"
_SIZED_BY_VALUES = (
    "_unique _unique2 bincount masked_select nonzero unique_consecutive unique_dim "
    "unique_dim_consecutive"
)
_CHECK_ERRORS = (
    "_linalg_check_errors _linalg_eigh _linalg_eigvals _linalg_svd linalg_eig linalg_lstsq "
    "linalg_matrix_exp linalg_pinv"
)
_ALWAYS = {*_READS.split(), *_SIZED_BY_VALUES.split(), *_CHECK_ERRORS.split()}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TORCH = str(Path(torch.__file__).parent)


class HostWaits(TorchDispatchMode):
    """`with HostWaits() as waits: ...`, and then `waits.count`, or `waits.places` to find them.

    The host waits when it reads a value, when the size of a result depends on values, when a
    factorisation checks for errors, and for each blocking copy in either direction. If any work
    ran on another device than the CPU, only the waits for that device count. If all ran on the
    CPU, it stands for the device; copies and `tolist` cannot be seen there.
    """

    def __init__(self):
        super().__init__()
        self._on_cpu, self._on_device = collections.Counter(), collections.Counter()
        self._saw_device = False

    @property
    def places(self):
        """How many waits each line of code has caused."""
        return self._on_device if self._saw_device else self._on_cpu

    @property
    def count(self):
        return self.places.total()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), func.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
        on_device = not all(each.is_cpu for each in tensors)
        self._saw_device |= on_device
        if _waits(name, args, kwargs, result):
            (self._on_device if on_device else self._on_cpu)[f"{_caller()} {name}"] += 1
        return result


def _waits(name, args, kwargs, result):
    if name == "lift_fresh":  # torch.tensor(..., device=) has made a copy
        return not result.is_cpu
    if name == "_to_copy":
        return args[0].device != result.device and not kwargs.get("non_blocking")
    if name == "copy_":
        crosses = isinstance(args[1], Tensor) and args[0].device != args[1].device
        return crosses and not any(args[2:])
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    if name in _INDEXING:
        indices = [each for each in args[1] if each is not None]
        if any(each.device != args[0].device for each in indices):
            return True
        fills = name != "index" and len(indices) == 1 and args[2].ndim == 0  # runs as masked_fill
        return not fills and any(each.dtype == torch.bool for each in indices)
    return name in _ALWAYS


def _caller():
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_TORCH):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

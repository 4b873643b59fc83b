"""Arithmetic that is as exact on a GPU as on a CPU, and does not make the host wait."""

import torch
from torch import Tensor

from ..manifolds.devices import cached_copy

_GPU_CHUNK_FACTOR = 32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` through float64, which neither TF32 nor autocast rounds."""
    return (a.double() @ b.double()).to(torch.promote_types(a.dtype, b.dtype))


def constant(value: Tensor, like: Tensor) -> Tensor:
    """`value` on the device of `like`, and in its dtype unless it holds indices."""
    return cached_copy(value, like.device, like.dtype if value.is_floating_point() else None)


def chunk_size(on_cpu: int, like: Tensor) -> int:
    """A CPU is quickest on chunks that fit its cache, and a GPU on few large ones."""
    return on_cpu if like.device.type == "cpu" else _GPU_CHUNK_FACTOR * on_cpu

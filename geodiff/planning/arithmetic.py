"""Arithmetic that is as exact on a GPU as on a CPU, and does not make the host wait."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_COPIES = WeakIdKeyDictionary()
_GPU_CHUNK_FACTOR = 32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` through float64, which neither TF32 nor autocast rounds."""
    return (a.double() @ b.double()).to(torch.promote_types(a.dtype, b.dtype))


def constant(value: Tensor, like: Tensor) -> Tensor:
    """`value` on the device of `like`, and in its dtype unless it holds indices.

    A copy from the host waits for a GPU, so it is cached until `value` changes or is freed.
    """
    dtype = like.dtype if value.is_floating_point() else value.dtype
    if value.device == like.device or value.requires_grad:
        return value.to(like.device, dtype)
    version = 0 if value.is_inference() else value._version
    copies, key = _COPIES.setdefault(value, {}), (like.device, dtype)
    if key not in copies or copies[key][0] != version:
        with torch.inference_mode(False):  # autograd may have to save the copy later
            copies[key] = version, value.to(like.device, dtype)
    copy: Tensor = copies[key][1]
    return copy


def chunk_size(on_cpu: int, like: Tensor) -> int:
    """A CPU is quickest on chunks that fit its cache, and a GPU on few large ones."""
    return on_cpu if like.device.type == "cpu" else _GPU_CHUNK_FACTOR * on_cpu

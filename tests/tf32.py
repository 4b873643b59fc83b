"""TF32 on any device, as a GPU would use it under torch's flags."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "matmul", "einsum", "linear"}


def rounded(x):
    """To 10 bits of mantissa."""
    if x.dtype != torch.float32:
        return x
    mantissa, exponent = x.frexp()
    return torch.ldexp((mantissa * 2**11).round() / 2**11, exponent)


class _Rounding(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_product = name in PRODUCTS and torch.get_float32_matmul_precision() != "highest"
        if by_product or (name == "convolution" and torch.backends.cudnn.allow_tf32):
            # Uneven, as a GPU's choice of algorithm is: turned inputs must not round alike.
            args = tree_map_only(torch.Tensor, rounded, args)
            result = func(*args, **kwargs or {})
            if result.dtype != torch.float32:
                return result
            return result * (1 + 2e-4 * torch.arange(result.shape[-1]).to(result).sin())
        return func(*args, **kwargs or {})


@contextmanager
def tf32():
    """Switch it on for matrices, as users do. For convolutions it is on by default."""
    torch.set_float32_matmul_precision("high")
    try:
        with _Rounding():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")

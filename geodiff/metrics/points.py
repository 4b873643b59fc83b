"""Distances between two sets of points."""

from typing import Any

from torch import Tensor

from ..tensors import as_rows, as_tensor
from .kernel_sums import gaussian_sum


def mmd(x: Any, y: Any, *, widths: Any = None) -> float:
    """The unbiased estimate of the squared maximum mean discrepancy, which may fall below 0.

    The kernel is the mean of Gaussians in the points' coordinates, one for each of `widths`. By
    default those are 1/32, 1/8 and 1/2 of the spread of `y`, so pass the reference set second.
    """
    shape = tuple(as_tensor(y, "y").shape[1:])
    first, second = (as_rows(*each)[0].double() for each in ((x, shape, "x"), (y, shape, "y")))
    n, m = len(first), len(second)
    if min(n, m) < 2:
        raise ValueError(f"each set needs at least two points, got {n} and {m}")
    device = second.device if first.is_cpu else first.device
    centre = second.mean(0).to(device)
    first, second = ((each.to(device) - centre).view(len(each), -1) for each in (first, second))
    spread = float(second.var(0).sum().sqrt())
    widths = as_tensor(
        [spread / 32, spread / 8, spread / 2] if widths is None else widths, "widths"
    )
    if not (widths > 0).all():
        raise ValueError(f"widths must be positive, got {widths.tolist()}")

    def total(a: Tensor, b: Tensor) -> float:
        return gaussian_sum(a, b, widths.flatten()) / widths.numel()

    within = [(total(a, a) - len(a)) / (len(a) * (len(a) - 1)) for a in (first, second)]
    return sum(within) - 2 * total(first, second) / (n * m)

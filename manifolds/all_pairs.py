"""Nearest neighbours on any device, and the choice of KeOps for work on all pairs."""

import contextlib
import importlib.util
import io
from functools import cache
from typing import Any

import torch
from scipy.spatial import KDTree
from torch import Tensor

from .devices import Constants, looks

_MOST_DENSE_PAIRS = 2**26  # 512 MB of distances
_MOST_IN_REGISTERS = 32  # KeOps keeps a point there, and its list of neighbours


def suits_keops(x: Tensor, kept: int = 1) -> bool:
    """Whether KeOps can reduce over pairs with the rows `x`, keeping so many values for each.

    On a CPU, a k-d tree and torch's vectorised exp beat it at every size that was tried.
    """
    fits = max(x.shape[1], kept) <= _MOST_IN_REGISTERS
    return fits and x.is_cuda and _keops_has_gpu()


@cache
def _keops_has_gpu() -> bool:
    with quietly():
        found = importlib.util.find_spec("pykeops")
        return bool(found and importlib.import_module("pykeops.config").gpu_available)


def quietly() -> contextlib.AbstractContextManager[Any]:
    """KeOps reports on its compiler."""
    return contextlib.redirect_stdout(io.StringIO())


def lazy_squares(x: Tensor, y: Tensor) -> Any:
    """The squared distances between all pairs of rows, as a KeOps `LazyTensor`."""
    from pykeops.torch import LazyTensor

    return LazyTensor(x.contiguous()[:, None]).sqdist(LazyTensor(y.contiguous()[None]))


class Neighbours:
    """Exact k-nearest-neighbour search among fixed points, in float64."""

    def __init__(self, points: Tensor) -> None:
        self.tree, centre = KDTree(points), points.mean(0)
        self._points = Constants(centre, points - centre)  # so that the dense form cannot cancel

    def nearest(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For finite rows, the distances and indices (rows, count), nearest first."""
        x, dense = x.detach().double(), len(x) * self.tree.n <= _MOST_DENSE_PAIRS
        if looks(x) or not (dense or suits_keops(x, count)):
            found = self.tree.query(x.cpu().numpy(), count, workers=torch.get_num_threads())
            spans, near = (torch.from_numpy(each).view(-1, count).to(x.device) for each in found)
            return spans, near
        centre, points = self._points.like(x)
        x = x - centre
        if dense:
            ranks = points.square().sum(1).addmm(x, points.T, alpha=-2)
            near = ranks.topk(count, largest=False).indices
        else:
            with quietly():
                near = lazy_squares(x, points).argKmin(count, dim=1)
        return (points[near] - x[:, None]).norm(dim=2), near

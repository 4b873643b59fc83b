"""Work on rows that differ in cost, with few host-device synchronisations.

A CPU is quickest if each pass of a loop drops the rows that are done. On a GPU, finding those rows
makes the host wait, so most passes run on every row, and must leave a finished row where it is.
"""

from typing import Any

import torch
from torch import Tensor

_LOOKS = frozenset(4 * 3**k for k in range(12))  # passes, after which a GPU is asked who is done


def looks(like: Tensor, passes: int = 0) -> bool:
    """Whether to read a mask on this tensor's device, after so many passes of a loop."""
    return _on_host(like) or passes in _LOOKS


def rows_to_visit(needed: Tensor, passes: int = 0) -> Tensor:
    """The rows where `needed` is true; or all of them, where it does not pay to look."""
    if looks(needed, passes):
        return needed.nonzero()[:, 0]
    return torch.arange(len(needed), device=needed.device)


def _on_host(like: Tensor) -> bool:
    return like.device.type == "cpu"


class Constants:
    """Tensors that are copied to a device once, since each copy from the host synchronises."""

    def __init__(self, *tensors: Tensor) -> None:
        self._tensors = tensors
        self._copies: dict[tuple[torch.device, torch.dtype | None], tuple[Tensor, ...]] = {}

    def like(self, x: Tensor) -> tuple[Tensor, ...]:
        """On the device of `x`, and in its dtype."""
        return self.on(x.device, x.dtype)

    def on(self, device: torch.device, dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
        if (device, dtype) not in self._copies:
            with torch.inference_mode(False):  # a later call may need a gradient
                self._copies[device, dtype] = tuple(t.to(device, dtype) for t in self._tensors)
        return self._copies[device, dtype]

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the copies, so that a pickle opens on a machine with no GPU."""
        return Constants, self._tensors

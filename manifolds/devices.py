"""Work on rows that differ in cost, with few host-device synchronisations.

A CPU is quickest if each pass of a loop drops the rows that are done. On a GPU, finding those rows
makes the host wait, so most passes run on every row, and must leave a finished row where it is.
"""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_COPIES = WeakIdKeyDictionary()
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


def cached_copy(value: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`value.to(device, dtype)`, kept until `value` changes or is freed, as an upload waits too."""
    if value.requires_grad or (value.device == device and dtype in (None, value.dtype)):
        return value.to(device, dtype)
    version = 0 if value.is_inference() else value._version
    copies, key = _COPIES.setdefault(value, {}), (device, dtype)
    if key not in copies or copies[key][0] != version:
        with torch.inference_mode(False):  # a later call may need a gradient
            copies[key] = version, value.to(device, dtype, copy=True)
    copy: Tensor = copies[key][1]
    return copy


class Constants:
    """Tensors that are copied to each device once."""

    def __init__(self, *tensors: Tensor) -> None:
        self._tensors = tensors

    def like(self, x: Tensor) -> tuple[Tensor, ...]:
        """On the device of `x`, and in its dtype."""
        return self.on(x.device, x.dtype)

    def on(self, device: torch.device, dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
        return tuple(cached_copy(each, device, dtype) for each in self._tensors)

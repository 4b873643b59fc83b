"""Drawing by rejection."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_TRIALS = 2**18


def first_accepted(accepted: Callable[[int], Tensor], n: int, share: float) -> Tensor:
    """`n` rows, from a function that makes some trials and keeps about `share` of them."""
    found: list[Tensor] = []
    while (missing := n - sum(map(len, found))) > 0 or not found:
        found.append(accepted(min(int(1.1 * missing / share) + 64, _MOST_TRIALS)))
    return torch.cat(found)[:n]

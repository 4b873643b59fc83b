"""How many rows a backward pass can take, in the memory that a GPU has free."""

from collections.abc import Callable

import torch
from torch import Tensor

_SHARE = 1 / 4  # gradients and workspaces come on top of what the graph saves


def free_bytes(device: torch.device) -> int | None:
    """With what torch holds in its cache. None for a CPU, whose chunks are small for its caches."""
    if device.type != "cuda":
        return None
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def rows_that_fit(evaluate: Callable[[int], object], most: int, device: torch.device) -> int:
    """`most`, halved until the autograd graph of `evaluate(rows)` fits with room to spare."""
    free = free_bytes(device)
    if free is None or most <= 2:
        return most
    each = _saved_bytes(evaluate, 2) - _saved_bytes(evaluate, 1)  # the weights cancel
    while most > 1 and most * each > _SHARE * free:
        most //= 2
    return most


def _saved_bytes(evaluate: Callable[[int], object], rows: int) -> int:
    sizes = []

    def note(saved: Tensor) -> Tensor:
        sizes.append(saved.nbytes)
        return saved.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        evaluate(rows)
    return sum(sizes)

"""The processes that `torchrun` or `accelerate launch` has started, or just this one."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed


class Team:
    """One process alone. Every member of a team must make the same calls, in the same order."""

    rank, size = 0, 1

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def add_up(self, tensor: Tensor) -> None:
        """Replace the tensor by its sum over the team."""

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each tensor by the first member's."""

    def greatest(self, *values: float) -> Sequence[float]:
        """Of each value, over the team."""
        return values

    def gather(self, value: Any) -> list[Any]:
        """Each member's value."""
        return [value]

    def common_seed(self, seed: int | None) -> int:
        """The first member's seed, which is a fresh one for None."""
        return self.gather(torch.Generator().seed() if seed is None else int(seed))[0]

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
        self.add_up(flat)
        for p, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            p.grad = torch.empty_like(p).copy_(part.view_as(p))


class _Launched(Team):
    def __init__(self) -> None:
        from accelerate import PartialState  # slow to import

        self._state = PartialState(cpu=not torch.cuda.is_available())
        self.rank, self.size = self._state.process_index, self._state.num_processes
        # Agreeing on the host, and not through the GPUs, keeps their queues full.
        self._hosts: Any = distributed.new_group(backend="gloo")

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self._state.device.type == "cpu" else self._state.device

    def add_up(self, tensor: Tensor) -> None:
        distributed.all_reduce(tensor, group=self._group_for(tensor))

    @torch.no_grad()
    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            packed = tensor.contiguous()
            distributed.broadcast(packed, 0, group=self._group_for(tensor))
            tensor.copy_(packed)

    def greatest(self, *values: float) -> Sequence[float]:
        packed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(packed, distributed.ReduceOp.MAX, group=self._hosts)
        return packed.tolist()

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        distributed.all_gather_object(values, value, group=self._hosts)
        return values

    def _group_for(self, tensor: Tensor) -> Any:
        return self._hosts if tensor.device.type == "cpu" else None


@functools.cache
def launched_team() -> Team:
    """Join the other processes, if there are any."""
    return _Launched() if int(os.environ.get("WORLD_SIZE", 1)) > 1 else Team()


def launched_precision() -> str | None:
    """What `accelerate launch --mixed_precision` has asked for."""
    name = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    return {"no": None, "bf16": "bfloat16"}.get(name, name)

"""The running average of the weights, and the best that it has been."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_HORIZON = 0.05  # the average reaches back over this share of the steps so far


class WeightKeeper:
    """Follows a module through training. Buffers are not averaged, but are kept with the best."""

    def __init__(self, module: nn.Module, trained: Iterable[nn.Parameter]) -> None:
        self.module = module
        self.live = [parameter for parameter in trained if parameter.requires_grad]
        self.average = [parameter.detach().clone() for parameter in self.live]
        self.last_step = 0
        self.least_losses: Tensor | None = None
        self.best = self._snapshot()

    @torch.no_grad()
    def update(self, step: int) -> None:
        share = min(1.0, (step - self.last_step) / (_HORIZON * step))
        for average, parameter in zip(self.average, self.live, strict=True):
            average.lerp_(parameter, share)
        self.last_step = step

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average in the module for a while."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def offer(self, losses: Tensor | None) -> bool:
        """Keep the module as it is now, unless these held-out losses were clearly lower before.

        Within a standard error the later weights win, as they have had more averaging.
        """
        if losses is not None:
            rise = (
                -torch.ones_like(losses)
                if self.least_losses is None
                else losses - self.least_losses
            )
            if not rise.mean() <= rise.std(correction=0) / len(rise) ** 0.5:
                return False
            if rise.mean() < 0:
                self.least_losses = losses
        self.best = self._snapshot()
        return True

    def restore_best(self) -> None:
        self.module.load_state_dict(self.best)
        self.module.zero_grad()

    def state(self) -> dict[str, Any]:
        """All but the best weights, which a module holds when its keeper is made."""
        return {"average": self.average, "step": self.last_step, "least_losses": self.least_losses}

    def restore(self, state: dict[str, Any]) -> None:
        for average, saved in zip(self.average, state["average"], strict=True):
            average.copy_(torch.as_tensor(saved, dtype=average.dtype))
        least, self.last_step = state["least_losses"], state["step"]
        self.least_losses = None if least is None else least.to(self.live[0].device)

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.module.state_dict().items()}

    @torch.no_grad()
    def _swap(self) -> None:
        for average, parameter in zip(self.average, self.live, strict=True):
            held = parameter.clone()
            parameter.copy_(average)
            average.copy_(held)

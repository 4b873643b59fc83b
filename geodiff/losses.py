"""Training objectives. Each sees a process and a field, never a model."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from .sde import Field, Process
from .tensors import Noise, per_row, tile


class Loss(ABC):
    """An objective whose minimiser is the score of the process's marginals."""

    @abstractmethod
    def __call__(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
    ) -> Tensor:
        """The loss of each row of `x0`, spread by `blur` and run to its own time `t`."""

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return {}


class DenoisingScoreMatching(Loss):
    """weight x |field(x_t, t) - score of the transition from x_0|^2, for each dimension."""

    def __call__(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
    ) -> Tensor:
        state, target, weight = process.perturb(x0, t, noise, condition, blur)
        draws = len(target) // len(x0)
        score = field(state, t.repeat(draws), tile(condition, draws))
        error = (score - target) * per_row(weight.sqrt(), target)
        return process.domain.inner(state.x, error).view(draws, -1).mean(0) / process.domain.dim

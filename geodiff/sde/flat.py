"""The two usual processes of flat space. Both add Gaussian noise, and their time is its size."""

from typing import Any

import torch
from torch import Tensor

from ..manifolds import Domain, FreeVectors, State
from ..summary import Summary
from ..tensors import per_row
from .brownian import Brownian
from .schedules import Schedule

_DROWNED = 8  # standard deviations of the widest principal direction
_TRAINING_MIDDLE, _TRAINING_WIDTH = 0.62, 0.15  # as shares of the range of log sigma


def karras_grid(
    progress: Tensor, low: Tensor | float, high: Tensor | float, power: int = 7
) -> Tensor:
    """From `low` to `high`, evenly in a root (Karras et al., 2022)."""
    low, high = low ** (1 / power), high ** (1 / power)
    return (low + (high - low) * progress) ** power


def bell(share: Tensor, middle: float, width: float) -> Tensor:
    """Quantiles of a normal law that is cut off at 0 and 1."""
    ends = torch.special.ndtr((share.new_tensor([0, 1]) - middle) / width)
    quantiles = torch.special.ndtri(ends[0].lerp(ends[1], share))
    return (middle + width * quantiles).clamp(0, 1)


class FlatProcess(Brownian):
    """x_t = signal(t) (x_0 + t noise), which only flat space has room for."""

    def _require_suits(self, domain: Domain) -> None:
        if not isinstance(domain.layout, FreeVectors):
            raise ValueError(
                f"{type(self).__name__} needs flat space, and takes points off {domain!r}; "
                "use Brownian"
            )


class VarianceExploding(FlatProcess):
    """x_t = x_0 + t noise, with the choices of Karras et al. (2022): the default for images.

    It differs from `Brownian` in spending training and sampling on middling noise, which decides
    how a sample looks, and less on the finest, which decides its likelihood.
    """

    sampler = "multistep_sde"

    def calibrate(self, summary: Summary, unit: float) -> None:
        top = max(_DROWNED * summary.widest, self._top(summary.spread), 100 * summary.detail)
        self._choose_range(summary.detail, top, unit, summary.spread)

    def time(self, progress: Tensor) -> Tensor:
        return karras_grid(progress, *self.log_range.to(progress.dtype).exp())

    def training_time(self, share: Tensor) -> Tensor:
        return super().time(bell(share, _TRAINING_MIDDLE, _TRAINING_WIDTH))


class VariancePreserving(FlatProcess):
    """The Ornstein-Uhlenbeck process: x_t = (x_0 + t noise) / sqrt(1 + t^2).

    Args:
        schedule: A `Schedule` or its name. It sets the range of noise, in units of the data's
            spread, and how training and the samplers that denoise are spread over it.
    """

    def __init__(
        self,
        sigma_min: float | None = None,
        sigma_max: float | None = None,
        *,
        schedule: Schedule | str | dict[str, Any] | None = None,
    ) -> None:
        super().__init__(sigma_min, sigma_max)
        if isinstance(schedule, str | dict):
            schedule = Schedule(schedule) if isinstance(schedule, str) else Schedule(**schedule)
        if schedule and (sigma_min or sigma_max):
            raise ValueError(
                "a schedule sets the range of noise; leave out sigma_min and sigma_max"
            )
        self.schedule = schedule
        if schedule:
            self.sampler = "multistep"
            self.most_steps = schedule.steps if schedule.discrete else None

    def signal(self, t: Tensor) -> Tensor:
        return (1 + t**2).rsqrt()

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        return -per_row(t / (1 + t**2), state.x) * state.x

    def training_time(self, share: Tensor) -> Tensor:
        return self.schedule.for_training(share).to(share) if self.schedule else self.time(share)

    def levels(self, steps: int, like: Tensor) -> Tensor:
        if self.schedule is None:
            return super().levels(steps, like)
        return self.schedule.for_sampling(steps).to(like)

    def clipped(self, clean: Tensor) -> Tensor:
        return self.schedule.clipped(clean) if self.schedule else clean

    def settings(self) -> dict[str, Any] | None:
        ends = {"sigma_min": self.sigma_min, "sigma_max": self.sigma_max}
        return {"schedule": self.schedule.settings()} if self.schedule else ends

    def _set_range(self, low: float, high: float, spread: float) -> None:
        if self.schedule:
            (low, high), spread = self.schedule.sigmas[[0, -1]].tolist(), 1.0
        super()._set_range(low, high, spread)

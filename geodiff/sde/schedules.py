"""The noise schedules of DDPM and its successors."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..manifolds.checks import require_count, require_length
from ..tensors import per_row

_USUAL_BETAS = {
    "linear": (1e-4, 0.02),
    "quadratic": (1e-4, 0.02),
    "scaled_linear": (0.00085, 0.012),
    "cosine": (0.0, 0.999),
}
_COSINE_OFFSET = 0.008
_SPACINGS = ("trailing", "leading", "linspace")
_OPTIONAL = ("skip_last", "clip", "threshold")


@dataclass(frozen=True)
class Schedule:
    """Step k replaces a share beta_k of the variance by noise.

    Args:
        name: "linear" in beta; "quadratic" or "scaled_linear", which are linear in its root and
            differ in their ends; or "cosine".
        steps: How many there are.
        discrete: Whether training and sampling keep to whole steps, or also go between them.
        betas: The first and the last, if not the usual ones. For "cosine", the bounds on them.
        spacing: A discrete sampler's steps end at the noisiest ("trailing"), start from the
            cleanest ("leading"), or include both ("linspace"); see Lin et al. (2024), table 2.
        offset: How many steps later than that "leading" ones lie.
        skip_last: Whether "leading" and "linspace" lay out one step more and skip the cleanest,
            as DPM-Solver does.
        clip: The samplers that denoise keep their estimate of the data within plus or minus this.
        threshold: Dynamic thresholding (Saharia et al., 2022): they clip each estimate at this
            quantile of its absolute values, held from 1 to `clip`, and divide it by that bound.
    """

    name: str = "linear"
    steps: int = 1000
    discrete: bool = False
    betas: tuple[float, float] | None = None
    spacing: str = "trailing"
    offset: int = 0
    skip_last: bool = False
    clip: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.name not in _USUAL_BETAS:
            raise ValueError(f"the schedules are {list(_USUAL_BETAS)}, got {self.name!r}")
        if self.spacing not in _SPACINGS:
            raise ValueError(f"spacing must be one of {_SPACINGS}, got {self.spacing!r}")
        if require_count("steps", self.steps) < 2:
            raise ValueError("a schedule needs at least 2 steps")
        if self.betas is not None and not 0 < self.betas[0] <= self.betas[1] < 1:
            raise ValueError(f"betas must rise from above 0 to below 1, got {self.betas}")
        if not 0 <= self.offset < self.steps:
            raise ValueError(f"offset must lie from 0 to {self.steps - 1}, got {self.offset}")
        if self.clip is not None:
            require_length("clip", self.clip)
        if self.threshold is not None and not (self.clip and 0 < self.threshold <= 1):
            raise ValueError(
                f"threshold must be a quantile above 0 and up to 1, and needs clip; "
                f"got threshold={self.threshold} and clip={self.clip}"
            )

    @cached_property
    def sigmas(self) -> Tensor:
        """The noise after each step, relative to the signal left. The log SNR is -2 log sigma."""
        first, last = self.betas or _USUAL_BETAS[self.name]
        if self.name == "cosine":
            times = torch.linspace(0, 1, self.steps + 1, dtype=torch.float64) + _COSINE_OFFSET
            kept = (times / (1 + _COSINE_OFFSET) * math.pi / 2).cos() ** 2
            betas = (1 - kept[1:] / kept[:-1]).clamp(first, last)
        else:
            power = 1 if self.name == "linear" else 2
            ends = first ** (1 / power), last ** (1 / power)
            betas = torch.linspace(*ends, self.steps, dtype=torch.float64) ** power
        return (-(-betas).log1p().cumsum(0)).expm1().sqrt()

    def sigma(self, step: Tensor) -> Tensor:
        """The noise at a step from 0 to `steps` - 1, which need not be whole."""
        logs = self.sigmas.log().to(step.device)
        below = step.long().clamp(0, self.steps - 2)
        return logs[below].lerp(logs[below + 1], step.double() - below).exp()

    def step_at(self, sigma: Tensor) -> Tensor:
        """The inverse of `sigma`."""
        logs, wanted = self.sigmas.log().to(sigma.device), sigma.double().log()
        below = (torch.searchsorted(logs, wanted) - 1).clamp(0, self.steps - 2)
        step = below + (wanted - logs[below]) / (logs[below + 1] - logs[below])
        return step.round().where((step - step.round()).abs() < 1e-3, step)

    def for_training(self, share: Tensor) -> Tensor:
        """The noise below which this share of the steps lies."""
        if self.discrete:
            return self.sigma((share * self.steps).floor().clamp(max=self.steps - 1))
        return self.sigma(share * (self.steps - 1))

    def for_sampling(self, count: int) -> Tensor:
        """The noise at `count` evenly spaced steps, falling."""
        places = torch.arange(count, 0, -1, dtype=torch.float64)
        if not self.discrete:
            return self.sigma(places / count * (self.steps - 1))
        if count > self.steps:
            raise ValueError(
                f"the schedule has only {self.steps} steps, and {count} were asked for"
            )
        if self.spacing == "trailing":
            return self.sigma((places / count * self.steps).round() - 1)
        laid_out = min(count + self.skip_last, self.steps)
        if self.spacing == "leading":
            rising: np.ndarray = np.arange(laid_out) * (self.steps // laid_out) + self.offset
        else:  # torch's linspace rounds some halves the other way than diffusers does
            rising = np.linspace(0, self.steps - 1, laid_out).round()
        return self.sigma(torch.from_numpy(rising).flip(0)[:count])

    def clipped(self, clean: Tensor) -> Tensor:
        """Estimates of the data, one a row, after `clip` and `threshold`."""
        if self.clip is None:
            return clean
        if self.threshold is None:
            return clean.clamp(-self.clip, self.clip)
        quantiles = clean.flatten(1).abs().quantile(self.threshold, dim=1)
        bound = per_row(quantiles.clamp(1, self.clip), clean)
        return clean.clamp(-bound, bound) / bound

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, less unused options: they are a checkpoint's identity."""
        return {k: v for k, v in asdict(self).items() if v or k not in _OPTIONAL}

"""The processes whose transition is the domain's heat kernel. Their time is sigma itself."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from ..manifolds import Domain, FreeVectors
from ..manifolds.checks import require_length
from ..manifolds.layout import is_image
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from .process import Perturbed, Process, base_log_prob, sample_base

_MIXED = 4  # length scales of noise, which leave exp(-8) of a compact domain's slowest mode
_IMAGE_SKEW = 0.4  # toward large noise, which decides what a picture shows
_LOOKAHEAD = 8
_DROWNED = 20  # standard deviations of noise, under which flat data looks Gaussian


class Brownian(Process):
    """Brownian motion, with no drift (the variance-exploding process): x_t ~ kernel(x_0, t).

    On a domain with no kernel, a model runs it as a `RandomWalk` or a `PulledWalk`.

    Args:
        sigma_min: The noise left in samples, in the data's units.
        sigma_max: The noise at which the prior takes over. Both default to what suits the data.
    """

    sampler = "adams_sde"  # the SDE pulls a straggler back to a mode, and the ODE never does
    log_range: Tensor
    prior_std: Tensor

    def __init__(self, sigma_min: float | None = None, sigma_max: float | None = None) -> None:
        super().__init__()
        for name, value in (("sigma_min", sigma_min), ("sigma_max", sigma_max)):
            if value is not None:
                require_length(name, value)
        if sigma_min and sigma_max and sigma_min >= sigma_max:
            raise ValueError(f"sigma_min ({sigma_min}) must be below sigma_max ({sigma_max})")
        self.sigma_min, self.sigma_max = sigma_min, sigma_max
        self.register_buffer("log_range", torch.zeros(2))
        self.register_buffer("prior_std", torch.ones(()))

    def on(self, domain: Domain) -> Self:
        self._require_suits(domain)
        process = super().on(domain)
        if not is_image(domain.layout):  # a few coordinates are too little work for one call
            process.lookahead = max(self.lookahead, _LOOKAHEAD)
        low = self.sigma_min or min(domain.length_scale, self.sigma_max or math.inf) * 2e-3
        process._set_range(low, self.sigma_max or max(process._top(1.0), 10 * low), spread=1.0)
        return process

    def calibrate(self, summary: Summary, unit: float) -> None:
        top = self._top(max(summary.spread, summary.reach / 5))
        self._choose_range(summary.detail, top, unit, summary.spread)

    @property
    def mixing_length(self) -> Tensor | float | None:
        """The noise that leaves exp(-1/2) of the slowest mode, or None if there is no limit law."""
        return self.domain.mixing_length if self.domain.compact else None

    @property
    def gaussian(self) -> bool:
        return isinstance(self.domain.layout, FreeVectors) and self.mixing_length is None

    def _require_suits(self, domain: Domain) -> None:
        if not domain.has_exact_kernel:
            raise ValueError(
                f"{type(self).__name__} needs a heat kernel for all noise, which {domain!r} lacks; "
                "RandomWalk simulates its paths instead"
            )
        self._require_prior(domain)

    def _require_prior(self, domain: Domain) -> None:
        if not domain.compact and not isinstance(domain.layout, FreeVectors):
            raise ValueError(
                f"{type(self).__name__} never settles on {domain!r}, whose volume is infinite; "
                "leave out sde="
            )

    def _choose_range(self, detail: float, top: float, unit: float, spread: float) -> None:
        low = self.sigma_min / unit if self.sigma_min else detail
        high = self.sigma_max / unit if self.sigma_max else top
        if low >= high:
            raise ValueError(
                f"sigma_min ({low * unit:.3g}) must be below sigma_max ({high * unit:.3g}); "
                "both are in the units of the data"
            )
        self._set_range(low, high, spread)

    def _top(self, spread: float) -> float:
        length = self.mixing_length
        return _DROWNED * spread if length is None else _MIXED * float(length)

    def _set_range(self, low: float, high: float, spread: float) -> None:
        self.log_range.copy_(torch.tensor([math.log(low), math.log(high)]))
        self.prior_std.fill_(math.hypot(high, spread))
        self.prior_std.mul_(self.signal(torch.tensor(high)))

    def time(self, progress: Tensor) -> Tensor:
        low, high = self.log_range.to(progress.dtype)
        return (low + (high - low) * progress).exp()

    def training_time(self, share: Tensor) -> Tensor:
        walled_image = self.domain.compact and is_image(self.domain.layout)
        return self.time(share**_IMAGE_SKEW if walled_image else share)

    def sigma(self, t: Tensor) -> Tensor:
        return t

    def diffusion(self, t: Tensor) -> Tensor:
        return (2 * t).sqrt() * self.signal(t)

    def score_scale(self, t: Tensor) -> Tensor:
        if (length := self.mixing_length) is None:
            return super().score_scale(t)
        # The true score dies with the slowest mode; half that rate damps errors and costs nothing.
        return ((t / length).square() * -0.25).clamp(min=-20).exp() / t

    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        assert self.domain.heat_kernel is not None
        draws = noise.like(x0)
        x, score = self.domain.heat_kernel.perturb(x0, torch.hypot(t, blur), draws)
        signal = self.signal(t)
        state = self.domain.locate(self.place(x, t, condition))
        return Perturbed(state, score / per_row(signal, x), (t * signal) ** 2)

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        return sample_base(self.domain, self.prior_std, n, noise)

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        return base_log_prob(self.domain, self.prior_std, x)

    def settings(self) -> dict[str, Any] | None:
        return {"sigma_min": self.sigma_min, "sigma_max": self.sigma_max}

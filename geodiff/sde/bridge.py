"""Diffusion bridges: processes that start at the data and are pinned to end at the condition."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..manifolds import State
from ..manifolds.checks import require_length
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from .flat import FlatProcess, bell, karras_grid
from .process import base_log_prob

# The papers' noise at the far end, for data with a spread of 1 where theirs has 1/2.
_STRENGTHS = {"ve": 1.0, "vp": 2.8, "i2sb": 0.75}
_COVERED = 3  # standard deviations of the widest direction that the condition leaves open
_ARRIVED = 30  # times the strength: the noise, relative to the data, at which sampling starts
_TRAINING_MIDDLE, _TRAINING_WIDTH = 0.5, 0.22  # as shares of the range of log sigma
_FAR_SHARE = 0.1  # of the training rows lie well beyond the strength, where sampling starts
_VP_FLAT_SHARE = 1 / 11  # of the integral of beta = 0.1 + 2 t
_I2SB_LEAST_ROOT = 0.577  # of the most, for a beta from 1e-4 to 3e-4


class Bridge(FlatProcess):
    """x_t = a(t) (x_0 + t noise) + b(t) y: a process with noise `strength`, pinned to end at y.

    Given y, a bridge holds exactly what the data plus noise of some size t holds, so that size
    serves as its time. With r = t^2 / (t^2 + strength^2), the share of the way that it has come,
    a = 1 - r and b = r, before the "vp" bridge shrinks them.

    Args:
        kind: "ve" or "vp", the denoising diffusion bridges of Zhou et al. (2024), or "i2sb", the
            Schrodinger bridge of Liu et al. (2023).
        strength: The noise that the process would add if it were not pinned, in units of the
            data's spread. For "ve" the default suits the data, and otherwise it is the paper's.
        sigma_min: The least noise, in the data's units.
    """

    sampler = "multistep_sde"
    strength: Tensor

    def __init__(
        self, kind: str = "ve", *, strength: float | None = None, sigma_min: float | None = None
    ) -> None:
        super().__init__(sigma_min)
        if kind not in _STRENGTHS:
            raise ValueError(f"the kinds of bridge are {list(_STRENGTHS)}, got {kind!r}")
        if strength is not None:
            require_length("strength", strength)
        self.kind, self._given_strength = kind, strength
        self.register_buffer("strength", torch.tensor(float(strength or _STRENGTHS[kind])))

    def calibrate(self, summary: Summary, unit: float) -> None:
        x, y = summary.points, self._source(summary.features)
        pooled = [0, *range(2, x.ndim)]  # a slope for each channel
        slope = (x * y).sum(pooled, keepdim=True) / (y.square().sum(pooled, keepdim=True) + 1e-12)
        reach = max(_COVERED * replace(summary, points=x - slope * y).widest, 1.0)
        if self.kind == "ve" and self._given_strength is None:
            self.strength.fill_(reach)
        self._choose_range(summary.detail, _ARRIVED * max(reach, float(self.strength)), unit, 1.0)

    def training_time(self, share: Tensor) -> Tensor:
        if self.kind != "ve":
            return self._at_paper_time(share)
        (low, high), knee = self.log_range, self.strength.log() + 1
        near = bell((share / (1 - _FAR_SHARE)).clamp(max=1), _TRAINING_MIDDLE, _TRAINING_WIDTH)
        far = (1 - (1 - share) / _FAR_SHARE).clamp(min=0)
        return (low + (knee - low) * near + (high - knee) * far).exp()

    def levels(self, steps: int, like: Tensor) -> Tensor:
        progress = torch.linspace(1, 0, steps, dtype=like.dtype, device=like.device)
        if self.kind != "ve":
            return self._at_paper_time(progress**2)
        ends = self._way(self.log_range.double().exp()).sqrt()
        return self._noise_at(karras_grid(progress.double(), *ends) ** 2).to(like)

    def signal(self, t: Tensor) -> Tensor:
        return self._shrinkage(t) / (1 + (t / self.strength) ** 2)

    def place(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        return super().place(x, t, condition) + self._anchor(t, condition)

    def network_input(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        return super().network_input(x - self._anchor(t, condition), t, condition)

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        """The rate of change of `place`."""
        rate = 2 * t / (t**2 + self.strength**2)  # at which 1 - r falls, relative to itself
        shrinking = torch.zeros_like(t)
        if self.kind == "vp":
            shrinking = rate * (1 - self._way(t)) * (self.strength * self._shrinkage(t)) ** 2 / 2
        goal = per_row(self._shrinkage(t) / self._last_shrinkage, state.x) * self._source(condition)
        return per_row(rate, goal) * (goal - state.x) - per_row(shrinking, goal) * state.x

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        return self._end(condition) + super().sample_prior(n, noise, condition)

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        return base_log_prob(self.domain, self.prior_std, x - self._end(condition))

    def settings(self) -> dict[str, Any] | None:
        return {"kind": self.kind, "strength": self._given_strength, "sigma_min": self.sigma_min}

    def _source(self, condition: Tensor | None) -> Tensor:
        """The condition in the data's shape. One with other channels gives each their mean."""
        assert condition is not None
        if condition.shape[1:] == self.domain.shape:
            return condition
        return condition.mean(1, keepdim=True).expand(-1, *self.domain.shape)

    def _end(self, condition: Tensor | None) -> Tensor:
        source = self._source(condition)
        return self.place(source, self.time(source.new_ones(len(source))), condition)

    def _anchor(self, t: Tensor, condition: Tensor | None) -> Tensor:
        source = self._source(condition)
        return per_row(self._way(t) * self._shrinkage(t) / self._last_shrinkage, source) * source

    def _way(self, t: Tensor) -> Tensor:
        return t**2 / (t**2 + self.strength**2)

    def _noise_at(self, way: Tensor) -> Tensor:
        return self.strength * (way / (1 - way)).sqrt()

    def _shrinkage(self, t: Tensor) -> Tensor:
        return (1 + self._way(t) * self.strength**2 * (self.kind == "vp")).rsqrt()

    @property
    def _last_shrinkage(self) -> Tensor:
        return (1 + self.strength**2 * (self.kind == "vp")).rsqrt()

    def _at_paper_time(self, time: Tensor) -> Tensor:
        """The noise at a time in [0, 1] of the paper's own schedule."""
        u, variance = time.double(), self.strength.double() ** 2
        if self.kind == "vp":
            integral = _VP_FLAT_SHARE * u + (1 - _VP_FLAT_SHARE) * u**2
            way = (variance.log1p() * integral).expm1() / variance
        else:  # the root of beta rises evenly to the middle, and falls again
            root = 1 - (1 - _I2SB_LEAST_ROOT) * (2 * u - 1).abs()
            way = 0.5 + (2 * u - 1).sign() * (1 - root**3) / (1 - _I2SB_LEAST_ROOT**3) / 2
        first, last = self._way(self.log_range.double().exp())
        return self._noise_at(first + (last - first) * way).to(time)

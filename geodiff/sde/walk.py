"""Brownian motion with no kernel: the geodesic random walk."""

from typing import Any, Self

import torch
from torch import Tensor

from ..manifolds import Domain, State
from ..manifolds.domain import require_count
from ..manifolds.mixing import require_one_piece
from ..summary import Summary
from ..tensors import Noise, per_row
from .brownian import Brownian
from .process import Perturbed, both_ways

_LAST_STEP = 0.3  # of the domain's feature size; curvature biases the target by its square over 3
_EARLY_STEP = 2  # last steps; these bias nothing but the walk's pace


class RandomWalk(Brownian):
    """Brownian motion simulated with Gaussian steps along geodesics.

    The velocity at the end of the last step, which is kept short, is the target for the score.

    Args:
        steps: The most steps before the last. Rows with little noise take fewer.
    """

    draws = 2
    lookahead = 32
    length: Tensor

    def __init__(
        self, sigma_min: float | None = None, sigma_max: float | None = None, *, steps: int = 8
    ) -> None:
        super().__init__(sigma_min, sigma_max)
        self.steps = require_count("steps", steps)
        # A domain's length scale may be a measurement, which a saved model must not repeat.
        self.register_buffer("length", torch.ones(()))

    def on(self, domain: Domain) -> Self:
        process = super().on(domain)
        process.length.fill_(domain.length_scale)
        return process

    def calibrate(self, summary: Summary, unit: float) -> None:
        if self.domain.compact:
            require_one_piece(self.domain, summary.points)
        super().calibrate(summary, unit)

    @property
    def mixing_length(self) -> Tensor | float | None:
        return self.length if self.domain.compact else None

    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        total, stride = torch.hypot(t, blur), _LAST_STEP * self._feature_size()
        if self.mixing_length is not None:
            total = total.clamp(max=self._top(1.0))
        last = total.clamp(max=stride)
        variance = total**2 - last**2
        counts = (variance / (_EARLY_STEP * stride) ** 2).ceil().clamp(max=self.steps)
        sizes = (variance / counts.clamp(min=1)).sqrt()

        state = self.domain.locate(x0.clone())
        for step in range(int(counts.max())):
            rows = (counts > step).nonzero()[:, 0]
            state.put(rows, self._step(state.select(rows), sizes[rows], noise))
        state, last = self._settle(state, last)
        return both_ways(self.domain, state, self._kick(state, last, noise), last**2, t**2)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"steps": self.steps}

    def _require_suits(self, domain: Domain) -> None:
        self._require_prior(domain)

    def _feature_size(self) -> float:
        return self.domain.feature_size

    def _step(self, state: State, size: Tensor, noise: Noise) -> State:
        state, size = self._settle(state, size)
        return self.domain.move(state, self._kick(state, size, noise)).state

    def _settle(self, state: State, size: Tensor) -> tuple[State, Tensor]:
        """The drift's part of a step of this size, and the size of the kick that completes it."""
        return state, size

    def _kick(self, state: State, size: Tensor, noise: Noise) -> Tensor:
        return per_row(size, state.x) * noise.tangent(self.domain, state)

"""Samplers that step toward the denoised estimate, for Gaussian noise in flat space.

They work on u = data + t noise, in which every such process looks the same, and their last step
goes to t = 0, so no noise is left.
"""

from typing import Any

import torch
from torch import Tensor

from ..manifolds import State
from ..sde import Process
from .loop import Dynamics, Sampler


class _Denoising(Sampler):
    def __init__(self, *, eta: float = 0.0) -> None:
        if not 0 <= eta <= 1:
            raise ValueError(f"eta must lie from 0 to 1, got {eta!r}")
        self.eta, self.stochastic = eta, eta > 0

    def times(self, process: Process, steps: int, like: Tensor) -> Tensor:
        process.require_gaussian(type(self).__name__)
        return torch.cat([process.levels(steps, like), like.new_zeros(1)])

    def _toward(
        self, dynamics: Dynamics, noisy: Tensor, clean: Tensor, t: Tensor, t_next: Tensor
    ) -> Tensor:
        """Down to noise `t_next`, as if the data were `clean`."""
        renewed = self.eta**2 * (1 - (t_next / t) ** 2)
        lower = clean + t_next / t * (1 - renewed).sqrt() * (noisy - clean)
        if not self.eta:
            return lower
        return lower + t_next * renewed.sqrt() * dynamics.random_tangent(State(noisy))


class DDIM(_Denoising):
    """Song et al. (2021), with one network call a step. `eta` above 0 renews some of the noise."""

    order = 1
    steps_per_decade = 16

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        noisy, clean = dynamics.denoise(state, t)
        return dynamics.place(self._toward(dynamics, noisy, clean, t, t_next), t_next), carry


class DDPM(DDIM):
    """Ancestral sampling (Ho et al., 2020), with the posterior's variance."""

    steps_per_decade = 64

    def __init__(self) -> None:
        super().__init__(eta=1.0)


class Multistep(_Denoising):
    """DDIM or DDPM to second order, still with one call a step: DPM-Solver++ (Lu et al., 2022).

    The estimate is extrapolated from the step before, to the middle of this one in log sigma.
    """

    order = 2
    steps_per_decade = 5

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        noisy, clean = dynamics.denoise(state, t)
        aim = clean
        if carry is not None:
            earlier, t_before = carry
            # The last step is endless in log sigma, and one much longer than the last overshoots.
            ahead = ((t / t_next).log() / (t_before / t).log() / 2).clamp(max=1) * (t_next > 0)
            aim = clean + ahead * (clean - earlier)
        return dynamics.place(self._toward(dynamics, noisy, aim, t, t_next), t_next), (clean, t)


class Hybrid(_Denoising):
    """The bridges' sampler (Zhou et al., 2024): part of a step by the SDE, and the rest by Heun.

    It takes three network calls a step, and two in the last.
    """

    order = 1
    steps_per_decade = 10

    def __init__(self, stochastic_share: float = 0.33) -> None:
        super().__init__(eta=1.0)
        if not 0 < stochastic_share < 1:
            raise ValueError(f"stochastic_share must lie between 0 and 1, got {stochastic_share!r}")
        self.stochastic_share = stochastic_share

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        middle = t.lerp(t_next, self.stochastic_share)
        noisy = self._toward(dynamics, *dynamics.denoise(state, t), t, middle)
        _, clean = dynamics.denoise(dynamics.place(noisy, middle), middle)
        if t_next > 0:
            # A mean of estimates stays stable over a long step, as one of slopes does not.
            guess = dynamics.place(clean.lerp(noisy, t_next / middle), t_next)
            clean = (clean + dynamics.denoise(guess, t_next)[1]) / 2
        return dynamics.place(clean.lerp(noisy, t_next / middle), t_next), carry

"""The one sampling loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..manifolds import State
from ..noise import Noise
from ..sde import Field, Process
from .geodesics import excursion, follow
from .guidance import Steering


@dataclass
class Dynamics:
    """All that a sampler's step may use. Times here are scalar tensors, shared by the rows."""

    process: Process
    field: Field
    noise: Noise
    condition: Tensor | None = None
    steering: Steering | None = None

    def score(self, state: State, t: Tensor) -> Tensor:
        return self._steered(state, t.expand(len(state.x)), self.condition)

    def _steered(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        score = self.field(state, t, condition)
        return self.steering.score(state, t, condition, score) if self.steering else score

    def drift(self, state: State, t: Tensor, *, stochastic: bool = False) -> Tensor:
        """dx/dt of the probability-flow ODE, or of the reverse SDE."""
        return self.process.reverse_drift(
            self._steered, state, t.expand(len(state.x)), self.condition, stochastic=stochastic
        )

    def drift_after(self, state: State, t: Tensor, *legs: Tensor) -> Tensor:
        """The ODE's drift at the end of the legs, as a leg for `advance` at `state`."""
        end, bring_home = excursion(self.process.domain, state, *legs)
        return bring_home(self.drift(end, t))

    def denoise(self, state: State, t: Tensor) -> tuple[Tensor, Tensor]:
        """The state as data plus noise of size `t`, and the mean of that data."""
        process, times = self.process, t.expand(len(state.x))
        clean = process.denoise(state.x, self.score(state, t), times, self.condition)
        return process.network_input(state.x, times, self.condition), process.clipped(clean)

    def place(self, noisy: Tensor, t: Tensor) -> State:
        """The state that stands for this data plus noise of size `t`."""
        return State(self.process.place(noisy, t.expand(len(noisy)), self.condition))

    def move(self, state: State, *legs: Tensor) -> State:
        """Along geodesics."""
        return follow(self.process.domain, state, *legs)[-1].state

    def advance(self, state: State, *legs: Tensor) -> State:
        """By a Runge-Kutta method's legs, which are short, and may come from `drift_after`."""
        return excursion(self.process.domain, state, *legs)[0]

    def random_tangent(self, state: State) -> Tensor:
        return self.noise.tangent(self.process.domain, state)


class Sampler(ABC):
    """One step backward in time. A new sampler writes `step`.

    Attributes:
        order: The error falls as steps^-order: of paths for an ODE, of the law for an SDE.
        steps_per_decade: The default number of steps for each tenfold fall in the noise.
        stochastic: Whether it adds noise on the way.
    """

    order: int
    steps_per_decade: int
    stochastic = False

    def times(self, process: Process, steps: int, like: Tensor) -> Tensor:
        """The `steps` + 1 times to pass through, from the prior's to the data's."""
        return process.time(torch.linspace(1, 0, steps + 1, dtype=like.dtype, device=like.device))

    @abstractmethod
    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        """The state at `t_next`, and whatever the next step should receive as `carry`."""


@torch.no_grad()
def integrate(dynamics: Dynamics, sampler: Sampler, state: State, steps: int) -> State:
    """Carry `state` from the prior's time to the data's."""
    carry = None
    for t, t_next in pairwise(sampler.times(dynamics.process, steps, state.x)):
        after, carry = sampler.step(dynamics, state, t, t_next, carry)
        state = dynamics.steering.settle(state, after) if dynamics.steering else after
    domain = dynamics.process.domain
    return State(domain.project(state.x), state.chart) if domain.rejoins else state

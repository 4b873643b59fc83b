"""The steps of the reverse SDE, of the probability-flow ODE and of Langevin correction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..manifolds import State
from ..manifolds.checks import require_count
from ..sde import Process
from .denoising import DDIM, DDPM, Hybrid, Multistep
from .loop import Dynamics, Sampler

_MOST_LOG_STEP = math.log(10) / 6  # in sigma; with under 3 steps a decade, samples blow up
_MOST_CONTRACTION = 0.3  # by a drift in one step; Adams-Bashforth is unstable from 1


class Euler(Sampler):
    """The ODE to first order, with one network call a step."""

    order = 1
    steps_per_decade = 64

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        return dynamics.move(state, (t_next - t) * dynamics.drift(state, t)), carry


class Heun(Sampler):
    """The ODE to second order, with two network calls a step."""

    order = 2
    steps_per_decade = 16

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        dt = t_next - t
        first = dt * dynamics.drift(state, t)
        second = dt * dynamics.drift_after(state, t_next, first)
        return dynamics.advance(state, (first + second) / 2), carry


class RK4(Sampler):
    """The ODE to fourth order, with four network calls a step.

    This is the commutator-free form of Celledoni, Marthinsen and Owren. In flat space it is the
    classical method, which curvature would bring down to third order.
    """

    order = 4
    steps_per_decade = 5

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        dt, middle = t_next - t, (t + t_next) / 2
        k1 = dt * dynamics.drift(state, t)
        k2 = dt * dynamics.drift_after(state, middle, k1 / 2)
        k3 = dt * dynamics.drift_after(state, middle, k2 / 2)
        k4 = dt * dynamics.drift_after(state, t_next, k1 / 2, k3 - k1 / 2)
        shared = 2 * (k2 + k3)
        legs = (3 * k1 + shared - k4) / 12, (3 * k4 + shared - k1) / 12
        return dynamics.advance(state, *legs), carry


class _Past(NamedTuple):
    """Where the last step ended; earlier times, latest first; the drift's divided differences."""

    state: State
    times: list[Tensor]
    differences: tuple[Tensor, ...]


class Adams(Sampler):
    """The ODE to third order, with one network call and one geodesic a step: Adams-Bashforth.

    Each step integrates the parabola through the last three drifts, which travel with the point.
    The first step is Heun's, and so is any after guidance has put the point elsewhere.
    """

    order = 3
    steps_per_decade = 16

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        domain, dt, drift = dynamics.process.domain, t_next - t, dynamics.drift(state, t)
        if carry is None or carry.state is not state:
            ahead = dynamics.drift_after(state, t_next, dt * drift)
            mean = (drift + domain.tangent_at(state, ahead)) / 2
            times, differences = [t], [drift]
        else:
            back = t - carry.times[0]
            slope = (drift - carry.differences[0]) / back
            mean = drift.addcmul(slope, dt, value=0.5)
            if len(carry.times) == 2:
                weight = dt * back.add(dt, alpha=2 / 3) / (t - carry.times[1])
                mean = mean.addcmul(slope - carry.differences[1], weight, value=0.5)
            times, differences = [t, carry.times[0]], [drift, slope]
        moved = domain.move(state, dt * mean, *differences)
        return moved.state, _Past(moved.state, times, moved.carried)


class EulerMaruyama(Sampler):
    """The reverse SDE as a geodesic random walk, with one network call a step."""

    order = 1
    steps_per_decade = 96
    stochastic = True

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        dt = t_next - t
        kick = dynamics.process.diffusion(t) * (-dt).sqrt() * dynamics.random_tangent(state)
        return dynamics.move(state, dt * dynamics.drift(state, t, stochastic=True) + kick), carry


class StochasticAdams(Sampler):
    """The reverse SDE to weak order 2, with one network call a step: Adams-Bashforth plus noise.

    The drift's change since the last step includes its response to that step's noise, which is
    the term that Euler-Maruyama lacks.
    """

    order = 2
    steps_per_decade = 16
    stochastic = True

    def times(self, process: Process, steps: int, like: Tensor) -> Tensor:
        """An explicit step must be short against the score's rate, and against the drift's."""
        high, low = process.sigma(super().times(process, 1, like)).log().tolist()
        times = super().times(process, max(steps, math.ceil((high - low) / _MOST_LOG_STEP)), like)
        by_score = -process.sigma(times).log().diff() / (1.01 * _MOST_LOG_STEP)
        by_drift = process.stiffness(times[:-1]) * -times.diff() / _MOST_CONTRACTION
        counts = by_score.maximum(by_drift).ceil()
        if not (counts > 1).any():
            return times
        spans = zip(
            times[:-1].tolist(), times[1:].tolist(), counts.clamp(min=1).tolist(), strict=True
        )
        inner = [t + (end - t) * k / n for t, end, n in spans for k in range(int(n))]
        return torch.cat([times.new_tensor(inner), times[-1:]])

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        dt = t_next - t
        mean = drift = dynamics.drift(state, t, stochastic=True)
        if carry is not None:
            earlier, t_before = carry
            mean = drift.lerp(earlier, dt / (t_before - t) / 2)
        increment = noise_size(dynamics.process, t, t_next) * dynamics.random_tangent(state)
        moved = dynamics.process.domain.move(state, dt * mean + increment, drift)
        return moved.state, (moved.carried[0], t)


def noise_size(process: Process, t: Tensor, t_next: Tensor) -> Tensor:
    """The standard deviation of the noise that the SDE adds between two times."""
    return process.diffusion((t + t_next) / 2) * (t - t_next).sqrt()


class Langevin(Sampler):
    """Predictor-corrector sampling: a step of `predictor`, then Langevin steps at the new time.

    Each correction adds `strength` times the variance that the forward process adds over the
    step. Tying it to the step makes its bias vanish as the steps shrink.
    """

    order = 1
    steps_per_decade = 64
    stochastic = True

    def __init__(
        self, predictor: Sampler | str = "euler", *, corrections: int = 1, strength: float = 0.5
    ) -> None:
        if not strength > 0:
            raise ValueError(f"strength must be positive, got {strength!r}")
        self.predictor = as_sampler(predictor)
        self.corrections = require_count("corrections", corrections)
        self.strength = strength

    def step(
        self, dynamics: Dynamics, state: State, t: Tensor, t_next: Tensor, carry: Any
    ) -> tuple[State, Any]:
        state, carry = self.predictor.step(dynamics, state, t, t_next, carry)
        process = dynamics.process
        variance = self.strength * process.diffusion(t_next) ** 2 * (t - t_next)
        # A step wider than the noise that is left would be unstable.
        variance = variance.minimum(process.resolution(t_next) ** 2)
        for _ in range(self.corrections):
            climb = variance / 2 * dynamics.score(state, t_next)
            state = dynamics.move(state, climb + variance.sqrt() * dynamics.random_tangent(state))
        return state, carry


_BY_NAME: dict[str, Callable[[], Sampler]] = {
    "euler": Euler,
    "heun": Heun,
    "adams": Adams,
    "rk4": RK4,
    "sde": EulerMaruyama,
    "adams_sde": StochasticAdams,
    "langevin": Langevin,
    "ddim": DDIM,
    "ddpm": DDPM,
    "multistep": Multistep,
    "multistep_sde": lambda: Multistep(eta=1.0),
    "hybrid": Hybrid,
}


def as_sampler(sampler: Sampler | str) -> Sampler:
    """A sampler, from itself or its name."""
    if isinstance(sampler, Sampler):
        return sampler
    if sampler not in _BY_NAME:
        raise ValueError(f"sampler must be a Sampler or one of {list(_BY_NAME)}, got {sampler!r}")
    return _BY_NAME[sampler]()

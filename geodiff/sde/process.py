"""`Process`: the owner of time, for the losses, the samplers and the likelihood alike."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..manifolds import Domain, State
from ..manifolds.rows import laid_out_like
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row

Field = Callable[[State, Tensor, Tensor | None], Tensor]
"""A score as a function of (state, time for each row, condition): a network's, or an exact one."""


Draw = Callable[[int | None, int], tuple[Tensor, Tensor] | None]
"""Given a class (None for all) and n: n of its training points and their blurs, or None."""


class Perturbed(NamedTuple):
    """Noisy points, an unbiased target for the score there, and each row's weight in the loss.

    Several draws from the same points may be given, as whole batches one after another.
    The weight may also differ between coordinates.
    """

    state: State
    target: Tensor
    weight: Tensor


class Process(nn.Module, ABC):
    """dx = drift(x, t) dt + diffusion(t) dB, with B the domain's Brownian motion.

    Time runs from the data at `time(0)` to the prior at `time(1)`. Times are tensors with one
    value for each row.
    """

    domain: Domain
    standardises = True  # whether free coordinates are shifted and scaled before they are diffused
    draws = 1  # how many rows `perturb` gives for each that it is given
    lookahead = 1  # how many batches it pays to perturb at once
    sampler = "rk4"  # the default
    most_steps: int | None = None  # if time is discrete

    @property
    def gaussian(self) -> bool:
        """Whether time is sigma, and `network_input` is the data plus Gaussian noise that large."""
        return False

    @property
    def step_cost(self) -> int:
        """About how many times longer than with a kernel a training step takes."""
        return 1

    def on(self, domain: Domain) -> Self:
        """A copy that runs on `domain`. An unsound pairing is refused here."""
        process = copy.deepcopy(self)
        process.domain = domain
        return process

    def calibrate(self, summary: Summary, unit: float) -> None:
        """Fit the range of noise to the data, where one model unit is `unit` of the user's."""

    @property
    def follows_data(self) -> bool:
        """Whether the prior is fitted to the data, by `match_prior`."""
        return False

    def expect_classes(self, count: int, pooled: bool) -> None:
        """Be told that the condition is a class, so that a prior may be fitted to each.

        With `pooled`, one more class after those stands for all the data.
        """

    def match_prior(self, draw: Draw) -> None:
        """Fit a prior that depends on the data."""

    def symmetrise(self, orbit: Callable[[Tensor], Tensor]) -> None:
        """Make a prior that depends on the data invariant, given the group's `orbit` of points."""

    @abstractmethod
    def time(self, progress: Tensor) -> Tensor:
        """Time at `progress` in [0, 1]. The samplers spread evenly over progress."""

    def training_time(self, share: Tensor) -> Tensor:
        """The time below which this `share` of the training rows fall."""
        return self.time(share)

    def levels(self, steps: int, like: Tensor) -> Tensor:
        """The times, from the prior's down, at which a sampler that denoises calls the network."""
        return self.time(torch.linspace(1, 0, steps, dtype=like.dtype, device=like.device))

    @abstractmethod
    def sigma(self, t: Tensor) -> Tensor:
        """The standard deviation of the noise at time `t`, relative to the data left in it."""

    @abstractmethod
    def diffusion(self, t: Tensor) -> Tensor:
        """The strength of the noise: one for each time, or on a last axis for each coordinate."""

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        return torch.zeros_like(state.x)

    def stiffness(self, t: Tensor) -> Tensor:
        """The rate at which the drift draws points together, if it can outrun that of `sigma`."""
        return torch.zeros_like(t)

    def signal(self, t: Tensor) -> Tensor:
        """The factor by which the data has shrunk at time `t`."""
        return torch.ones_like(t)

    def resolution(self, t: Tensor) -> Tensor:
        """A distance over which the score at time `t` changes little, shaped like `diffusion`."""
        width = self.sigma(t) * self.signal(t)
        return width.clamp(max=self.domain.length_scale / 2) if self.domain.compact else width

    def noise_std(self, t: Tensor) -> Tensor:
        """`sigma` in the domain's own lengths, shaped like `diffusion`."""
        return self.sigma(t)

    def as_seen(self, x: Tensor) -> Tensor:
        """Clean points in the coordinates that the network works in."""
        return x

    @property
    def log_volume_seen(self) -> float:
        """The domain's, in those coordinates."""
        return self.domain.log_volume

    def network_input(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        """`x` as data plus noise of size `sigma(t)`, with any shrinking or pull undone."""
        return self.as_seen(x / per_row(self.signal(t), x))

    def place(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        """Where the process has the data plus noise `x` at time `t`."""
        return x * per_row(self.signal(t), x)

    def denoise(self, x: Tensor, score: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        """The mean of the data given `x`, by Tweedie's formula, if the process is `gaussian`."""
        return self.network_input(x, t, condition) + per_row(t**2 * self.signal(t), x) * score

    def clipped(self, clean: Tensor) -> Tensor:
        """An estimate of the data, within any range to which the samplers that denoise keep it."""
        return clean

    def require_gaussian(self, user: str) -> None:
        if not self.gaussian:
            raise ValueError(
                f"{user} needs Gaussian noise in flat space, which {type(self).__name__} on "
                f"{self.domain!r} does not give"
            )

    def score_scale(self, t: Tensor) -> Tensor:
        """The size of a typical score, by which the network's output is multiplied."""
        return 1 / (self.sigma(t) * self.signal(t))

    def to_score(self, state: State, output: Tensor, t: Tensor) -> Tensor:
        """The score that a network's output stands for."""
        score = output * per_row(self.score_scale(t), output)
        return self.domain.correct_score(state, score, self.sigma(t))

    @abstractmethod
    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        """Run to time `t` from `x0`, each row first spread by Brownian noise of size `blur`."""

    @abstractmethod
    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor: ...

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        raise ValueError(f"{type(self).__name__} ends in no density, so there is no likelihood")

    def progress_at(self, sigma: Tensor) -> Tensor:
        """Where in [0, 1] the noise reaches `sigma`, by bisection."""
        progress = torch.full_like(sigma, 0.5, dtype=torch.float64)
        for level in range(2, 32):
            progress += torch.where(self.sigma(self.time(progress)) < sigma, 1, -1) * 0.5**level
        return progress.to(sigma.dtype)

    def reverse_drift(
        self, field: Field, state: State, t: Tensor, condition: Tensor | None, *, stochastic: bool
    ) -> Tensor:
        """dx/dt of the reverse SDE, or of the probability-flow ODE, which has half the score."""
        pull, score = per_row(self.diffusion(t).square(), state.x), field(state, t, condition)
        return self.drift(state, t, condition).addcmul(
            score, pull, value=-1 if stochastic else -0.5
        )

    def settings(self) -> dict[str, Any] | None:
        """The constructor's arguments as plain data, or None where they hold code."""
        return None

    def _kick(self, state: State, size: Tensor, noise: Noise) -> Tensor:
        return per_row(size, state.x) * noise.tangent(self.domain, state)


def both_ways(
    domain: Domain, state: State, kick: Tensor, variance: Tensor, weight: Tensor
) -> Perturbed:
    """End a path with a Gaussian `kick`, whose end velocity gives the score to learn.

    Taking it both ways cancels most of the noise in the gradient.
    """
    twice = state.select(torch.arange(len(kick), device=kick.device).repeat(2))
    moved = domain.move(twice, laid_out_like(torch.cat([kick, -kick]), kick))
    target = -moved.velocity / per_row(variance.repeat(2), kick)
    return Perturbed(moved.state, target, weight.repeat(2))


def sample_base(domain: Domain, std: Tensor | float, n: int, noise: Noise) -> Tensor:
    """The usual prior: uniform on a compact domain, and N(0, std^2) in flat space."""
    if domain.compact:
        return domain.sample_uniform(n, generator=noise.generator)
    return std * noise.normal(n, *domain.shape)


def base_log_prob(domain: Domain, std: Tensor | float, x: Tensor) -> Tensor:
    """The density of `sample_base`."""
    if domain.compact:
        return x.new_full(x.shape[:1], -domain.log_volume)
    normaliser = domain.dim * (math.log(float(std)) + math.log(2 * math.pi) / 2)
    return -(x / std).square().flatten(1).sum(1) / 2 - normaliser

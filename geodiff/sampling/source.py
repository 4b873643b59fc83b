"""A model, as sampling under potentials sees it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..calculus import gradient
from ..manifolds import State
from ..noise import Noise
from ..sde import Field, Process
from ..tensors import per_row
from .guidance import Course, Steering
from .potentials import Potential


@dataclass(eq=False)
class Term:
    """A potential, and which of its own cases each of the call's cases is."""

    potential: Potential
    cases: Tensor

    def values(self, points: Tensor, cases: Tensor) -> Tensor:
        return self.potential.values(points, self.cases[cases])


def log_likelihood_of(terms: Sequence[Term], points: Tensor, cases: Tensor) -> Tensor:
    """Of all the potentials together, in float64."""
    logs = (term.potential.log_likelihood(term.values(points, cases).double()) for term in terms)
    return sum(logs, points.new_zeros(len(points), dtype=torch.float64))


class Source(ABC):
    """Methods take a case for each row: a number that stands for a condition and a measurement.

    Attributes:
        chunk: How many rows the field takes at once.
        steering: Any guidance that is no potential, and so is part of the law p.
    """

    course: Course
    chunk: int
    steering: Steering | None

    @abstractmethod
    def features(self, cases: Tensor) -> Tensor | None:
        """The conditions, as the field takes them."""

    @abstractmethod
    def field(self, cases: Tensor, estimate: Tensor | None = None) -> Field:
        """The score for a chunk of rows, whose last denoised estimates may be given."""

    @abstractmethod
    def start(self, cases: Tensor, noise: Noise) -> Tensor:
        """Draws of the prior."""

    @abstractmethod
    def sample(self, cases: Tensor, noise: Noise) -> Tensor:
        """Independent draws of p, in the user's units."""

    @abstractmethod
    def decode(self, z: Tensor, cases: Tensor) -> Tensor:
        """From the process's coordinates to the user's points."""

    @abstractmethod
    def steps(self, per_decade: int) -> int:
        """How many make this many for each tenfold fall in the noise."""


def tweedie(
    process: Process, state: State, score: Tensor, t: Tensor, features: Tensor | None
) -> tuple[Tensor, State]:
    """E[x_0 | x_t]: to first order in the score, which is differentiable; and on the domain."""
    if process.gaussian:
        mean = process.denoise(state.x, score, t, features)
        return mean, State(mean.detach())
    step = per_row(process.resolution(t) ** 2, score) * score
    with torch.no_grad():
        moved = process.domain.move(State(state.x.detach(), state.chart), step.detach())
    return state.x + step, moved.state


def finite_gradient(output: Tensor, x: Tensor, along: Tensor) -> Tensor:
    """The vector-Jacobian product, as 0 where it is not finite. Weights make up for that."""
    return gradient(output, x, along).nan_to_num(0, 0, 0)

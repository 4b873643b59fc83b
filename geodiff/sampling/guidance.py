"""The hooks by which guidance steps into the sampling loop, on any domain."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..manifolds import Domain, State
from ..sde import Process
from ..tensors import per_row
from .geodesics import carry_back, follow

PointFunction = Callable[[Tensor], Tensor]
Costs = PointFunction | Mapping[PointFunction, float]


@dataclass
class Course:
    """One batch on its way from the prior, as guidance sees it.

    Attributes:
        decode: From the process's coordinates to the user's points, differentiably.
        encode: The way back.
        data_variance: Of the data in flat space, in the process's coordinates.
        memory: For what a guidance wants to keep from one step to the next.
    """

    process: Process
    decode: PointFunction = lambda z: z
    encode: PointFunction = lambda x: x
    data_variance: Tensor | float = 1.0
    memory: dict[Any, Any] = field(default_factory=dict)

    def doubt(self, x: Tensor, t: Tensor) -> Tensor:
        """The variance of the data about its estimate, for each coordinate of `x`."""
        if not self.process.gaussian:
            return per_row(self.process.resolution(t) ** 2, x).expand_as(x)
        return (1 / (1 / self.data_variance + per_row(t**-2, x))).expand_as(x)


class Guidance:
    """Four places to step in, each of which does nothing by default.

    Each sees all the rows of a call to `sample` at once, and `t` has a value a row.
    """

    weighs = False  # whether it is a potential, which acts by weights and not by these hooks

    def log_odds(self, course: Course, state: State, t: Tensor) -> Tensor | float:
        """By how much to favour each draw of a prior that follows the data."""
        return 0.0

    def score(self, course: Course, state: State, t: Tensor, score: Tensor) -> Tensor:
        """The score to follow instead."""
        return score

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        """A tangent by which to move the denoised estimate."""
        return None

    def settle(self, course: Course, before: State, after: State) -> State:
        """The state to go on from, after a step."""
        return after


class Confine(Guidance):
    """Keep samples in `region`, a flat domain with walls, by reflecting each step there."""

    def __init__(self, region: Domain) -> None:
        self.region = region

    def settle(self, course: Course, before: State, after: State) -> State:
        start, end = course.decode(before.x), course.decode(after.x)
        inside = self.region.project(start)
        return course.process.domain.locate(course.encode(self.region.exp(inside, end - start)))


@dataclass
class Steering:
    """Some guidances, as the loop applies them to one course."""

    course: Course
    guidances: Sequence[Guidance]

    def __post_init__(self) -> None:
        if named := [type(each).__name__ for each in self.guidances if each.weighs]:
            raise TypeError(f"{named[0]} weighs whole paths, which only model.sample can do")

    def log_odds(self, x: Tensor) -> Tensor:
        process, odds = self.course.process, x.new_zeros(len(x))
        state, t = process.domain.locate(x), process.time(odds + 1)
        for guidance in self.guidances:
            odds += guidance.log_odds(self.course, state, t)
        return odds

    def score(self, state: State, t: Tensor, condition: Tensor | None, score: Tensor) -> Tensor:
        course, process = self.course, self.course.process
        for guidance in self.guidances:
            score = guidance.score(course, state, t, score)
            if process.gaussian:
                estimate = State(process.denoise(state.x, score, t, condition))
                if (shift := guidance.shift(course, estimate, t)) is not None:
                    score = score + shift / per_row(t**2 * process.signal(t), score)
                continue
            variance = course.doubt(score, t)
            trail = follow(process.domain, state, variance * score)
            if (shift := guidance.shift(course, trail[-1].state, t)) is not None:
                score = score + carry_back(process.domain, trail, shift) / variance
        return score

    def settle(self, before: State, after: State) -> State:
        for guidance in self.guidances:
            after = guidance.settle(self.course, before, after)
        return after


def each_row(function: PointFunction, points: Tensor) -> Tensor:
    values = function(points.contiguous())
    if not isinstance(values, Tensor) or values.shape[:1] != points.shape[:1]:
        raise ValueError(
            f"a cost or a constraint must give a tensor with a row for each of the {len(points)} "
            f"points, and gave {tuple(values.shape) if isinstance(values, Tensor) else values!r}"
        )
    if not values.is_floating_point():
        raise ValueError("a cost or a constraint must give real numbers: for a <= b, write a - b")
    return values.reshape(len(points), -1)


def as_terms(cost: Costs) -> dict[PointFunction, float]:
    """A cost, or several with their weights, as the latter."""
    terms = dict(cost) if isinstance(cost, Mapping) else {cost: 1.0}
    if not all(callable(term) and math.isfinite(weight) for term, weight in terms.items()):
        raise TypeError(f"cost must be a function, or {{function: weight}}; got {cost!r}")
    return terms

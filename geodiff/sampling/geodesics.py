"""Runge-Kutta stages on a manifold: go out, and bring a slope home."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from ..manifolds import Domain, Moved, State


def follow(domain: Domain, state: State, *legs: Tensor) -> list[Moved]:
    """Take the legs one after another. All are given at `state`, and carried until their turn."""
    trail = []
    while legs:
        trail.append(domain.move(state, *legs))
        state, _, legs = trail[-1]
    return trail


def carry_back(domain: Domain, trail: list[Moved], v: Tensor) -> Tensor:
    """Transport `v` from the end of a trail to its start."""
    for moved in reversed(trail):
        (v,) = domain.move(moved.state, -moved.velocity, v).carried
    return v


def excursion(
    domain: Domain, state: State, *legs: Tensor
) -> tuple[State, Callable[[Tensor], Tensor]]:
    """The end of the legs, and what turns a slope there into a leg that may be taken at `state`.

    Where the domain `rejoins`, the stages are those of flat space on a field that is extended off
    the domain. That keeps a method's order, and needs no transport.
    """
    if domain.rejoins:
        return domain.locate(domain.rejoin(sum(legs, state.x))), lambda slope: slope
    trail = follow(domain, state, *legs)
    return trail[-1].state, partial(carry_back, domain, trail)

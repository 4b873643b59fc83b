"""Runge-Kutta stages on a manifold: go out along geodesics, and bring a slope home."""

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

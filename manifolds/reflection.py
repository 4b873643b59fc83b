"""What a step of a random walk does at a wall."""

from torch import Tensor

from .domain import Domain, Reflection, State
from .region import Region


def specular(domain: Domain, state: State, v: Tensor) -> State:
    """Bounce like a billiard ball, at every wall on the way."""
    return domain.move(state, v).state


def metropolis(domain: Domain, state: State, v: Tensor) -> State:
    """Stay put if the step would end outside. It can jump a wall that is thinner than the step."""
    if not isinstance(domain, Region):
        raise ValueError(f"the Metropolis walk is for regions, and {domain!r} is not one")
    end = domain.ground.move(state, v).state
    refused = ~domain.inside(end.x)
    end.put(refused, state.select(refused))
    return end


def as_reflection(reflection: str | Reflection) -> Reflection:
    """A reflection, from itself or its name."""
    named = {"specular": specular, "metropolis": metropolis}
    if isinstance(reflection, str) and reflection not in named:
        raise ValueError(f"reflection must be a function or one of {[*named]}, got {reflection!r}")
    return named[reflection] if isinstance(reflection, str) else reflection

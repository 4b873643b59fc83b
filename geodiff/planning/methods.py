"""What each of the planner's methods diffuses, and how."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from ..nn import PathNetwork, TemporalUNet
from .curves import Curves, Knots, SineModes


class Method(NamedTuple):
    """`noise` is the least and the most, as shares of the span; `steps` are the sampler's."""

    curves: Curves
    network: Callable[..., nn.Module]
    batch_size: int
    noise: tuple[float, float]
    steps: int
    reflects: bool = False


METHODS = {
    "modes": Method(SineModes(), PathNetwork, 256, (2e-4, 0.125), 28),
    "waypoints": Method(Knots(), TemporalUNet, 128, (1e-3, 3.0), 30),
    "reflected": Method(Knots(), TemporalUNet, 32, (1e-3, 0.5), 60, reflects=True),
}

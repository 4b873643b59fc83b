"""Forward processes: how data becomes noise."""

from .brownian import Brownian, VariancePreserving
from .custom import SDE
from .process import Field, Perturbed, Process
from .pulled import PulledWalk
from .routes import Factorwise, best_route
from .walk import RandomWalk

__all__ = [
    "SDE",
    "Brownian",
    "Factorwise",
    "Field",
    "Perturbed",
    "Process",
    "PulledWalk",
    "RandomWalk",
    "VariancePreserving",
    "best_route",
]

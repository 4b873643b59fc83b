"""Forward processes: how data becomes noise."""

from .bridge import Bridge
from .brownian import Brownian
from .custom import SDE
from .flat import VarianceExploding, VariancePreserving
from .process import Field, Perturbed, Process
from .pulled import PulledWalk
from .routes import Factorwise, best_route
from .schedules import Schedule
from .walk import RandomWalk

__all__ = [
    "SDE",
    "Bridge",
    "Brownian",
    "Factorwise",
    "Field",
    "Perturbed",
    "Process",
    "PulledWalk",
    "RandomWalk",
    "Schedule",
    "VarianceExploding",
    "VariancePreserving",
    "best_route",
]

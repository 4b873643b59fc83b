"""Motion planning: scenes, robots, and a planner that is a thin layer over a `ScoreModel`."""

from . import costs, metrics
from .demonstrations import demonstrate
from .obstacles import Obstacles, Occupancy
from .planner import Planner
from .plans import NoPathError, Plans
from .robots import Disc, PlanarArm, Robot
from .scene import Scene

__all__ = [
    "Disc",
    "NoPathError",
    "Obstacles",
    "Occupancy",
    "PlanarArm",
    "Planner",
    "Plans",
    "Robot",
    "Scene",
    "costs",
    "demonstrate",
    "metrics",
]

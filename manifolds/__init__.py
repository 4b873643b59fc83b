"""Where points live: `Domain`, the built-in domains and their heat kernels."""

from .domain import Domain, Moved, State
from .euclidean import Euclidean
from .heat_kernel import HeatKernel
from .layout import Angles, Directions, FreeVectors, Layout, Vectors
from .sphere import Sphere
from .torus import Torus

__all__ = [
    "Angles",
    "Directions",
    "Domain",
    "Euclidean",
    "FreeVectors",
    "HeatKernel",
    "Layout",
    "Moved",
    "Sphere",
    "State",
    "Torus",
    "Vectors",
]

"""Where points live: `Domain`, the built-in domains and their heat kernels."""

from .adapters import PoincareBall, from_geoopt
from .domain import Domain, Moved, State
from .euclidean import Euclidean
from .heat_kernel import HeatKernel
from .layout import Angles, Directions, FreeVectors, Layout, Matrices, Parts, Vectors
from .positive_definite import PositiveDefinite
from .product import Product
from .rotations import Rotations
from .sphere import Sphere
from .stiefel import Stiefel
from .surfaces import EmbeddedTorus, ZeroSet
from .torus import Torus

__all__ = [
    "Angles",
    "Directions",
    "Domain",
    "EmbeddedTorus",
    "Euclidean",
    "FreeVectors",
    "HeatKernel",
    "Layout",
    "Matrices",
    "Moved",
    "Parts",
    "PoincareBall",
    "PositiveDefinite",
    "Product",
    "Rotations",
    "Sphere",
    "State",
    "Stiefel",
    "Torus",
    "Vectors",
    "ZeroSet",
    "from_geoopt",
]

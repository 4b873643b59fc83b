"""Where points live: `Domain`, the built-in domains and their heat kernels."""

from .adapters import from_geoopt
from .box import Box
from .constrained import Constrained
from .domain import Domain, Moved, State
from .euclidean import Euclidean
from .heat_kernel import HeatKernel
from .hyperbolic import PoincareBall
from .layout import Angles, Directions, Enclosed, FreeVectors, Layout, Matrices, Parts, Vectors
from .mesh import Mesh
from .polygon import Polygon
from .polytopes import Polytope, Simplex
from .positive_definite import PositiveDefinite
from .product import Product
from .reflection import metropolis, specular
from .region import Region
from .rotations import Rotations
from .shells import Annulus, Ball
from .spectrum import Spectrum
from .sphere import Sphere
from .stiefel import Stiefel
from .surfaces import EmbeddedTorus, ZeroSet
from .torus import Torus

__all__ = [
    "Angles",
    "Annulus",
    "Ball",
    "Box",
    "Constrained",
    "Directions",
    "Domain",
    "EmbeddedTorus",
    "Enclosed",
    "Euclidean",
    "FreeVectors",
    "HeatKernel",
    "Layout",
    "Matrices",
    "Mesh",
    "Moved",
    "Parts",
    "PoincareBall",
    "Polygon",
    "Polytope",
    "PositiveDefinite",
    "Product",
    "Region",
    "Rotations",
    "Simplex",
    "Spectrum",
    "Sphere",
    "State",
    "Stiefel",
    "Torus",
    "Vectors",
    "ZeroSet",
    "from_geoopt",
    "metropolis",
    "specular",
]

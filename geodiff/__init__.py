"""Geometry-first diffusion models: compose a domain, a group and a network."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import images, metrics, nn, planning, sampling, sde, testing
from .calculus import divergence
from .conditions import Classes, Condition, Image, Vector
from .data import datasets, distributions, read_columns, read_labels, read_points, write_points
from .data.geography import from_degrees, to_degrees
from .groups import (
    SO2,
    SO3,
    Cyclic,
    Dihedral,
    Flip,
    Icosahedral,
    Octahedral,
    SymmetryGroup,
    Tetrahedral,
)
from .loading import load
from .losses import (
    ConstrainedScoreMatching,
    DenoisingScoreMatching,
    DiceScoreMatching,
    ImplicitScoreMatching,
    Loss,
)
from .manifolds import (
    Annulus,
    Ball,
    Box,
    Constrained,
    Domain,
    EmbeddedTorus,
    Euclidean,
    HeatKernel,
    Mesh,
    PoincareBall,
    Polygon,
    Polytope,
    PositiveDefinite,
    Product,
    Rotations,
    Simplex,
    Sphere,
    Stiefel,
    Torus,
    ZeroSet,
    from_geoopt,
)
from .model import ScoreModel
from .sde import SDE, Bridge, Brownian, RandomWalk, Schedule, VarianceExploding, VariancePreserving
from .training import Checkpoint, DivergedError, History, fit, fit_autoencoder

if TYPE_CHECKING:
    from . import plot

__all__ = [
    "SDE",
    "SO2",
    "SO3",
    "Annulus",
    "Ball",
    "Box",
    "Bridge",
    "Brownian",
    "Checkpoint",
    "Classes",
    "Condition",
    "Constrained",
    "ConstrainedScoreMatching",
    "Cyclic",
    "DenoisingScoreMatching",
    "DiceScoreMatching",
    "Dihedral",
    "DivergedError",
    "Domain",
    "EmbeddedTorus",
    "Euclidean",
    "Flip",
    "HeatKernel",
    "History",
    "Icosahedral",
    "Image",
    "ImplicitScoreMatching",
    "Loss",
    "Mesh",
    "Octahedral",
    "PoincareBall",
    "Polygon",
    "Polytope",
    "PositiveDefinite",
    "Product",
    "RandomWalk",
    "Rotations",
    "Schedule",
    "ScoreModel",
    "Simplex",
    "Sphere",
    "Stiefel",
    "SymmetryGroup",
    "Tetrahedral",
    "Torus",
    "VarianceExploding",
    "VariancePreserving",
    "Vector",
    "ZeroSet",
    "datasets",
    "distributions",
    "divergence",
    "fit",
    "fit_autoencoder",
    "from_degrees",
    "from_geoopt",
    "images",
    "load",
    "metrics",
    "nn",
    "planning",
    "plot",
    "read_columns",
    "read_labels",
    "read_points",
    "sampling",
    "sde",
    "testing",
    "to_degrees",
    "write_points",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # matplotlib is slow to import, so it waits until it is wanted
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Symmetry groups, and their actions on tensors."""

from .action import Action, CoordinateAction, FlatAction, PixelAction
from .continuous import SO2, SO3, ContinuousGroup
from .conversion import from_escnn, to_escnn
from .group import Cyclic, Dihedral, Flip, SymmetryGroup
from .polyhedral import Icosahedral, Octahedral, Tetrahedral

__all__ = [
    "SO2",
    "SO3",
    "Action",
    "ContinuousGroup",
    "CoordinateAction",
    "Cyclic",
    "Dihedral",
    "FlatAction",
    "Flip",
    "Icosahedral",
    "Octahedral",
    "PixelAction",
    "SymmetryGroup",
    "Tetrahedral",
    "from_escnn",
    "to_escnn",
]

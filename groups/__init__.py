"""Symmetry groups, and their actions on tensors."""

from .action import Action, CoordinateAction, FlatAction, PixelAction
from .group import Cyclic, Dihedral, Flip, SymmetryGroup
from .polyhedral import Icosahedral, Octahedral, Tetrahedral

__all__ = [
    "Action",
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
]

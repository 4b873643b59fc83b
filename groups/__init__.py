"""Symmetry groups, and their actions on tensors."""

from .action import Action, CoordinateAction, FlatAction
from .group import Cyclic, Dihedral, SymmetryGroup

__all__ = ["Action", "CoordinateAction", "Cyclic", "Dihedral", "FlatAction", "SymmetryGroup"]

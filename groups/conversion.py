"""Our groups as escnn's representations, and back."""

import math
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .continuous import SO2, SO3
from .group import SymmetryGroup

_QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def import_escnn() -> ModuleType:
    """escnn, or an error that says how to get it."""
    try:
        import escnn.nn  # escnn alone would hide a failure of its parts
    except ImportError as error:
        raise ImportError(
            "this needs escnn, which runs only under NumPy 1 and Python 3.12 or older: "
            f"install geodiff's extra [escnn], as its README describes ({error})"
        ) from error
    return escnn


def to_escnn(group: SymmetryGroup) -> Any:
    """The escnn representation that has the group's matrices. Its `.group` is escnn's group.

    escnn has every planar group, `SO3`, `Octahedral` and `Icosahedral`.
    """
    library = import_escnn().group
    if isinstance(group, SO2):
        return library.so2_group(4).standard_representation()
    if isinstance(group, SO3):
        return library.so3_group(4).standard_representation()
    size = group.matrices.shape[-1]
    if size == 2:
        return plane_of(group).basespace_action
    build = {(3, 24): library.octa_group, (3, 60): library.ico_group}.get((size, int(group.order)))
    if build is not None:
        standard = build().standard_representation
        # An icosahedron has two usual positions, a quarter turn apart.
        for each in (standard, library.change_basis(standard, _QUARTER_TURN, "turned")):
            if (
                torch.cdist(group.matrices.flatten(1), matrices_of(each).flatten(1)).amin(1).max()
                < 1e-4
            ):
                return each
    raise ValueError(f"escnn has no group with the matrices of {group!r}")


def from_escnn(source: Any, **placement: Any) -> SymmetryGroup:
    """The group of an escnn representation's matrices; or of a group's or a gspace's usual one."""
    library = import_escnn().group
    source = getattr(source, "basespace_action", source)
    if isinstance(source, library.Group):
        source = _usual_representation(source, library)
    if source.group.continuous:
        for ours, theirs in ((SO2, library.SO2), (SO3, library.SO3)):
            if isinstance(source.group, theirs):
                element, usual = source.group.sample(), source.group.standard_representation()
                if source.size == usual.size and np.allclose(source(element), usual(element)):
                    return ours(**placement)
        raise ValueError(f"of continuous groups, geodiff has SO2 and SO3 on vectors, not {source}")
    return SymmetryGroup.from_generators(matrices_of(source), **placement)


def plane_of(group: SymmetryGroup) -> Any:
    """escnn's gspace for a finite planar group."""
    gspaces, mirrors = import_escnn().gspaces, group.matrices[group.matrices.det() < 0]
    turns = len(group.matrices) - len(mirrors)
    if not len(mirrors):
        return gspaces.rot2dOnR2(turns)
    axis = math.atan2(mirrors[0, 1, 0], mirrors[0, 0, 0]) / 2
    return gspaces.flipRot2dOnR2(turns, axis=axis) if turns > 1 else gspaces.flip2dOnR2(axis)


def matrices_of(representation: Any) -> Tensor:
    """A finite group's matrices, in escnn's order of the elements."""
    return torch.tensor(np.stack([representation(g) for g in representation.group.elements]))


def _usual_representation(group: Any, library: ModuleType) -> Any:
    gspaces = import_escnn().gspaces
    if isinstance(group, library.CyclicGroup):
        return gspaces.rot2dOnR2(group.order()).basespace_action
    if isinstance(group, library.DihedralGroup):
        return gspaces.flipRot2dOnR2(group.rotation_order, axis=0.0).basespace_action
    standard = group.standard_representation
    return standard if isinstance(standard, library.Representation) else standard()

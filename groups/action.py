"""How a group's elements move tensors."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from .group import SymmetryGroup


class Action(nn.Module, ABC):
    """A linear action of a finite group, with all the elements applied at once."""

    @abstractmethod
    def orbit(self, x: Tensor) -> Tensor:
        """g x for every element g, stacked in front."""

    @abstractmethod
    def undo(self, v: Tensor) -> Tensor:
        """g^-1 v[g] for every element g."""

    @abstractmethod
    def turn(self, x: Tensor, elements: Tensor, *, back: bool = False) -> Tensor:
        """Each row of `x` under the element at its own place in `elements`, or its inverse."""


class FlatAction(Action):
    """One orthogonal matrix for each element, on flattened points of the given shape."""

    matrices: Tensor

    def __init__(self, matrices: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("matrices", matrices, persistent=False)

    def orbit(self, x: Tensor) -> Tensor:
        return self._multiply("gij,...j->g...i", x, self.matrices)

    def undo(self, v: Tensor) -> Tensor:
        return self._multiply("gji,g...j->g...i", v, self.matrices)

    def turn(self, x: Tensor, elements: Tensor, *, back: bool = False) -> Tensor:
        matrices = self.matrices[elements]
        return self._multiply("gij,g...j->g...i", x, matrices.mT if back else matrices)

    def _multiply(self, equation: str, x: Tensor, matrices: Tensor) -> Tensor:
        # In float64, which neither TF32 nor autocast rounds.
        flat = torch.einsum(equation, matrices.double(), x.flatten(-len(self.shape)).double())
        return flat.to(x.dtype).unflatten(-1, self.shape)


class CoordinateAction(FlatAction):
    """The group's matrices on the last axis. Planar ones turn 3 coordinates about an axis."""

    def __init__(self, group: SymmetryGroup, coordinates: int) -> None:
        matrices = group.matrices
        size = matrices.shape[-1]
        if (size, coordinates) == (2, 3):
            frame = _frame_about(group.axis or [0.0, 0.0, 1.0])
            plane, axis = frame[:, :2], frame[:, 2:]
            matrices = plane @ matrices @ plane.T + axis @ axis.T
        elif size != coordinates:
            raise ValueError(
                f"{group!r} acts on {size} coordinates and has no plain action on {coordinates}; "
                f"give SymmetryGroup the {coordinates} x {coordinates} matrices that you mean"
            )
        elif group.axis is not None:
            raise ValueError(f"axis= is for a planar group on 3 coordinates, not on {coordinates}")
        super().__init__(matrices, (coordinates,))


class PixelAction(Action):
    """A planar group on the last two axes, seen as a picture with x to the right and y up."""

    sources: Tensor
    targets: Tensor

    def __init__(self, group: SymmetryGroup, height: int, width: int) -> None:
        super().__init__()
        if group.matrices.shape[-1] != 2 or group.axis or group.centre:
            raise ValueError("only a planar group, with no axis or centre, acts on an image")
        middle = torch.tensor([width - 1, height - 1], dtype=torch.float64) / 2
        rows, columns = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
        upward = middle.new_tensor([1, -1])
        came_from = ((torch.stack([columns, rows], 1) - middle) * upward) @ group.matrices
        places = came_from * upward + middle
        pixels = places.round().clamp(min=0).minimum(2 * middle)
        if (places - pixels).abs().max() > 1e-3:
            raise ValueError(
                f"{group!r} cannot act exactly on {height} x {width} pixels: only mirrors, half "
                "turns and, on a square image, quarter turns can"
            )
        sources = (pixels[..., 1] * width + pixels[..., 0]).long()
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("targets", sources.argsort(1), persistent=False)

    def orbit(self, x: Tensor) -> Tensor:
        return x.flatten(-2)[..., self.sources].movedim(-2, 0).unflatten(-1, x.shape[-2:])

    def undo(self, v: Tensor) -> Tensor:
        return _gather_pixels(v, self.targets)

    def turn(self, x: Tensor, elements: Tensor, *, back: bool = False) -> Tensor:
        return _gather_pixels(x, (self.targets if back else self.sources)[elements])


def turn_pixels(x: Tensor, matrix: Tensor) -> Tensor:
    """Images of any shape under one mirror or quarter turn, as `PixelAction` moves square ones."""
    (a, b), (c, d) = matrix.round().tolist()
    return (x if a else x.mT).flip([-1] * (a - b < 0) + [-2] * (d - c < 0))


def _gather_pixels(x: Tensor, places: Tensor) -> Tensor:
    places = places.view(len(x), *[1] * (x.ndim - 3), x.shape[-2:].numel())
    return x.flatten(-2).take_along_dim(places, -1).view(x.shape)


def _frame_about(axis: list[float]) -> Tensor:
    """Right-handed columns that end with `axis`, and start as near to the x axis as they can."""
    last = nn.functional.normalize(torch.tensor(axis, dtype=torch.float64), dim=0)
    seed = torch.eye(3, dtype=torch.float64)[0 if abs(last[0]) < 0.999 else 1]
    first = nn.functional.normalize(seed - (seed @ last) * last, dim=0)
    return torch.stack([first, torch.linalg.cross(last, first), last], 1)

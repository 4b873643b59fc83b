"""What a domain's coordinates mean, as plain data, so that no one need ask for its class."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MOST_ANISOTROPY = 8  # a flat coordinate narrower than the widest over this is stretched


class _Coordinates:
    advice = ""  # added to the error about a point off the domain
    stretch = 1.0  # how far the coordinates move for each unit of distance


@dataclass(frozen=True)
class Vectors(_Coordinates):
    """Cartesian coordinates of a point of some subset of space."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class FreeVectors(Vectors):
    """Cartesian coordinates with no constraint, which may be shifted and scaled at will."""


@dataclass(frozen=True)
class Enclosed(Vectors):
    """Cartesian coordinates of a point within walls."""

    advice: str = ""


@dataclass(frozen=True)
class Directions(Vectors):
    """Cartesian coordinates of a fixed length. Three of them have a latitude and longitude."""

    radius: float
    advice = ": its length is not the radius (domain.project rescales it)"


@dataclass(frozen=True)
class Matrices(Vectors):
    """A matrix, which a group turns from `side`: "left", "right", "both", or None if unclear."""

    side: str | None
    advice: str = ""
    stretch: float = 1.0


@dataclass(frozen=True)
class Angles(_Coordinates):
    """Radians, each with period 2 pi."""

    shape: tuple[int, ...]
    advice = ": angles are radians within one turn of zero (torch.deg2rad converts degrees)"


@dataclass(frozen=True)
class Parts(_Coordinates):
    """Several layouts, each flattened, one after another."""

    parts: tuple["Layout", ...]
    advice = ": domain.split gives the factors' points, to try with each factor's contains"

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(part.shape) for part in self.parts),)


Layout = Vectors | Angles | Parts


def is_image(layout: Layout) -> bool:
    """Whether points are pictures: (channels, height, width)."""
    return isinstance(layout, Vectors) and len(layout.shape) == 3


def leaves(layout: Layout, start: int = 0) -> list[tuple[slice, Layout]]:
    """The plain layouts within `layout`, with their places in a flattened point."""
    if not isinstance(layout, Parts):
        return [(slice(start, start + math.prod(layout.shape)), layout)]
    found = []
    for part in layout.parts:
        found += leaves(part, start)
        start += math.prod(part.shape)
    return found


def each_coordinate(layout: Layout) -> list[Layout]:
    """The plain layout of each coordinate of a flattened point."""
    return [leaf for _, leaf in leaves(layout) for _ in range(math.prod(leaf.shape))]


def mask_of(layout: Layout, kind: type) -> Tensor:
    """Which coordinates of a flattened point are of this kind."""
    return torch.tensor([isinstance(leaf, kind) for leaf in each_coordinate(layout)])


def kinds_of(layout: Layout) -> list[str]:
    """For each coordinate of a flattened point, "free", "angles" or "bounded"."""
    names = {Angles: "angles", FreeVectors: "free"}
    return [names.get(type(leaf), "bounded") for leaf in each_coordinate(layout)]

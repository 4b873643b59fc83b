"""What a domain's coordinates mean, as plain data, so that no one need ask for its class."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vectors:
    """Cartesian coordinates of a point of some subset of space."""

    shape: tuple[int, ...]
    advice = ""  # added to the error about a point off the domain


@dataclass(frozen=True)
class FreeVectors(Vectors):
    """Cartesian coordinates with no constraint, which may be shifted and scaled at will."""


@dataclass(frozen=True)
class Directions(Vectors):
    """Cartesian coordinates of a fixed length. Three of them have a latitude and longitude."""

    radius: float
    advice = ": its length is not the radius (domain.project rescales it)"


@dataclass(frozen=True)
class Angles:
    """Radians, each with period 2 pi."""

    shape: tuple[int, ...]
    advice = ": angles are radians within one turn of zero (torch.deg2rad converts degrees)"


Layout = Vectors | Angles

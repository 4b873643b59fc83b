"""Latitude and longitude, in radians. The north pole is +z and longitude 0 is +x."""

import torch
from torch import Tensor

from ..manifolds import Directions, Domain


def is_globe(domain: Domain) -> bool:
    """Whether the domain's points have a latitude and a longitude."""
    return isinstance(domain.layout, Directions) and domain.shape == (3,)


def from_lat_lon(latitude: Tensor, longitude: Tensor) -> Tensor:
    """Points of the unit sphere."""
    ring = latitude.cos()
    coordinates = ring * longitude.cos(), ring * longitude.sin(), latitude.sin()
    return torch.stack(torch.broadcast_tensors(*coordinates), -1)


def to_lat_lon(points: Tensor) -> tuple[Tensor, Tensor]:
    """Of points on a sphere of any radius."""
    x, y, z = points.unbind(-1)
    return torch.atan2(z, torch.hypot(x, y)), torch.atan2(y, x)


def radius_of(globe: Domain) -> float:
    assert isinstance(globe.layout, Directions)
    return globe.layout.radius

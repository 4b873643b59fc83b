"""Latitude and longitude, by default in radians. The north pole is +z and longitude 0 is +x."""

from typing import Any

import torch
from torch import Tensor

from ..manifolds import Directions, Domain
from ..tensors import as_rows, as_tensor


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


def from_degrees(latitude: Any, longitude: Any) -> Tensor:
    """Points (..., 3) of the unit sphere."""
    latitude, longitude = as_tensor(latitude, "latitude"), as_tensor(longitude, "longitude")
    if not (latitude.abs() <= 90).all():
        raise ValueError("a latitude must lie from -90 to 90 degrees; does longitude come first?")
    return from_lat_lon(latitude.deg2rad(), longitude.deg2rad().to(latitude.device))


def to_degrees(points: Any) -> tuple[Tensor, Tensor]:
    """The latitudes and the longitudes of points (..., 3) on a sphere."""
    rows, batch = as_rows(points, (3,), "points")
    latitude, longitude = to_lat_lon(rows.reshape(*batch, 3))
    return latitude.rad2deg(), longitude.rad2deg()


def radius_of(globe: Domain) -> float:
    assert isinstance(globe.layout, Directions)
    return globe.layout.radius

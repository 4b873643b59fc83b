"""Flat views of two-dimensional domains, chosen from their layout."""

import math
from abc import ABC, abstractmethod
from importlib import resources

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from torch import Tensor

from ..data.geography import from_lat_lon, radius_of, to_lat_lon
from ..manifolds import Domain
from ..manifolds.torus import wrap

_OUTLINE_PIXELS = 250_000


class View(ABC):
    """A picture plane. `limits` is (left, right, bottom, top); `unit` is its unit as a distance."""

    limits: tuple[float, float, float, float]
    unit = 1.0
    labels = ("", "")

    @abstractmethod
    def flatten(self, points: Tensor) -> Tensor:
        """Places in the picture, NaN for points that are hidden."""

    @abstractmethod
    def lift(self, places: Tensor) -> Tensor:
        """The points at these places, NaN where there is none."""

    def decorate(self, ax: Axes) -> None:
        left, right, bottom, top = self.limits
        ax.set(xlim=(left, right), ylim=(bottom, top), xlabel=self.labels[0], ylabel=self.labels[1])

    def pixels(self, count: int) -> tuple[Tensor, float]:
        """The centres of about `count` pixels, as (rows, columns, 2), and their side."""
        left, right, bottom, top = self.limits
        rows = max(2, round(math.sqrt(count / self.aspect)))
        columns = max(2, round(rows * self.aspect))
        across = left + (right - left) * (torch.arange(columns).double() + 0.5) / columns
        up = bottom + (top - bottom) * (torch.arange(rows).double() + 0.5) / rows
        side = max((right - left) / columns * self._squeeze, (top - bottom) / rows)
        return torch.stack(torch.meshgrid(across, up, indexing="xy"), -1), side

    _squeeze = 1.0  # the length of a horizontal unit, in vertical ones

    @property
    def aspect(self) -> float:
        """Width over height."""
        left, right, bottom, top = self.limits
        return (right - left) * self._squeeze / (top - bottom)


class Plane(View):
    def __init__(self, domain: Domain, points: Tensor) -> None:
        if domain.compact:
            points = domain.sample_uniform(10_000, generator=torch.Generator().manual_seed(0))
        self.domain, self.limits = domain, _around(points)

    def flatten(self, points: Tensor) -> Tensor:
        return points

    def lift(self, places: Tensor) -> Tensor:
        return places

    def decorate(self, ax: Axes) -> None:
        if self.domain.compact:
            places = self.pixels(_OUTLINE_PIXELS)[0]
            inside = self.domain.contains(places).numpy()
            ax.contour(*places.numpy().T, inside.T, [0.5], colors="0.3", linewidths=0.7)
        super().decorate(ax)

    @property
    def aspect(self) -> float:
        true = super().aspect
        return true if 1 / 3 < true < 3 else 1.0  # the columns are likely in different units


class AngleSquare(View):
    limits = (-180, 180, -180, 180)
    unit = math.pi / 180
    labels = ("angle 0 (degrees)", "angle 1 (degrees)")

    def flatten(self, points: Tensor) -> Tensor:
        return wrap(points).rad2deg()

    def lift(self, places: Tensor) -> Tensor:
        return places.deg2rad()

    def decorate(self, ax: Axes) -> None:
        ax.set(xticks=range(-180, 181, 90), yticks=range(-180, 181, 90))
        super().decorate(ax)


class WorldMap(View):
    """Longitude against latitude: the whole world, or the region that holds the points."""

    labels = ("longitude", "latitude")

    def __init__(self, domain: Domain, points: Tensor, coastlines: bool) -> None:
        self.domain, self.coastlines = domain, coastlines
        self.unit = math.radians(float(points[0].norm()))
        self.meridian = float(to_lat_lon(points.mean(0))[1])
        left, right, bottom, top = _around(self.flatten(points))
        if right - left < 120 and top - bottom < 90:
            self.limits = (left, right, max(bottom, -90), min(top, 90))
            self._squeeze = math.cos(math.radians(bottom + top) / 2)
        else:
            self.meridian, self.limits = 0.0, (-180, 180, -90, 90)

    def flatten(self, points: Tensor) -> Tensor:
        latitude, longitude = to_lat_lon(points)
        return torch.stack(
            [self.meridian + wrap(longitude - self.meridian), latitude], -1
        ).rad2deg()

    def lift(self, places: Tensor) -> Tensor:
        longitude, latitude = places.deg2rad().unbind(-1)
        return radius_of(self.domain) * from_lat_lon(latitude, longitude)

    def decorate(self, ax: Axes) -> None:
        if self.coastlines:
            _draw_coastlines(ax, self, jump=180)
        ax.ticklabel_format(useOffset=False)
        super().decorate(ax)


class Globe(View):
    """The hemisphere that holds most of the points, seen from far away."""

    limits = (-1.02, 1.02, -1.02, 1.02)

    def __init__(self, domain: Domain, points: Tensor, coastlines: bool) -> None:
        self.coastlines, self.unit = coastlines, float(points[0].norm())
        latitude, longitude = to_lat_lon(points.double().mean(0))
        if points.mean(0).norm() < 0.1 * self.unit:  # no side stands out
            latitude, longitude = latitude.new_tensor([25, 0]).deg2rad()
        facing, north = (from_lat_lon(latitude + turn, longitude) for turn in (0, math.pi / 2))
        self.axes = torch.stack([torch.linalg.cross(north, facing), north, facing])

    def flatten(self, points: Tensor) -> Tensor:
        seen = torch.nn.functional.normalize(points.double(), dim=-1) @ self.axes.T
        return seen[..., :2].where(seen[..., 2:] >= 0, math.nan)

    def lift(self, places: Tensor) -> Tensor:
        depth = (1 - places.square().sum(-1, keepdim=True)).sqrt()
        return self.unit * torch.cat([places, depth], -1) @ self.axes

    def decorate(self, ax: Axes) -> None:
        if self.coastlines:
            _draw_coastlines(ax, self, jump=1)
        ax.add_patch(Circle((0, 0), 1, fill=False, color="0.3", linewidth=0.8))
        ax.set_axis_off()
        super().decorate(ax)


def _around(places: Tensor) -> tuple[float, float, float, float]:
    low, high = np.quantile(places.double().numpy(), [0.001, 0.999], axis=0)
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    (left, bottom), (right, top) = low - margin, high + margin
    return left, right, bottom, top


def _draw_coastlines(ax: Axes, view: View, jump: float) -> None:
    """Natural Earth's 1:110m land outlines (public domain), broken where they leap the picture."""
    with resources.files(__package__).joinpath("coastlines.npy").open("rb") as file:
        longitude, latitude = torch.from_numpy(np.load(file)).deg2rad().T
    line = view.flatten(from_lat_lon(latitude, longitude))
    line[1:][line.diff(dim=0).norm(dim=1) > jump] = math.nan
    ax.plot(*line.numpy().T, color="0.25", linewidth=0.5)

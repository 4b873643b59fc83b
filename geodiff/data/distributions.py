"""Densities that can be sampled and evaluated exactly, to try models against."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from ..groups import Cyclic, Dihedral, SymmetryGroup
from ..manifolds import Annulus, Domain, Mesh, Sphere
from ..manifolds.checks import require_count
from ..manifolds.rejection import first_accepted
from ..noise import Noise
from ..tensors import as_points, as_rows, as_tensor
from .geography import from_lat_lon, to_lat_lon


class Distribution(ABC):
    """A law on `domain`, with the same `sample` and `log_prob` as a model on the CPU."""

    domain: Domain

    def sample(self, n: int, *, seed: int | None = None) -> Tensor:
        return self._draw(require_count("n", n), Noise.seeded(seed))

    def log_prob(self, x: Any) -> Tensor:
        """Log density in nats, against the domain's volume."""
        rows, batch = as_points(x, self.domain, "x", anywhere=True)
        inside = rows.flatten(1)[:, 0].isfinite()
        found = self._log_density(rows[inside]).to(rows.dtype)
        return rows.new_full(inside.shape, -math.inf).index_put((inside,), found).view(batch)

    @abstractmethod
    def _draw(self, n: int, noise: Noise) -> Tensor: ...

    @abstractmethod
    def _log_density(self, x: Tensor) -> Tensor: ...


class KernelMixture(Distribution):
    """Heat kernels at `centres`, with widths `sigmas` and, by default, equal `weights`."""

    def __init__(self, domain: Domain, centres: Any, sigmas: Any, weights: Any = 1.0) -> None:
        if domain.heat_kernel is None:
            raise ValueError(f"{domain!r} has no heat kernel")
        self.domain, self.kernel = domain, domain.heat_kernel
        self.centres = as_points(centres, domain, "centres")[0].float().cpu()
        self.sigmas, self.weights = _widths_and_weights(sigmas, weights, len(self.centres))

    def _draw(self, n: int, noise: Noise) -> Tensor:
        chosen = torch.multinomial(self.weights, n, replacement=True, generator=noise.generator)
        return self.kernel.sample(
            self.centres[chosen], self.sigmas[chosen], generator=noise.generator
        )

    def _log_density(self, x: Tensor) -> Tensor:
        total = x.new_full(x.shape[:1], -math.inf)
        for centre, sigma, weight in zip(self.centres, self.sigmas, self.weights, strict=True):
            term = self.kernel.log_prob(x, centre.to(x), sigma) + math.log(weight)
            total = torch.logaddexp(total, term)
        return total


class Bumps(Distribution):
    """On any compact domain, a mixture of exp(-|x - centre|^2 / (2 width^2)), cut to the domain.

    Each bump is normalised over a million uniform points, which is good to about 1%.
    """

    def __init__(self, domain: Domain, centres: Any, widths: Any, weights: Any = 1.0) -> None:
        self.domain = domain
        self.centres = as_rows(centres, domain.shape, "centres")[0].float().cpu().flatten(1)
        self.widths, self.weights = _widths_and_weights(widths, weights, len(self.centres))
        uniform = domain.sample_uniform(2**20, generator=Noise.seeded(0).generator)
        means = self._log_bumps(uniform).logsumexp(0) - math.log(len(uniform))
        if means.min() < math.log(1e-4):
            raise ValueError(f"a bump is too narrow, or too far from {domain!r}, to be normalised")
        self._log_heights = self.weights.log() - means - domain.log_volume

    def _log_bumps(self, x: Tensor) -> Tensor:
        squares = (x.flatten(1)[:, None] - self.centres.to(x)).square().sum(2)
        return -squares / (2 * self.widths.to(x) ** 2)

    def _log_density(self, x: Tensor) -> Tensor:
        return (self._log_bumps(x) + self._log_heights.to(x)).logsumexp(1)

    def _draw(self, n: int, noise: Noise) -> Tensor:
        chosen = torch.multinomial(self.weights, n, replacement=True, generator=noise.generator)
        points, waiting = torch.empty(n, *self.domain.shape), torch.ones(n, dtype=torch.bool)
        while waiting.any():
            x = self.domain.sample_uniform(2**16, generator=noise.generator)
            accepted = noise.uniform(len(x), len(self.centres)).log() < self._log_bumps(x)
            for bump, hits in enumerate(accepted.T):
                rows = (waiting & (chosen == bump)).nonzero()[: int(hits.sum()), 0]
                points[rows], waiting[rows] = x[hits][: len(rows)], False
        return points


class VertexDensity(Distribution):
    """On a mesh, proportional to `values` at the vertices, and linear within each face."""

    domain: Mesh

    def __init__(self, mesh: Mesh, values: Any) -> None:
        self.domain, values = mesh, as_rows(values, (), "values")[0].double().cpu()
        if len(values) != len(mesh.vertices) or (values < 0).any() or not values[mesh.faces].any():
            raise ValueError(f"values must be {len(mesh.vertices)} numbers >= 0, and not all 0")
        self._corners = mesh.vertices[mesh.faces]
        masses = (values[mesh.faces] * mesh.areas[:, None] / 3).flatten().cumsum(0)
        self.values, self._shares = values / masses[-1], masses / masses[-1]

    def _log_density(self, x: Tensor) -> Tensor:
        return self.domain.interpolate(self.values, x).clamp(min=0).log()

    def _draw(self, n: int, noise: Noise) -> Tensor:
        """A corner's hat function is the Dirichlet law with 2 there and 1 at the other two."""
        draws = torch.rand(n, 5, generator=noise.generator, dtype=torch.float64)
        corner = torch.searchsorted(self._shares[:-1], draws[:, 0].contiguous())
        gammas = -(-draws[:, 1:]).log1p()
        weights = gammas[:, :3].scatter_add(1, corner[:, None] % 3, gammas[:, 3:])
        x = (weights[..., None] * self._corners[corner // 3]).sum(1) / weights.sum(1, keepdim=True)
        return x.to(self.domain.dtype)


def _widths_and_weights(widths: Any, weights: Any, count: int) -> tuple[Tensor, Tensor]:
    widths, weights = (
        as_tensor(each, "widths and weights").float().cpu().expand(count)
        for each in (widths, weights)
    )
    if not ((widths > 0).all() and (weights > 0).all()):
        raise ValueError("widths and weights must be positive")
    return widths, weights / weights.sum()


class _TwoLevel(Distribution):
    """Height 1 on a pattern and `floor` off it, normalised."""

    def __init__(
        self, domain: Domain, symmetry: SymmetryGroup, pattern_area: float, floor: float
    ) -> None:
        if not 0 < floor <= 1:
            raise ValueError(f"floor must be above 0 and at most 1, got {floor!r}")
        self.domain, self.floor, self.symmetry = domain, floor, symmetry
        off_pattern = floor * (domain.volume - pattern_area)
        self._mass = pattern_area + off_pattern
        self.entropy = math.log(self._mass) - off_pattern / self._mass * math.log(floor)

    @abstractmethod
    def _on_pattern(self, x: Tensor) -> Tensor: ...

    def _height(self, x: Tensor) -> Tensor:
        return self.floor + (1 - self.floor) * self._on_pattern(x).to(x.dtype)

    def _log_density(self, x: Tensor) -> Tensor:
        return self._height(x).log() - math.log(self._mass)

    def _draw(self, n: int, noise: Noise) -> Tensor:
        def accepted(trials: int) -> Tensor:
            x = self.domain.sample_uniform(trials, generator=noise.generator)
            return x[noise.uniform(trials) < self._height(x)]

        return first_accepted(accepted, n, self._mass / self.domain.volume)


class DottedSphere(_TwoLevel):
    """Two bands of `dots` discs, of angular `radius`, at latitudes of 30 degrees north and south.

    `symmetry` is its group, and `entropy` its exact entropy in nats.
    """

    def __init__(self, dots: int = 16, radius: float = 0.11, floor: float = 0.001) -> None:
        latitude = math.radians(30)
        half_gap = math.asin(math.cos(latitude) * math.sin(math.pi / max(dots, 2)))
        if not 0 < radius <= min(latitude, half_gap):
            raise ValueError(f"{dots} dots of radius {radius} are empty or overlap")
        super().__init__(
            Sphere(2), Cyclic(dots), 4 * math.pi * dots * (1 - math.cos(radius)), floor
        )
        self._latitude, self._spacing, self._radius = latitude, 2 * math.pi / dots, radius

    def _on_pattern(self, x: Tensor) -> Tensor:
        latitude, longitude = to_lat_lon(x)
        band = torch.full_like(latitude, self._latitude).copysign(latitude)
        nearest = from_lat_lon(band, (longitude / self._spacing).round() * self._spacing)
        return self.domain.dist(x, nearest) <= self._radius


class CheckerboardSphere(_TwoLevel):
    """High where cos(bands x colatitude) cos(k x longitude) >= 0.

    k is `base` x 2^`doublings` at the equator, and halves `doublings` - 1 times toward each
    pole. `symmetry` is its group, Cyclic(2 x base), and `entropy` its exact entropy in nats.
    """

    def __init__(
        self, bands: int = 6, base: int = 2, doublings: int = 2, floor: float = 0.01
    ) -> None:
        self._bands, self._base = require_count("bands", bands), require_count("base", base)
        self._doublings = require_count("doublings", doublings)
        # Every circle of latitude is half high and half low.
        super().__init__(Sphere(2), Cyclic(2 * base), 2 * math.pi, floor)

    def _on_pattern(self, x: Tensor) -> Tensor:
        latitude, longitude = to_lat_lon(x)
        halvings = (2 * self._doublings * latitude.abs() / math.pi).floor()
        frequency = self._base * 2 ** (self._doublings - halvings.clamp(max=self._doublings - 1))
        return (self._bands * (math.pi / 2 - latitude)).cos() * (frequency * longitude).cos() >= 0


class RadialCheckerboard(_TwoLevel):
    """On `Annulus(0.25, 1)`, high where c = cos(5 angle) cos(5 pi radius) > 0.

    With `smoothing`, the step at c = 0 becomes sigmoid(c / smoothing). `symmetry` is its group,
    and `entropy` its entropy in nats.
    """

    def __init__(self, smoothing: float = 0.0, floor: float = 0.01) -> None:
        if not smoothing >= 0:
            raise ValueError(f"smoothing must be at least 0, got {smoothing!r}")
        domain, self._smoothing = Annulus(0.25, 1.0), smoothing
        # Every circle is half high and half low, smoothed or not.
        super().__init__(domain, Dihedral(5), domain.volume / 2, floor)
        if smoothing:
            shares = (torch.arange(1000).double() + 0.5) / 1000
            points = torch.polar((1 / 16 + shares * 15 / 16).sqrt()[:, None], shares * math.pi / 5)
            log_density = self._log_density(torch.view_as_real(points))
            self.entropy = -float((log_density.exp() * log_density).mean()) * domain.volume

    def _on_pattern(self, x: Tensor) -> Tensor:
        wave = (5 * x[..., 1].atan2(x[..., 0])).cos() * (5 * math.pi * x.norm(dim=-1)).cos()
        return (wave / self._smoothing).sigmoid() if self._smoothing else wave > 0

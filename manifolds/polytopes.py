"""Convex regions with flat walls."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import optimize, spatial
from torch import Tensor

from .billiards import SteppedBilliard
from .checks import require_count, require_finite
from .devices import Constants
from .domain import Domain, Moved, State
from .euclidean import Euclidean
from .layout import Enclosed

_MOST_TRIANGULATED = 5  # dimensions; above, the number of simplices explodes
_WALKERS, _VOLUME_POINTS = 4096, 2**16


class _FlatWalls(SteppedBilliard):
    """Where normals @ x <= offsets, with each normal of length 1 along the base."""

    normals: Tensor
    offsets: Tensor
    _convex = True

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._require_rows(x)
        normals, offsets = self._planes.like(x)
        return (normals @ x.T).T.neg() + offsets, normals.expand(len(x), -1, -1)

    @cached_property
    def _planes(self) -> Constants:
        return Constants(self.normals, self.offsets)

    @property
    def _widest_layer(self) -> float:
        return 5 * self.feature_size

    def _first_hit(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        normals = self._planes.like(v)[0]
        rate, wall = (v @ normals.T / self.walls(state.x)[0].clamp(min=1e-300)).max(1)
        return 1 / rate.nan_to_num(1).clamp(min=1), normals[wall]


class Polytope(_FlatWalls):
    """The points with A x <= b, which must be bounded.

    Above five dimensions, uniform points come from a Markov chain, and the volume from them.
    """

    name = "Polytope"

    def __init__(self, A: Any, b: Any) -> None:
        A, b = require_finite("A", A), require_finite("b", b)
        if A.ndim != 2 or b.shape != A.shape[:1] or not A.any(1).all():
            raise ValueError(
                "A must have a row, not all zero, for each number in b; "
                f"got shapes {tuple(A.shape)} and {tuple(b.shape)}"
            )
        n, lengths = A.shape[1], A.norm(dim=1)
        normals, offsets = A / lengths[:, None], b / lengths
        axes = torch.eye(n + 1).double()
        low, high = (
            torch.stack([_furthest(side * axes[i, :n], normals, offsets)[i] for i in range(n)])
            for side in (-1, 1)
        )
        # The deepest point, with each coordinate in units of its own range.
        widths = (high - low).clamp(min=1e-300)
        padded = torch.cat([normals * widths, (normals * widths).norm(dim=1, keepdim=True)], 1)
        *deepest, depth = _furthest(axes[n], padded, offsets - normals @ low).tolist()
        if depth < 1e-7 or not (high > low).all():
            raise ValueError(
                "the Polytope is flat, with no volume; drop a coordinate for each equation, "
                "or use Simplex for proportions"
            )
        super().__init__(Euclidean(n), (low, high), None)
        self.normals, self.offsets, self._given = normals, offsets, (A, b)
        self._deepest = low + widths * widths.new_tensor(deepest)

    @cached_property
    def volume(self) -> float:
        if self.dim <= _MOST_TRIANGULATED:
            return float(self._simplices[1].sum())
        # For any density g, the mean of g over uniform points is (g's mass inside) / volume.
        generator = torch.Generator().manual_seed(0)
        x, (_, root) = self.sample_uniform(_VOLUME_POINTS, generator=generator), self._pool
        law = torch.distributions.MultivariateNormal(x.double().mean(0), scale_tril=0.8 * root)
        noise = torch.randn(4 * len(x), self.dim, generator=generator).double()
        mass = self.inside(law.mean + noise @ law.scale_tril.T).double().mean()
        return float(mass / law.log_prob(x.double()).exp().mean())

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        if self.dim > _MOST_TRIANGULATED:
            pool, root = (each.to(device) for each in self._pool)
            starts = pool[torch.randint(len(pool), (n,), generator=generator, device=device)]
            return self.project(self._hit_and_run(starts, root, 4, generator).to(self.dtype))
        corners, volumes = (each.to(device) for each in self._simplices)
        marks = torch.rand(n, generator=generator, device=device, dtype=torch.float64)
        chosen = torch.searchsorted(volumes.cumsum(0)[:-1], marks * volumes.sum())
        shares = _proportions(n, self.dim + 1, generator).double()
        return self.project((shares[:, None] @ corners[chosen])[:, 0].to(self.dtype))

    def settings(self) -> dict[str, Any]:
        return {"A": self._given[0].tolist(), "b": self._given[1].tolist()}

    def __repr__(self) -> str:
        return f"Polytope({len(self.offsets)} walls in {self.dim} dimensions)"

    def in_units(self, shift: Tensor, scale: Tensor) -> "Polytope":
        return Polytope(self.normals * scale, self.offsets - self.normals @ shift)

    @cached_property
    def _simplices(self) -> tuple[Tensor, Tensor]:
        """The corners and volumes of the cones from the deepest point to the facets."""
        low, high = self.bounds
        if self.dim == 1:
            return torch.stack([low, high])[None], high - low
        room = self.walls(self._deepest[None])[0].T
        halves = torch.cat([self.normals * (high - low), -room], 1).numpy()
        vertices = spatial.HalfspaceIntersection(halves, np.zeros(self.dim)).intersections
        facets = spatial.ConvexHull(vertices, qhull_options="QJ").simplices
        rays = torch.from_numpy(vertices[facets]) * (high - low)
        corners = self._deepest + torch.nn.functional.pad(rays, (0, 0, 0, 1))
        return corners, rays.det().abs() / math.factorial(self.dim)

    @cached_property
    def _pool(self) -> tuple[Tensor, Tensor]:
        """Well-mixed points, and a root of their covariance."""
        generator, (low, high) = torch.Generator().manual_seed(0), self.bounds
        x, root = self._deepest.expand(_WALKERS, -1), (high - low).diag()
        for _ in range(8):
            x = self._hit_and_run(x, root, 2 + self.dim // 2, generator)
            root = torch.linalg.cholesky(x.T.cov())
        return x, root

    def _hit_and_run(
        self, x: Tensor, root: Tensor, sweeps: int, generator: torch.Generator | None
    ) -> Tensor:
        """Jump to a uniform point of the chord along each of the root's columns in turn."""
        for direction in root.T.repeat(sweeps, 1):
            rates = self._planes.like(x)[0] @ direction / self.walls(x)[0].clamp(min=1e-300)
            behind, ahead = (1 / each for each in rates.aminmax(dim=1, keepdim=True))
            share = torch.rand(len(x), 1, generator=generator, device=x.device, dtype=x.dtype)
            x = x + behind.lerp(ahead, share) * direction
        return x


class _UnitSum(Domain):
    """The hyperplane on which coordinates add up to 1."""

    def __init__(self, n: int) -> None:
        super().__init__((n + 1,), n, math.inf, length_scale=1.0)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        """Proportions are often rounded when they are saved, so their sum gets more room."""
        return (x.sum(-1) - 1).abs() <= max(100 * tolerance, 1e-6)

    def project(self, x: Tensor) -> Tensor:
        return x + (1 - x.sum(-1, keepdim=True)) / x.shape[-1]

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v - v.mean(-1, keepdim=True)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        return Moved(State(self.project(state.x + v)), v, carried)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x


class Simplex(_FlatWalls):
    """n + 1 proportions, which add up to 1. Its volume is sqrt(n + 1) / n!."""

    name = "Simplex"

    def __init__(self, n: int) -> None:
        n = require_count("the dimension of a Simplex", n)
        self.log_volume = math.log(n + 1) / 2 - math.lgamma(n + 1)
        zeros, advice = torch.zeros(n + 1).double(), ": proportions are at least 0 and add up to 1"
        layout = Enclosed((n + 1,), advice)
        super().__init__(_UnitSum(n), (zeros, zeros + 1), math.exp(self.log_volume), layout=layout)
        self.normals, self.offsets = -math.sqrt(1 + 1 / n) * torch.eye(n + 1).double(), zeros

    def inside(self, x: Tensor) -> Tensor:
        return (x >= 0).all(-1)

    def project(self, x: Tensor) -> Tensor:
        """Rescale the positive part, so that a proportion of 0 stays 0."""
        x = x.clamp(min=0)
        total = x.sum(-1, keepdim=True)
        return torch.where(total == 0, 1 / x.shape[-1], x / total)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        return _proportions(n, self.dim + 1, generator)

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim}


def _proportions(n: int, parts: int, generator: torch.Generator | None) -> Tensor:
    draws = torch.empty(n, parts, device=generator.device if generator else None)
    return torch.nn.functional.normalize(draws.exponential_(generator=generator), p=1)


def _furthest(direction: Tensor, normals: Tensor, offsets: Tensor) -> Tensor:
    lengths = normals.norm(dim=1).clamp(min=1e-300)
    unit = (
        (offsets / lengths)
        .abs()
        .median()
        .clamp(min=1e-6 * (offsets / lengths).abs().max() + 1e-300)
    )
    scaled = (
        -direction,
        normals / lengths[:, None],
        offsets / lengths / unit,
    )  # for the solver's tolerances
    arrays = (each.numpy() for each in scaled)
    result = optimize.linprog(*arrays, bounds=(None, None))
    if result.status == 2:
        raise ValueError("the Polytope is empty: no point has A x <= b")
    if not result.success:
        raise ValueError(f"the Polytope is unbounded toward {direction.tolist()}; add a wall there")
    return torch.from_numpy(result.x) * unit

"""The round sphere of any dimension and radius."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import sphere_series
from .checks import promoted, require_count, require_length
from .domain import Domain, Moved, State
from .heat_kernel import HeatKernel
from .layout import Directions
from .rows import dot, length


def _angle(x: Tensor, y: Tensor) -> Tensor:
    """Between vectors of equal length. Unlike acos, it is accurate near 0 and near pi."""
    return 2 * torch.atan2((x - y).norm(dim=-1, keepdim=True), (x + y).norm(dim=-1, keepdim=True))


class SphereKernel(HeatKernel):
    """`log_prob` and `score` by quadrature, to 1e-9; draws through a table of quantiles."""

    def __init__(self, n: int, radius: float) -> None:
        self.n = n
        self.radius = radius
        self._tables: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def log_prob(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        theta, unit_sigma = self._on_unit_sphere(x, x0, sigma)
        unit = sphere_series.log_kernel(self.n, theta, unit_sigma)
        return (unit - self.n * math.log(self.radius)).squeeze(-1).to(x.dtype)

    def score(self, x: Tensor, x0: Tensor, sigma: Tensor | float) -> Tensor:
        theta, unit_sigma = self._on_unit_sphere(x, x0, sigma)
        # The kernel's derivative in cos(theta) is the kernel two dimensions up, rescaled.
        above, own = (sphere_series.log_kernel(self.n + k, theta, unit_sigma) for k in (2, 0))
        pull = 2 * math.pi * (above - own - self.n * unit_sigma**2 / 2).exp() / self.radius**2
        chord = x0 - x
        return pull.to(x.dtype) * (chord - dot(chord, x) * x / self.radius**2)

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.per_point(sigma, x0)
        centre = x0 / self.radius
        # Noise nearly along the normal leaves rounding behind, which a second pass removes.
        tangent = noise - dot(noise, centre) * centre
        tangent = tangent - dot(tangent, centre) * centre
        size = length(tangent)
        heading = tangent / size
        sigma_top, length_top = sphere_series.table_limits(self.n)
        unit_sigma = (sigma / self.radius).clamp(max=sigma_top).expand_as(size)
        where = torch.cat([size / length_top, unit_sigma / sigma_top], -1)
        reach, slope = functional.grid_sample(
            self._table(x0),
            where.reshape(1, 1, -1, 2) * 2 - 1,
            padding_mode="border",
            align_corners=True,
        ).reshape(2, *size.shape)
        cos, sin = (reach * unit_sigma).cos(), (reach * unit_sigma).sin()
        x = self.radius * (cos * centre + sin * heading)
        return x, slope / sigma * (cos * heading - sin * centre)

    def _on_unit_sphere(
        self, x: Tensor, x0: Tensor, sigma: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        x = x.double()
        return _angle(x, x0.double()), self.per_point(sigma, x) / self.radius

    def _table(self, like: Tensor) -> Tensor:
        key = (like.device, like.dtype)
        if key not in self._tables:
            self._tables[key] = sphere_series.noise_table(self.n)[None].to(like)
        return self._tables[key]


class Sphere(Domain):
    """The n-sphere about the origin, in n + 1 coordinates: `Sphere(2)` is the globe."""

    name = "Sphere"
    rejoins = True

    def __init__(self, n: int, radius: float = 1.0) -> None:
        n = require_count("the dimension of a Sphere", n)
        radius = require_length("the radius of a Sphere", radius)
        log_volume = sphere_series.log_area(n) + n * math.log(radius)
        super().__init__(
            (n + 1,),
            n,
            math.exp(log_volume) if log_volume < 700 else math.inf,
            length_scale=radius / math.sqrt(n),
            layout=Directions((n + 1,), radius),
        )
        self.radius = radius
        self.log_volume = log_volume
        self.heat_kernel = SphereKernel(n, self.radius)

    def project(self, x: Tensor) -> Tensor:
        return x * (self.radius / torch.linalg.vector_norm(x, dim=-1, keepdim=True))

    def rejoin(self, x: Tensor) -> Tensor:
        return x * (self.radius * dot(x, x).rsqrt())

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v.addcmul(x, dot(x, v), value=-(self.radius**-2))

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        x, speed = state.x, length(v)
        half = speed * (0.5 / self.radius)
        cos, stretch = half.cos(), half.sin() / speed
        # The end and the change in each tangent both follow from the point halfway along.
        middle = (x * cos).addcmul(v, stretch, value=self.radius)
        end, tilt = self.rejoin(x.addcmul(middle, cos, value=-2).neg()), middle * stretch
        velocity, *rest = (
            u.addcmul(tilt, dot(u, v), value=-2 / self.radius) for u in (v, *carried)
        )
        return Moved(State(end), velocity, tuple(rest))

    def tangent_frame(self, state: State) -> Tensor:
        """Just n vectors: the mirror that swaps x with a pole, applied to the other axes."""
        x = state.x / self.radius
        axes = torch.eye(self.dim + 1, dtype=x.dtype, device=x.device)
        mirror = x + torch.where(x[..., -1:] < 0, -axes[-1], axes[-1])
        frame = axes[:-1] - mirror[..., :-1, None] * (mirror / mirror[..., -1:].abs())[..., None, :]
        return frame.movedim(-2, 0)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        distance = self.radius * _angle(*self._as_points(x, y))
        return distance if keepdim else distance.squeeze(-1)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The shortest velocity from `x` to `y`; at the antipode, one of the many."""
        x, y = torch.broadcast_tensors(*promoted(x, y))
        cos = dot(x, y) / self.radius**2
        heading = self.to_tangent(x, torch.where(cos < 0, y + x, y - x))
        sin = length(heading / self.radius)
        opposite = (cos < 0) & (sin < 1e-12)
        half_turn = math.pi * self.radius * self.tangent_frame(State(x))[0]
        return torch.where(opposite, half_turn, heading * (torch.atan2(sin, cos) / sin))

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        return self.project(torch.randn(n, self.dim + 1, generator=generator, device=device))

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim, "radius": self.radius}

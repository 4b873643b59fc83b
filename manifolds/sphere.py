"""The round sphere of any dimension and radius."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import sphere_series
from .domain import Domain, Moved, State, require_count, require_length
from .heat_kernel import HeatKernel
from .layout import Directions


def _dot(u: Tensor, v: Tensor) -> Tensor:
    return (u * v).sum(-1, keepdim=True)


def _length(v: Tensor) -> Tensor:
    return torch.linalg.vector_norm(v, dim=-1, keepdim=True)


def _angle(x: Tensor, y: Tensor) -> Tensor:
    """Between vectors of equal length. Unlike acos, it is accurate near 0 and near pi."""
    return 2 * torch.atan2(_length(x - y), _length(x + y))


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
        return pull.to(x.dtype) * (chord - _dot(chord, x) * x / self.radius**2)

    def perturb(self, x0: Tensor, sigma: Tensor | float, noise: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.per_point(sigma, x0)
        centre = x0 / self.radius
        # Noise nearly along the normal leaves rounding behind, which a second pass removes.
        tangent = noise - _dot(noise, centre) * centre
        tangent = tangent - _dot(tangent, centre) * centre
        length = _length(tangent)
        heading = tangent / length.clamp(min=1e-20)
        sigma_top, length_top = sphere_series.table_limits(self.n)
        unit_sigma = (sigma / self.radius).clamp(max=sigma_top).expand_as(length)
        where = torch.cat([length / length_top, unit_sigma / sigma_top], -1)
        reach, slope = functional.grid_sample(
            self._table(x0),
            where.reshape(1, 1, -1, 2) * 2 - 1,
            padding_mode="border",
            align_corners=True,
        ).reshape(2, *length.shape)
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
        self._log_volume = log_volume
        self.heat_kernel = SphereKernel(n, self.radius)

    @property
    def log_volume(self) -> float:
        return self._log_volume

    def project(self, x: Tensor) -> Tensor:
        return x * (self.radius / _length(x))

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v - _dot(x, v) / self.radius**2 * x

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        x = state.x
        turn = _length(v) / (self.radius * math.pi)
        # sin(a) / a and (1 - cos(a)) / a^2, in forms that are smooth at a = 0
        sinc, bend = torch.sinc(turn), torch.sinc(turn / 2) ** 2 / 2
        end = self.project((math.pi * turn).cos() * x + sinc * v)
        tilt = (sinc * x + bend * v) / self.radius**2
        velocity, *rest = (u - _dot(u, v) * tilt for u in (v, *carried))
        return Moved(State(end), velocity, tuple(rest))

    def tangent_frame(self, state: State) -> Tensor:
        """Just n vectors: the mirror that swaps x with a pole, applied to the other axes."""
        x = state.x / self.radius
        axes = torch.eye(self.dim + 1, dtype=x.dtype, device=x.device)
        mirror = x + torch.where(x[..., -1:] < 0, -axes[-1], axes[-1])
        frame = axes[:-1] - mirror[..., :-1, None] * (mirror / mirror[..., -1:].abs())[..., None, :]
        return frame.movedim(-2, 0)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        distance = self.radius * _angle(x, y)
        return distance if keepdim else distance.squeeze(-1)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The shortest velocity from `x` to `y`; at the antipode, one of the many."""
        x, y = torch.broadcast_tensors(x, y)
        far = _dot(x, y) < 0
        heading = self.to_tangent(x, torch.where(far, y + x, y - x))
        opposite = far & (_length(heading) == 0)
        heading = torch.where(opposite, self.tangent_frame(State(x))[0], heading)
        return self.dist(x, y, keepdim=True) * functional.normalize(heading, dim=-1, eps=1e-30)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        return self.project(torch.randn(n, self.dim + 1, generator=generator, device=device))

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim, "radius": self.radius}

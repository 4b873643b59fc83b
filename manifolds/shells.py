"""Balls and annuli."""

import math
from typing import Any

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from .billiards import Billiard
from .checks import require_count, require_finite, require_length
from .devices import Constants
from .domain import State
from .euclidean import Euclidean
from .rows import dot, length
from .spectrum import Spectrum
from .sphere_series import log_area

_RINGS = 4000  # of the radial eigenproblem


class _Shell(Billiard):
    _stretches = False

    def __init__(self, n: int, inner: float, outer: float, centre: Any) -> None:
        base = Euclidean(require_count("n, the dimension,", n))
        self.centre = (
            torch.zeros(n).double() if centre is None else require_finite("centre", centre)
        )
        if self.centre.shape != (n,):
            raise ValueError(f"centre must be {n} numbers, got {centre!r}")
        self.radii, self._hollow = (inner, outer), (inner / outer) ** n
        self.log_volume = log_area(n - 1) + math.log((1 - self._hollow) / n) + n * math.log(outer)
        volume = math.exp(self.log_volume) if self.log_volume < 700 else math.inf
        super().__init__(base, (self.centre - outer, self.centre + outer), volume)
        sides, signed_radii = torch.tensor([[1, -1], [outer, -inner]], dtype=torch.float64)
        self._constants = Constants(self.centre, sides[:, None], signed_radii)

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._require_rows(x)
        inner, outer = self.radii
        centre, sides, signed_radii = self._constants.like(x)
        offset = x - centre
        radius = ((offset * offset).sum(1, keepdim=True) + (1e-12 * outer) ** 2).sqrt()
        outward = (offset / radius)[:, None]
        if not inner:
            return outer - radius, outward
        return signed_radii - (radius.T * sides).T, outward * sides

    def _bounce(self, state: State, vectors: Tensor) -> tuple[State, Tensor]:
        """In closed form: the path stays in a plane, and each bounce turns it by a fixed angle.

        In the frame of its heading u and of w, a point is s u + h w, and a bounce only negates s.
        """
        (inner, outer), v = self.radii, vectors[0]
        centre, tiny = self._constants.like(v)[0], (1e-7 * outer) ** 2
        offset, distance = state.x - centre, length(v)
        u = v / distance
        s = dot(offset, u)
        across = offset - s * u
        h = (dot(across, across) + tiny).sqrt()
        w = across / h
        # The walls are at |s| = far, and at |s| = near if the line meets the hole.
        far, holed = (outer**2 - h**2).clamp(min=tiny).sqrt(), h < inner
        near = (inner**2 - h**2).where(holed, 1).sqrt() * holed
        # With the hole cut out, s runs from -leg to leg, again and again.
        leg, outbound = far - near, (s >= 0).to(s)
        side = 2 * outbound - 1
        ahead = side * (side * s - near).clamp(min=0).minimum(leg) + distance
        outer_hits = ((ahead + leg) / (2 * leg)).floor()
        ahead = ahead - 2 * leg * outer_hits
        ends_outbound = (ahead >= 0).to(s)
        inner_hits = (outer_hits + ends_outbound - outbound) * holed
        angle = 2 * (outer_hits * far.atan2(h) - inner_hits * near.atan2(h))
        cos, sin, hits = angle.cos(), angle.sin(), outer_hits + inner_hits
        new_u, new_w = cos * u - sin * w, sin * u + cos * w
        end = centre + (ahead + (2 * ends_outbound - 1) * near) * new_u + h * new_w
        mirrored = (1 - 2 * (hits % 2)) * new_w
        turned = vectors + dot(vectors, u) * (new_u - u) + dot(vectors, w) * (mirrored - w)
        return State(end.where(hits > 0, state.x + v)), turned.where(hits > 0, vectors)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        heading = torch.randn(n, self.dim, generator=generator, device=device).double()
        share = torch.rand(n, 1, generator=generator, device=device, dtype=torch.float64)
        radius = self.radii[1] * (self._hollow + share * (1 - self._hollow)) ** (1 / self.dim)
        x = self.centre.to(heading) + radius * torch.nn.functional.normalize(heading, dim=1)
        return self.project(x.to(self.dtype))

    def spectrum(self, k: int) -> Spectrum:
        """In the plane: for each number of waves round the circle, a radial eigenproblem."""
        if self.dim != 2:
            raise ValueError(f"{self!r} has a spectrum only in two dimensions")
        edges = np.linspace(*self.radii, _RINGS + 1)
        step, modes = edges[1] - edges[0], list[tuple[float, int, float, np.ndarray]]()
        for waves in range(require_count("k", k)):
            if len(modes) >= k and (waves / edges[-1]) ** 2 > modes[k - 1][0]:
                break
            for value, profile in zip(*_radial_modes(edges, waves, k), strict=True):
                shifts = (0, math.pi / 2) if waves else (0,)
                height = profile / math.sqrt(2 * math.pi / len(shifts))
                modes += [(max(value, 0), waves, phase, height) for phase in shifts]
            modes = sorted(modes, key=lambda mode: mode[0])[:k]
        values, counts, phases, profiles = (
            torch.tensor(np.array(each), dtype=torch.float64) for each in zip(*modes, strict=True)
        )

        def parts(x: Tensor) -> tuple[Tensor, ...]:
            offset = x.double() - self.centre.to(x.device)
            radius = offset.norm(dim=-1, keepdim=True)
            place = (radius - edges[0]) / step - 0.5
            ring = place.detach().floor().clamp(0, _RINGS - 2)
            near, far = (profiles.T.to(x.device)[ring[..., 0].long() + each] for each in (0, 1))
            angle = torch.atan2(offset[..., 1:], offset[..., :1]) * counts.to(x.device)
            turn, outward = angle - phases.to(x.device), offset / radius
            return near.lerp(far, place - ring), (far - near) / step, turn, radius, outward

        def eigenfunctions(x: Tensor) -> Tensor:
            height, _, turn, *_ = parts(x)
            return (height * turn.cos()).to(x.dtype)

        def gradients(x: Tensor) -> Tensor:
            height, slope, turn, radius, outward = parts(x)
            around = outward.flip(-1) * outward.new_tensor([-1, 1])
            swirl = -height * counts.to(x.device) * turn.sin() / radius
            radial = (slope * turn.cos())[..., None] * outward[..., None, :]
            return (radial + swirl[..., None] * around[..., None, :]).to(x.dtype)

        return Spectrum(values, eigenfunctions, gradients)

    def in_units(self, shift: Tensor, scale: Tensor) -> "_Shell":
        settings: dict[str, Any] = (self.settings() or {}) | {"centre": self.centre - shift}
        return type(self)(**settings)

    def __repr__(self) -> str:
        first, second, *_ = (self.settings() or {}).values()
        centre = f", centre={self.centre.tolist()}" if self.centre.any() else ""
        return f"{self.name}({first}, {second}{centre})"


class Ball(_Shell):
    """The points of n-space within `radius` of `centre`, by default the origin."""

    name = "Ball"
    _convex = True

    def __init__(self, n: int, radius: float = 1.0, *, centre: Any = None) -> None:
        super().__init__(n, 0.0, require_length("radius", radius), centre)

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim, "radius": self.radii[1], "centre": self.centre.tolist()}


class Annulus(_Shell):
    """The points between two circles, or between two spheres of n-space."""

    name = "Annulus"

    def __init__(self, inner: float, outer: float, *, n: int = 2, centre: Any = None) -> None:
        inner, outer = require_length("inner", inner), require_length("outer", outer)
        if inner >= outer:
            raise ValueError(f"the Annulus is empty: inner ({inner}) must be below outer ({outer})")
        super().__init__(n, inner, outer, centre)

    def settings(self) -> dict[str, Any]:
        inner, outer = self.radii
        return {"inner": inner, "outer": outer, "n": self.dim, "centre": self.centre.tolist()}


def _radial_modes(edges: np.ndarray, waves: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """By finite volumes, on the rings between `edges`."""
    step, radii = edges[1] - edges[0], (edges[1:] + edges[:-1]) / 2
    flux, mass = edges[1:-1] / step, radii * step
    diagonal = (np.append(flux, 0) + np.append(0, flux)) / mass + (waves / radii) ** 2
    values, vectors = linalg.eigh_tridiagonal(
        diagonal,
        -flux / np.sqrt(mass[1:] * mass[:-1]),
        select="i",
        select_range=(0, min(k, 2 + 2 * math.isqrt(k))),
    )
    return values, vectors.T / np.sqrt(mass) * np.sign(vectors[-1:].T)

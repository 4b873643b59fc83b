"""`Mesh`: any triangle mesh as a domain."""

import math
import os
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ..checks import as_floats, require_count
from ..devices import Constants
from ..domain import Domain, Moved, State, precision_for
from ..layout import Enclosed
from ..mixing import in_pieces
from ..rows import dot, laid_out_like
from ..spectrum import Spectrum
from .cleaning import clean
from .kernel import SpectralKernel
from .laplacian import eigenpairs
from .locating import Locator
from .reading import read_mesh
from .triangles import Triangles


class Mesh(Domain):
    """A surface of flat faces. Points are x, y and z, and an open boundary reflects.

    Seams and triangle soup are welded, and faces that are repeated or have no area are dropped.

    Attributes:
        vertices: (n, 3) in float64, all of them, numbered as they were given.
        faces: (m, 3), the triangles that remain. Of welded vertices they name the first.
        areas: (m,), of those triangles.
    """

    name = "Mesh"

    def __init__(self, vertices: Any, faces: Any) -> None:
        vertices = torch.as_tensor(vertices, dtype=torch.float64).detach().cpu().clone()
        if vertices.ndim != 2 or vertices.shape[1] != 3:
            raise ValueError(f"vertices must have shape (n, 3), got {tuple(vertices.shape)}")
        sound, twins = clean(
            vertices.numpy(), faces.cpu().numpy() if isinstance(faces, Tensor) else faces
        )
        triangles = Triangles.of(vertices, torch.from_numpy(sound), twins)
        area = float(triangles.areas.sum())
        advice = (
            ": it is far from the surface (are the units the same? mesh.project moves it there)"
        )
        length = math.sqrt(area / (8 * math.pi))
        super().__init__((3,), 2, area, length_scale=length, layout=Enclosed((3,), advice))
        self.vertices, self.faces, self.feature_size = vertices, triangles.faces, length / 2
        self.areas = triangles.areas
        low, high = triangles.corners.view(-1, 3).aminmax(dim=0)
        self.bounds, self.dtype = (low, high), precision_for(low, low + (high - low).max())
        self.heat_kernel = SpectralKernel(self)
        self._tables = Constants(*triangles)
        self._eigenvalues, self._modes = torch.empty(0), Constants()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Mesh":
        """From an OBJ, PLY, STL, OFF or GLB file."""
        vertices, faces = read_mesh(path)
        try:
            return cls(vertices, faces)
        except ValueError as error:
            raise ValueError(f"cannot use {path}: {error}") from error

    def interpolate(self, values: Any, x: Tensor) -> Tensor:
        """Values (vertices, ...), blended linearly at the points (..., 3) of the surface."""
        values = as_floats(values)
        if values.shape[:1] != self.vertices.shape[:1]:
            raise ValueError(
                f"values need a row for each of the {len(self.vertices)} vertices, "
                f"got shape {tuple(values.shape)}"
            )
        return self._blend(values, x, slope=False)

    def spectrum(self, k: int) -> Spectrum:
        """By linear finite elements. It is cached in `$GEODIFF_CACHE`, or the user's cache."""
        if len(self._eigenvalues) < require_count("k", k):
            found = eigenpairs(self._on(self.vertices), len(self.vertices), k)
            self._eigenvalues = torch.from_numpy(found[0])
            self._modes = Constants(torch.from_numpy(found[1]))
        modes = self._modes

        def blend(x: Tensor, slope: bool) -> Tensor:
            x = as_floats(x)
            return self._blend(modes.on(x.device)[0][:, :k], x, slope)

        values = self._eigenvalues[:k].clone()
        return Spectrum(values, partial(blend, slope=False), partial(blend, slope=True))

    def sum_of_modes(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """At rows, the value and gradient of the first k modes, summed by (rows, k) weights."""
        self._require_rows(x)
        self.spectrum(k := weights.shape[1])
        tables, face = self._on(x), self._face(State(x))
        modes = self._modes.on(x.device)[0][:, :k][tables.faces[face]].to(weights)
        corners = (modes @ weights[..., None]).double()
        height = (tables.barycentric(x, face) * corners[..., 0]).sum(1)
        return height.to(x.dtype), (corners * tables.slopes[face]).sum(1).to(x.dtype)

    @cached_property
    def mixing_length(self) -> float:
        slowest = float(self.spectrum(2).eigenvalues[1])
        if not slowest:
            raise in_pieces(self, "")
        return slowest**-0.5

    def contains(self, x: Tensor, *, tolerance: float = 0.02) -> Tensor:
        """The default allows for measuring, and for the facets of a smooth object."""
        x = as_floats(x)
        rows, allowed = x.detach().reshape(-1, 3), tolerance * self.length_scale
        allowed = max(
            allowed, 4 * torch.finfo(x.dtype).eps * float(torch.cat(self.bounds).abs().max())
        )
        gaps = (self._locator.nearest(self._on(x), rows, allowed)[0] - rows).norm(dim=1)
        return (gaps <= allowed).view(x.shape[:-1])

    def project(self, x: Tensor) -> Tensor:
        x = as_floats(x)
        return self._locator.nearest(self._on(x), x.reshape(-1, 3))[0].to(x).view_as(x)

    def locate(self, x: Tensor) -> State:
        faces = self._locator.nearest(self._on(x), x.detach().reshape(-1, 3))[1]
        return State(x, faces.view(x.shape[:-1]))

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return self.tangent_at(self.locate(x), v)

    def tangent_at(self, state: State, v: Tensor) -> Tensor:
        normal = self._on(v).normals[self._face(state)].to(v.dtype)
        normal = laid_out_like(normal, state.x)
        return v.addcmul(normal, dot(v, normal), value=-1)

    def tangent_frame(self, state: State) -> Tensor:
        tables, face = self._on(state.x), self._face(state)
        first = tables.conormals[face, 0]
        return torch.stack([first, torch.linalg.cross(first, tables.normals[face])]).to(state.x)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        x, *vectors = torch.broadcast_tensors(state.x, v, *carried)
        start = State(x.reshape(-1, 3), self._face(state).expand(x.shape[:-1]).flatten())
        stacked = torch.stack([each.reshape(-1, 3).T for each in vectors]).mT.double()
        tangents = self.tangent_at(start, stacked).transpose(0, 1)
        end, face, ends = self._on(x).trace(start.x.double(), self._face(start), tangents)
        velocity, *rest = (laid_out_like(each.to(x.dtype).view_as(x), x) for each in ends.unbind(1))
        return Moved(
            State(laid_out_like(end.to(x.dtype).view_as(x), x), face.view(x.shape[:-1])),
            velocity,
            tuple(rest),
        )

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        self._require_rows(state.x)
        width = (3 * sigma).clamp(max=self.feature_size).expand(len(v))
        return self._on(v).conserving(state.x, self._face(state), v, width)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        device = generator.device if generator else None
        draws = torch.rand(n, 3, generator=generator, device=device, dtype=torch.float64)
        tables, (low, high) = self._on(draws), draws[:, 1:].aminmax(dim=1)
        face = torch.searchsorted(tables.areas.cumsum(0)[:-1], draws[:, 0] * self.volume)
        weights = torch.stack([low, high - low, 1 - high], 1)
        return (weights[..., None] * tables.corners[face]).sum(1).to(self.dtype)

    def standard_units(self) -> tuple[Tensor, Tensor]:
        (low, high), (shift, scale) = self.bounds, super().standard_units()
        far = (low + high).abs().max() > 4 * (high - low).max()
        return (low + high) / 2 if far else shift, scale

    def in_units(self, shift: Tensor, scale: Tensor) -> "Mesh":
        return Mesh((self.vertices - shift) / scale, self.faces)

    def settings(self) -> dict[str, Any]:
        return {"vertices": self.vertices, "faces": self.faces}

    def __repr__(self) -> str:
        return f"Mesh({len(self.vertices)} vertices, {len(self.faces)} faces)"

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._on(self.vertices))

    def _survey_within(self, low: Tensor, high: Tensor) -> None:
        return None

    def _on(self, like: Tensor) -> Triangles:
        return Triangles(*self._tables.on(like.device))

    def _face(self, state: State) -> Tensor:
        return self._face(self.locate(state.x)) if state.chart is None else state.chart

    def _blend(self, values: Tensor, x: Tensor, slope: bool) -> Tensor:
        x = as_floats(x)
        rows = x.reshape(-1, 3)
        tables, face = self._on(x), self._face(State(rows))
        weights = tables.slopes[face].mT if slope else tables.barycentric(rows, face)[:, None]
        own = values[tables.faces[face].to(values.device)].to(weights)
        blended = (weights @ own.reshape(len(rows), 3, values[0].numel())).mT.to(x.dtype)
        return blended.reshape(x.shape[:-1] + values.shape[1:] + ((3,) if slope else ()))

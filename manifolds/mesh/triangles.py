"""The geometry of each face, and straight paths across them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..devices import looks
from ..rows import dot, length, pick_rows, rows_last

_BLUR = 3e-3  # of a face; with none, the divergence would be infinite at a vertex
_MOST_CROSSINGS = 20_000  # a path that is longer stops where it is


class Triangles(NamedTuple):
    """Tables in float64, with a row for each face. Side i is opposite corner i."""

    faces: Tensor
    corners: Tensor
    areas: Tensor
    normals: Tensor
    slopes: Tensor  # gradients of the barycentric coordinates
    conormals: Tensor  # unit, in the face, and outward across each side
    beyond: Tensor  # the conormal of the same edge in the next face; on a boundary, its own
    turns: Tensor  # from each conormal to the mean one of its edge's two faces
    altitudes: Tensor
    neighbours: Tensor
    corner_normals: Tensor  # means over each vertex's faces, and so shorter where it is sharp

    @classmethod
    def of(cls, vertices: Tensor, faces: Tensor, twins: np.ndarray) -> "Triangles":
        corners, twin = vertices[faces], torch.from_numpy(twins)
        sides = corners.roll(1, 1) - corners.roll(2, 1)
        cross = torch.linalg.cross(sides[:, 0], sides[:, 1])
        doubled = cross.norm(dim=1, keepdim=True)
        normals = cross / doubled
        slopes = torch.linalg.cross(normals[:, None], sides) / doubled[:, None]
        altitudes = 1 / slopes.norm(dim=2)
        conormals = -slopes * altitudes[..., None]
        angles = (-(conormals.roll(1, 1) * conormals.roll(2, 1)).sum(2)).clamp(-1, 1).acos()
        terms = angles[..., None] * torch.nn.functional.pad(normals, (0, 1), value=1.0)[:, None]
        sums = vertices.new_zeros(len(vertices), 4).index_add(0, faces.flatten(), terms.view(-1, 4))
        means = (sums[:, :3] / sums[:, 3:].clamp(min=1e-30))[faces]
        beyond, neighbours = conormals.view(-1, 3)[twin].view_as(slopes), twin.view(-1, 3) // 3
        areas = doubled[:, 0] / 2
        turns = (conormals - beyond) / length(conormals - beyond).clamp(min=1e-12) - conormals
        of_sides = conormals, beyond, turns, altitudes, neighbours
        return cls(faces, corners, areas, normals, slopes, *of_sides, means)

    def barycentric(self, x: Tensor, face: Tensor) -> Tensor:
        """The weights of the corners, for the foot of `x` on the plane of its face."""
        return _weights(x.double(), self.corners[face], self.slopes[face])

    def trace(self, x: Tensor, face: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Follow the first of the (rows, k, 3) tangents. Gives the end, its face and all k there.

        Crossing an edge unfolds the next face into the plane of this one. At a boundary the next
        face is the same one, and the unfolding is a mirror.
        """
        rows, left = torch.arange(len(x), device=x.device), x.new_ones(len(x))
        looked = False
        for passes in range(1, _MOST_CROSSINGS + 1):
            corners, slopes = _of_faces(face, self.corners, self.slopes)
            weights = _weights(x, corners, slopes)
            rate, side = (-_along(slopes, vectors[:, 0]) / weights.clamp(min=1e-200)).max(1)
            share = (1 / rate.clamp(min=1e-200)).fmin(left)
            x, left, side = x.addcmul(vectors[:, 0], share[:, None]), left - share, 3 * face + side
            if look := looks(x, passes) or passes == _MOST_CROSSINGS:
                if not looked:
                    ends, end_faces, end_vectors, looked = x, face.clone(), vectors.clone(), True
                else:
                    ends[rows], end_faces[rows], end_vectors[rows] = x, face, vectors
                going = (left > 0).nonzero()[:, 0]
                if not len(going):
                    break
                x, left, rows, vectors, side = (
                    pick_rows(each, going) for each in (x, left, rows, vectors, side)
                )
            out, beyond = _of_faces(side, self.conormals.view(-1, 1, 3), self.beyond.view(-1, 1, 3))
            turn, onto = out + beyond, self.neighbours.view(-1).index_select(0, side)
            if not look:  # a path that has ended crosses no edge
                crosses = left > 0
                turn, onto = turn * crosses[:, None, None], onto.where(crosses, face)
            vectors = vectors.addcmul(_along(vectors, out[:, 0])[..., None], turn, value=-1)
            face = onto
        corners, slopes = _of_faces(end_faces, self.corners, self.slopes)
        weights = _weights(ends, corners, slopes).clamp(min=0)
        ends = _blend(weights / weights.sum(1, keepdim=True), corners)
        return ends, end_faces, end_vectors

    def conserving(self, x: Tensor, face: Tensor, v: Tensor, width: Tensor) -> Tensor:
        """A tangent field from ambient `v`, whose flux out of a face is the flux into the next.

        Without that, the flow gains and loses mass at edges, which no divergence shows. Within
        `width` of an edge, the flux turns to the part of `v` along the two faces' mean conormal.
        That is zero on a boundary.
        """
        corners, slopes = _of_faces(face, self.corners, self.slopes)
        weights = _weights(x.double(), corners, slopes).to(v.dtype)
        tables = self.corner_normals, self.normals, self.conormals, self.turns, self.altitudes
        corner_normals, normal, conormals, turns, altitudes = _of_faces(face, *tables, like=v)
        smooth = _blend(weights, corner_normals)
        v = v - dot(v, smooth) * smooth
        # Each blend is 1 on its own side and 0 on the others, and stays bounded in a sliver.
        altitudes = altitudes / width[:, None]
        distances, blur = weights.abs() * altitudes, _BLUR * altitudes.amin(1, True).clamp(max=1)
        nearness = (1 - distances).clamp(min=0) ** 2 / (distances + blur)
        blends = nearness / (nearness.sum(1, keepdim=True) + 1)
        return v - dot(v, normal) * normal + _blend(_along(turns, v) * blends, conormals)


def _of_faces(places: Tensor, *tables: Tensor, like: Tensor | None = None) -> list[Tensor]:
    """The tables' entries at these places, last in memory."""
    found = (table.index_select(0, places) for table in tables)
    return [rows_last(each if like is None else each.to(like.dtype)) for each in found]


def _weights(x: Tensor, corners: Tensor, slopes: Tensor) -> Tensor:
    return 1 - _total((corners - x[..., None, :]) * slopes, -1)


def _along(vectors: Tensor, v: Tensor) -> Tensor:
    return _total(vectors * v[:, None], 2)


def _blend(weights: Tensor, vectors: Tensor) -> Tensor:
    return _total(vectors * weights[..., None], 1)


def _total(terms: Tensor, axis: int) -> Tensor:
    """The sum over an axis of 3. Unlike `sum`, it keeps the order of the rest in memory."""
    first, second, third = terms.unbind(axis)
    return first + second + third

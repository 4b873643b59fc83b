"""The geometry of each face, and straight paths across them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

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
        conormals = -slopes / slopes.norm(dim=2, keepdim=True)
        angles = (-(conormals.roll(1, 1) * conormals.roll(2, 1)).sum(2)).clamp(-1, 1).acos()
        terms = angles[..., None] * torch.nn.functional.pad(normals, (0, 1), value=1.0)[:, None]
        sums = vertices.new_zeros(len(vertices), 4).index_add(0, faces.flatten(), terms.view(-1, 4))
        means = (sums[:, :3] / sums[:, 3:].clamp(min=1e-30))[faces]
        beyond, neighbours = conormals.view(-1, 3)[twin].view_as(slopes), twin.view(-1, 3) // 3
        areas = doubled[:, 0] / 2
        return cls(faces, corners, areas, normals, slopes, conormals, beyond, neighbours, means)

    def barycentric(self, x: Tensor, face: Tensor) -> Tensor:
        """The weights of the corners, for the foot of `x` on the plane of its face."""
        offsets = x.double()[..., None, :] - self.corners[face]
        return 1 + (self.slopes[face] * offsets).sum(-1)

    def trace(self, x: Tensor, face: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Follow the first of the (rows, k, 3) tangents. Gives the end, its face and all k there.

        Crossing an edge unfolds the next face into the plane of this one. At a boundary the next
        face is the same one, and the unfolding is a mirror.
        """
        ends, end_faces, end_vectors = x.clone(), face.clone(), vectors.clone()
        rows, left = torch.arange(len(x), device=x.device), x.new_ones(len(x))
        for _ in range(_MOST_CROSSINGS):
            slopes = self.slopes.index_select(0, face)
            weights = 1 + (slopes * (x[:, None] - self.corners.index_select(0, face))).sum(2)
            rate, side = (-(slopes * vectors[:, :1]).sum(2) / weights.clamp(min=1e-200)).max(1)
            share = (1 / rate.clamp(min=1e-200)).fmin(left)
            x, left = x + share[:, None] * vectors[:, 0], left - share
            ends[rows], end_faces[rows], end_vectors[rows] = x, face, vectors
            going = (left > 0).nonzero()[:, 0]
            if not len(going):
                break
            x, left, rows, vectors, side = (
                each.index_select(0, going) for each in (x, left, rows, vectors, 3 * face + side)
            )
            out, beyond = (
                each.view(-1, 1, 3).index_select(0, side) for each in (self.conormals, self.beyond)
            )
            vectors = vectors - (vectors * out).sum(2, keepdim=True) * (out + beyond)
            face = self.neighbours.view(-1).index_select(0, side)
        weights = normalize(self.barycentric(ends, end_faces).clamp(min=0), p=1)
        return (weights[..., None] * self.corners[end_faces]).sum(1), end_faces, end_vectors

    def conserving(self, x: Tensor, face: Tensor, v: Tensor, width: Tensor) -> Tensor:
        """A tangent field from ambient `v`, whose flux out of a face is the flux into the next.

        Without that, the flow gains and loses mass at edges, which no divergence shows. Within
        `width` of an edge, the flux turns to the part of `v` along the two faces' mean conormal.
        That is zero on a boundary.
        """
        weights = self.barycentric(x, face).to(v.dtype)
        corner_normals, normal, conormals, beyond, slopes = (
            table[face].to(v.dtype)
            for table in (
                self.corner_normals,
                self.normals,
                self.conormals,
                self.beyond,
                self.slopes,
            )
        )
        smooth = (weights[..., None] * corner_normals).sum(1)
        v = v - (v * smooth).sum(1, keepdim=True) * smooth
        missing = ((normalize(conormals - beyond, dim=2) - conormals) * v[:, None]).sum(2)
        # Each blend is 1 on its own side and 0 on the others, and stays bounded in a sliver.
        altitudes = 1 / (slopes.norm(dim=2) * width[:, None])
        distances, blur = weights.abs() * altitudes, _BLUR * altitudes.amin(1, True).clamp(max=1)
        nearness = (1 - distances).clamp(min=0) ** 2 / (distances + blur)
        blends = nearness / (nearness.sum(1, keepdim=True) + 1)
        along = v - (v * normal).sum(1, keepdim=True) * normal
        return along + ((missing * blends)[..., None] * conormals).sum(1)

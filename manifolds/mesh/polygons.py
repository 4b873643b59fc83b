"""Faces with any number of corners, as triangles."""

from collections import defaultdict
from typing import Any

import numpy as np


def triangulate(vertices: np.ndarray, faces: Any) -> np.ndarray:
    """Fans where they cover a face once, and ears cut off one by one where it is concave."""
    if not len(faces):
        raise ValueError("the mesh has no faces; reconstruct a point cloud's surface first")
    if isinstance(faces, np.ndarray) and faces.dtype != object:
        return _of_one_size(vertices, faces)
    by_size = defaultdict(list)
    for face in faces:
        by_size[len(face)].append(face)
    return np.concatenate([_of_one_size(vertices, np.array(each)) for each in by_size.values()])


def _of_one_size(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    if faces.ndim != 2 or faces.shape[1] < 3 or (faces != faces.round()).any():
        raise ValueError(f"a face must be 3 or more whole numbers, got {faces[0].tolist()}")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(
            f"faces name vertices {faces.min()} to {faces.max()}, but there are {len(vertices)}, "
            "counted from 0"
        )
    faces = faces.astype(np.int64)
    fans = np.stack([faces[:, [0, k, k + 1]] for k in range(1, faces.shape[1] - 1)], 1)
    if faces.shape[1] > 3:
        rays = vertices[faces[:, 1:]] - vertices[faces[:, :1]]
        areas = np.cross(rays[:, :-1], rays[:, 1:])
        normals = areas.sum(1)
        for face in np.flatnonzero(((areas * normals[:, None]).sum(2) < 0).any(1)):
            fans[face] = faces[face][_ears(vertices[faces[face]], normals[face])]
    return fans.reshape(-1, 3)


def _ears(corners: np.ndarray, normal: np.ndarray) -> list[np.ndarray]:
    ring, ears, misses = np.arange(len(corners)), [], 0
    while len(ring) > 3:
        ear = corners[ring[:3]]
        inward = np.cross(normal, np.roll(ear, -1, 0) - ear)
        others = corners[ring[3:], None] - ear
        covered = ((others * inward).sum(2) >= 0).all(1) & others.any(2).all(1)
        # A ring that crosses itself may have no ear, and is then cut anywhere.
        if ((ear[2] - ear[0]) @ inward[0] > 0 and not covered.any()) or misses > len(ring):
            ears.append(ring[:3])
            ring, misses = np.delete(ring, 1), 0
        else:
            ring, misses = np.roll(ring, -1), misses + 1
    return [*ears, ring]

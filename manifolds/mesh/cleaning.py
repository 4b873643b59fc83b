"""From faces as people save them to a surface on which a path can be followed.

Side i of a face is the edge opposite its corner i, and has the number 3 x face + i.
"""

from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse, spatial

from .polygons import triangulate

_WELD = 1e-6  # of the diagonal; about what a float32 in a file keeps
_MOST_REPAIRS, _LEAST_SOUP = 10, 10


def clean(vertices: np.ndarray, faces: Any) -> tuple[np.ndarray, np.ndarray]:
    """Sound triangles, in the same numbering of the vertices; and `twins` of them."""
    faces = triangulate(vertices, faces)
    used = vertices[np.unique(faces)]
    if not np.isfinite(used).all():
        raise ValueError(f"vertex {np.isfinite(vertices).all(1).argmin()} is NaN or infinite")
    tolerance = _WELD * np.linalg.norm(np.ptp(used, axis=0))
    faces = _welded(vertices, _distinct(faces), tolerance)
    faces = _without_needles(vertices, faces, tolerance)
    if not len(faces):
        raise ValueError("the mesh has no face with any area")
    faces = _oriented(faces, twins(vertices, faces))
    return faces, twins(vertices, faces)


def twins(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each side, the same edge as a side of the next face; on a boundary, the side itself."""
    keys = _edge_keys(faces)
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    crowded = np.flatnonzero(ordered[2:] == ordered[:-2])
    if len(crowded):
        ends = _sides(faces)[order[crowded[0]]]
        raise ValueError(
            f"more than two faces share the edge between vertices {ends[0]} and {ends[1]}, at "
            f"{vertices[ends].mean(0).tolist()} ({len(np.unique(ordered[crowded]))} such edges); "
            "remove the extra faces, or give each sheet vertices of its own"
        )
    first, result = np.flatnonzero(ordered[1:] == ordered[:-1]), np.arange(len(keys))
    result[order[first]], result[order[first + 1]] = order[first + 1], order[first]
    return result


def _sides(faces: np.ndarray) -> np.ndarray:
    return faces[:, [1, 2, 2, 0, 0, 1]].reshape(-1, 2)


def _edge_keys(faces: np.ndarray) -> np.ndarray:
    start, end = _sides(faces).T
    return np.minimum(start, end) * (faces.max(initial=0) + 1) + np.maximum(start, end)


def _distinct(faces: np.ndarray) -> np.ndarray:
    faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return faces[np.sort(np.unique(np.sort(faces, 1), axis=0, return_index=True)[1])]


def _groups(pairs: np.ndarray, count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _open_sides(faces: np.ndarray) -> np.ndarray:
    _, edge, counts = np.unique(_edge_keys(faces), return_inverse=True, return_counts=True)
    return counts[edge] != 2


def _welded(vertices: np.ndarray, faces: np.ndarray, tolerance: float) -> np.ndarray:
    """Soup that stays in shreds was saved with fewer digits, so it gets a wider tolerance."""
    first = _weld(vertices, faces, tolerance)
    if len(faces) < _LEAST_SOUP or not _open_sides(faces).all():
        return first
    tries = chain([first], (_weld(vertices, faces, tolerance * 10**k) for k in (1, 2, 3)))
    return next((each for each in tries if _open_sides(each).mean() < 0.05), first)


def _weld(vertices: np.ndarray, faces: np.ndarray, tolerance: float) -> np.ndarray:
    """Join close vertices on open edges, and the ends of tiny edges. Closed sheets stay apart."""
    sides = _sides(faces)
    open_ends = np.unique(sides[_open_sides(faces)])
    close = spatial.KDTree(vertices[open_ends]).query_pairs(tolerance, output_type="ndarray")
    tiny = np.linalg.norm(vertices[sides[:, 0]] - vertices[sides[:, 1]], axis=1) <= tolerance
    groups = _groups(np.concatenate([open_ends[close], sides[tiny]]), len(vertices))
    return _distinct(np.unique(groups, return_index=True)[1][groups][faces])


def _without_needles(vertices: np.ndarray, faces: np.ndarray, tolerance: float) -> np.ndarray:
    """Drop faces whose corners are in a line, and split their neighbours to close the gap."""
    for repair in range(_MOST_REPAIRS + 1):
        corners = vertices[faces]
        edges = np.roll(corners, 1, 1) - np.roll(corners, 2, 1)
        lengths = np.linalg.norm(edges, axis=2)
        flat = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        flat = flat <= 0.1 * tolerance * lengths.max(1)
        if not flat.any() or repair == _MOST_REPAIRS:
            break
        keys, faces, touched = _edge_keys(faces), faces.copy(), np.zeros(len(faces), bool)
        order = keys.argsort()
        ordered = keys[order]
        for face in np.flatnonzero(flat):
            corner = lengths[face].argmax()
            middle, start, end = np.roll(faces[face], -corner)
            key = keys[3 * face + corner]
            sharing = order[ordered.searchsorted(key) : ordered.searchsorted(key, "right")]
            others = sharing[sharing // 3 != face]
            if len(others) != 1:
                faces[face], touched[face] = start, True
            elif not touched[[face, others[0] // 3]].any():
                other = others[0] // 3
                apex, touched[[face, other]] = faces.flat[others[0]], True
                faces[face], faces[other] = (middle, start, apex), (middle, apex, end)
        faces = _distinct(faces)
    return faces[~flat]


def _oriented(faces: np.ndarray, twin: np.ndarray) -> np.ndarray:
    """Each piece wound one way, where it can be: its two windings are two pieces of a cover."""
    sides, count = _sides(faces), len(faces)
    own = np.flatnonzero(twin != np.arange(len(twin)))
    clash = sides[own, 0] == sides[twin[own], 0]
    pairs = np.stack([own // 3, twin[own] // 3 + count * clash], 1)
    groups = _groups(np.concatenate([pairs, (pairs + count) % (2 * count)]), 2 * count)
    return np.where((groups[:count] > groups[count:])[:, None], faces[:, ::-1], faces)

"""A density on a mesh, as a file for other programs to show."""

from typing import Any

import matplotlib
import numpy as np

from ..data.distributions import Distribution
from ..manifolds import Mesh
from ..model import ScoreModel
from ..storage import PathLike, replacing
from .pictures import COLOURS, colour_range

_PLY_TYPES = {"<f8": "double", "<f4": "float", "u1": "uchar"}
_VERTEX = [
    *((name, "<f8") for name in "xyz"),
    *((name, "u1") for name in ("red", "green", "blue")),
    ("log_density", "<f4"),
]


def write_ply(path: PathLike, model: ScoreModel | Distribution, *, condition: Any = None) -> None:
    """Write the model's mesh, with a colour and a `log_density` at each vertex, atomically.

    Vertices keep their numbers. Each gets the mean density of its faces, or NaN if it is off the
    surface.
    """
    mesh = model.domain
    if not isinstance(mesh, Mesh):
        raise ValueError(f"a PLY file holds a Mesh, and this model is on {mesh!r}")
    corners = mesh.vertices[mesh.faces]
    options = {"condition": condition} if isinstance(model, ScoreModel) else {}
    heights = model.log_prob(corners.mean(1), **options).double().exp()
    masses, weights = (
        mesh.faces.flatten().bincount(each.repeat_interleave(3), len(mesh.vertices))
        for each in (heights * mesh.areas, mesh.areas)
    )
    values = masses / weights
    welded = (weights == 0) & mesh.contains(mesh.vertices, tolerance=1e-4)
    values[welded] = mesh.interpolate(values, mesh.vertices[welded]).clamp(min=0)
    values = values.log()

    scale = matplotlib.colors.Normalize(*colour_range(values[values.isfinite()]))
    colours = matplotlib.colormaps[COLOURS](scale(values.nan_to_num(-1e9, 0, -1e9)), bytes=True)
    vertices = np.rec.fromarrays([*mesh.vertices.T, *np.transpose(colours)[:3], values], _VERTEX)
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces.numpy()
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property {_PLY_TYPES[kind]} {name}" for name, kind in _VERTEX),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices\nend_header\n",
    ]
    with replacing(path) as file:  # trimesh would round a survey's coordinates to float32
        file.write("\n".join(header).encode() + vertices.tobytes() + faces.tobytes())

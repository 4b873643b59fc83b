"""Vertices and faces from a mesh file.

trimesh cuts polygons into fans, which is wrong for concave ones, and renumbers the vertices of a
textured OBJ. So the two plain text formats are split here, and a PLY's polygons are taken uncut.
"""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import require_size

_KINDS = ("obj", "ply", "stl", "off", "glb")
_MOST_BYTES = 2**30


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, Any]:
    """The vertices in the file's own order, and the corners of each face."""
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no mesh file at {path}")
    if (kind := path.suffix[1:].lower()) not in _KINDS:
        raise ValueError(f"{path} must end in one of .{', .'.join(_KINDS)}")
    require_size(path, _MOST_BYTES, "a mesh", "; simplify it first")
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        vertices, faces = _OWN[kind](content) if kind in _OWN else _by_trimesh(content, kind)
        vertices = np.array(vertices, dtype=float)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise ValueError(f"{path} is damaged, or is not a mesh file ({error!r})") from error
    if not len(vertices):
        raise ValueError(f"{path} is empty or damaged: no vertex could be read")
    if not len(faces):
        raise ValueError(f"{path} is a point cloud, with no faces; reconstruct its surface first")
    return vertices, faces


def _lines(content: bytes) -> list[list[bytes]]:
    joined = content.replace(b"\\\r\n", b" ").replace(b"\\\n", b" ")
    return [words for line in joined.splitlines() if (words := line.partition(b"#")[0].split())]


def _obj(content: bytes) -> tuple[Any, Any]:
    vertices, faces = [], []
    for key, *words in _lines(content):
        if key == b"v":
            vertices.append([*map(float, words[:3])])
        elif key == b"f":  # a negative number counts back from the latest vertex
            numbers = (int(word.partition(b"/")[0]) for word in words)
            faces.append([n + len(vertices) if n < 0 else n - 1 for n in numbers])
    return vertices, faces


def _off(content: bytes) -> tuple[Any, Any]:
    counts, *lines = _lines(content.partition(b"OFF")[2])
    vertex_count, face_count = map(int, counts[:2])
    rows = lines[vertex_count : vertex_count + face_count]
    if len(rows) < face_count or any(len(row) <= int(row[0]) for row in rows):
        raise EOFError(f"it ends before its {face_count} faces do")
    vertices = [[*map(float, line[:3])] for line in lines[:vertex_count]]
    return vertices, [[*map(int, row[1 : 1 + int(row[0])])] for row in rows]


_OWN = {"obj": _obj, "off": _off}


def _by_trimesh(content: bytes, kind: str) -> tuple[Any, Any]:
    import trimesh  # slow to import

    options: dict[str, Any] = {"process": False, "skip_materials": True, "fix_texture": False}
    parts: list[Any] = trimesh.load_scene(io.BytesIO(content), kind, **options).dump()
    surfaces = [part for part in parts if len(getattr(part, "faces", ()))]
    if not surfaces:
        return parts[0].vertices if parts else [], []
    if kind != "ply":
        return trimesh.util.append_faces(
            [s.vertices for s in surfaces], [s.faces for s in surfaces]
        )
    raw = surfaces[0].metadata["_ply_raw"]["face"]
    faces = raw["data"][next(name for name in raw["properties"] if name.startswith("vertex_ind"))]
    if len(faces) < raw["length"]:
        raise EOFError(f"it ends before its {raw['length']} faces do")
    return surfaces[0].vertices, faces["f1"] if faces.dtype.names else faces

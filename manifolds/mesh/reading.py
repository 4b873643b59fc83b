"""Vertices and triangles from a mesh file."""

import io
import os
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

_KINDS = ("obj", "ply", "stl", "off", "glb")
_FACE_COUNTS = {"ply": rb"element face\s+(\d+)", "off": rb"OFF\s+(?:#.*\s+)*\d+\s+(\d+)"}


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices in the file's own order, and its faces cut into triangles."""
    import trimesh  # slow to import

    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no mesh file at {path}")
    if (kind := path.suffix[1:].lower()) not in _KINDS:
        raise ValueError(f"{path} must end in one of .{', .'.join(_KINDS)}")
    content = path.read_bytes()
    try:
        file = io.BytesIO(_bare_obj(content) if kind == "obj" else content)
        scene = trimesh.load_scene(
            file, kind, process=False, maintain_order=True, skip_materials=True, fix_texture=False
        )
        parts = scene.dump()
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise ValueError(f"{path} is damaged, or is not a mesh file ({error!r})") from error
    surfaces = [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]
    promised = re.search(_FACE_COUNTS[kind], content[:4096]) if kind in _FACE_COUNTS else None
    if not parts or (promised and sum(len(part.faces) for part in surfaces) < int(promised[1])):
        raise ValueError(f"{path} is empty, damaged or cut short")
    if not surfaces:
        raise ValueError(f"{path} is a point cloud, with no faces; reconstruct its surface first")
    vertices, faces = trimesh.util.append_faces(
        *zip(*((p.vertices, p.faces) for p in surfaces), strict=True)
    )
    return np.array(vertices), np.array(faces)


def _bare_obj(content: bytes) -> bytes:
    """Just the vertices and faces. Given textures or materials, trimesh renumbers the vertices."""
    vertices, faces = [], []
    for line in re.sub(rb"\\\r?\n", b" ", content.removeprefix(b"\xef\xbb\xbf")).splitlines():
        key, *words = line.partition(b"#")[0].split() or [b""]
        if key == b"v":
            vertices.append(b"v %r %r %r" % tuple(map(float, words[:3])))
        elif key == b"f":
            numbers = [int(word.partition(b"/")[0]) for word in words]
            # A negative number counts back from the latest vertex.
            first, *rest = (n + len(vertices) + 1 if n < 0 else n for n in numbers)
            faces += [b"f %d %d %d" % (first, *pair) for pair in pairwise(rest)]
    return b"\n".join([*vertices, *faces])

"""The eigenpairs of a mesh's Laplace-Beltrami operator, cached on disk by the mesh's content."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy import linalg, sparse

from .triangles import Triangles

_MOST_VALUES = 2**27  # vertices x eigenfunctions; the solver needs about 32 bytes for each
_DENSE_VERTICES = 800
_SPARE = 8  # so that the solver does not skip one of several equal eigenvalues at the end


def eigenpairs(triangles: Triangles, count: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest `k` eigenvalues, and the eigenfunctions' values at each of `count` vertices."""
    import pooch  # slow to import

    used, faces = np.unique(triangles.faces.numpy(), return_inverse=True)
    if k > (most := most_eigenpairs(len(used))):
        raise ValueError(f"a mesh of {len(used)} vertices gives at most {most} eigenpairs, not {k}")
    content = hashlib.sha256(faces.tobytes() + triangles.corners.numpy().tobytes()).hexdigest()
    folder = Path(os.environ.get("GEODIFF_CACHE") or pooch.os_cache("geodiff")) / "spectra"
    path, pairs = folder / f"{content}.safetensors", {"values": np.empty(0)}
    with suppress(OSError, safetensors.SafetensorError):
        pairs = safetensors.numpy.load_file(path)
    if len(pairs["values"]) < k:
        pairs = _solve(*stiffness_and_mass(triangles, faces.reshape(-1, 3)), k)
        with suppress(OSError):  # a cache that cannot be written only costs time
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f".{uuid.uuid4().hex}.partial"
            partial.write_bytes(safetensors.numpy.save(pairs))
            partial.replace(path)
    functions = np.zeros((count, k))
    functions[used] = pairs["functions"][:, :k]
    return pairs["values"][:k], functions


def most_eigenpairs(vertices: int) -> int:
    return min(vertices, _MOST_VALUES // vertices)


def stiffness_and_mass(
    triangles: Triangles, faces: np.ndarray
) -> tuple[sparse.csc_array, np.ndarray]:
    """Linear finite elements: the cotangent matrix, and a third of each face for each corner."""
    slopes, areas = triangles.slopes, triangles.areas
    entries = (slopes @ slopes.mT * areas[:, None, None]).flatten().numpy()
    places = faces.repeat(3, 1).ravel(), np.tile(faces, 3).ravel()
    return sparse.csc_array((entries, places)), np.bincount(
        faces.ravel(), areas.numpy().repeat(3)
    ) / 3


def _solve(stiffness: sparse.csc_array, mass: np.ndarray, k: int) -> dict[str, np.ndarray]:
    n, area = len(mass), mass.sum()
    # Inverting the shifted operator brings the lowest modes to the top, whatever the slivers.
    shifted, root = stiffness + sparse.diags_array(mass / area), np.sqrt(mass / area)
    if n <= max(_DENSE_VERTICES, 4 * (k + _SPARE)):
        inverse = root[:, None] * linalg.solve(shifted.toarray(), np.diag(root), assume_a="pos")
        tops, vectors = linalg.eigh(inverse, subset_by_index=(n - k, n - 1))
    else:
        factors = sparse.linalg.splu(
            shifted.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        operator = sparse.linalg.LinearOperator((n, n), lambda v: root * factors.solve(root * v))
        start = np.random.default_rng(0).normal(size=n)
        tops, vectors = sparse.linalg.eigsh(operator, k + _SPARE, v0=start, tol=1e-12)
    order = (-tops).argsort()[:k]
    functions = vectors[:, order] / np.sqrt(mass)[:, None]
    functions *= np.sign(functions[np.abs(functions).argmax(0), np.arange(k)])
    values = 1 / tops[order] - 1
    return {
        "values": np.where(values > 1e-7, values, 0) / area,
        "functions": np.ascontiguousarray(functions),
    }

"""The published benchmark sets by name: from `$GEODIFF_DATA`, or downloaded once and verified."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Sphere, Torus
from ..repeats import first_copies, is_discrete, is_first, is_heavy, row_hashes
from .points import read_points

_EARTH_SOURCE = (
    "https://raw.githubusercontent.com/oxcsml/riemannian-score-sde/"
    "b35b739464ca8264e418e400301f5f45cb7a16b3/data/"
)
_RNA_SOURCE = (
    "https://raw.githubusercontent.com/vislearn/FFF/"
    "02db8ec7e1a8cf87bd311893e1a24f4b0eb646d8/fff/data/raw_data/torus/"
)
_EARTH_FILES = {
    "volcano": "volerup.csv",
    "earthquake": "quakes_all.csv",
    "flood": "flood.csv",
    "fire": "fire.csv",
}
_SHA256 = {
    "volerup.csv": "f7bbaf32a412f5fe82350f48e0c55100be260803969c16557343f687fd0593fc",
    "quakes_all.csv": "3e5e1a10fb2faf1899106264289334037d039f00f5265d13dad388a93d8ff2f7",
    "flood.csv": "ffb1e3182c3053afcdeceec4727c262a29da10255d20747c08144da5b0963486",
    "fire.csv": "c5c6c9490b1d8c58ba9eb78d9e2f82d1c1e62694ca5cff917c54600d3d83f459",
    "rna.tsv": "189183ca25bd45c8a7578d3c1cd8a555b5139bb1ab0ac1a0bd25672be19badf7",
}


def earth(name: str) -> Tensor:
    """Events on `Sphere(2)`.

    "volcano" and "earthquake" are published by NOAA's NGDC, "flood" by the Dartmouth Flood
    Observatory and "fire" by NASA's FIRMS.
    """
    if name.lower() not in _EARTH_FILES:
        raise ValueError(f"the Earth sets are {list(_EARTH_FILES)}, got {name!r}")
    return read_points(_fetch("earth", _EARTH_FILES[name.lower()], _EARTH_SOURCE), Sphere(2))


def rna() -> Tensor:
    """Seven torsion angles of 9,478 RNA residues from the RCSB PDB, on `Torus(7)`.

    Two columns are not the true epsilon and zeta: it is a benchmark, not chemistry.
    """
    path = _fetch("torus", "rna.tsv", _RNA_SOURCE)
    return read_points(path, Torus(7), columns=range(2, 9), degrees=True)


def split(points: Tensor, seed: int, *, recurring: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """A random 80/10/10 split for training, validation and test.

    All copies of a row go to one part, and to training if they are very many. With `recurring`
    they fall where they may, as in the literature's protocol; and so they do in discrete data.
    """
    firsts = first_copies(row_hashes(points))
    if recurring or is_discrete(firsts, points.cpu()):
        firsts = torch.arange(len(points))
    distinct = is_first(firsts).nonzero()[:, 0]
    order = distinct[np.random.default_rng(seed).permutation(len(distinct))]
    copies = firsts.bincount()[order]
    order = order[(~is_heavy(copies, copies.median())).argsort(stable=True)]
    ranks = torch.empty_like(firsts).index_put_((order,), torch.arange(len(order)))[firsts]
    cuts = [int((ranks < len(order) * tenths // 10).sum()) for tenths in (8, 9)]
    train, validation, test = points[ranks.argsort(stable=True)].tensor_split(cuts)
    return train, validation, test


def _fetch(folder: str, file: str, source: str) -> Path:
    import pooch  # slow to import, and only these sets need it

    root = os.environ.get("GEODIFF_DATA")
    if root and (local := Path(root, folder, file)).is_file():
        if pooch.file_hash(str(local)) != _SHA256[file]:
            raise ValueError(f"{local} is not the published file; read_points reads your own")
        return local
    try:
        return Path(pooch.retrieve(source + file, _SHA256[file], file, pooch.os_cache("geodiff")))
    except OSError as error:
        raise OSError(
            f"cannot download {source + file}; put it at $GEODIFF_DATA/{folder}/{file}"
        ) from error

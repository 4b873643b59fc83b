"""Known densities on the meshes in $GEODIFF_DATA/mesh, and the cost of large meshes."""

import os
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh
from common import OPTIONS, agreement, entropy, nll, print_rivals, run_rows, timed_fit
from ripples import Rippled
from scipy import sparse

import geodiff as gd
from geodiff.data.distributions import VertexDensity
from geodiff.metrics.kernel_sums import by_blocks, by_keops

FOLDER = Path(os.environ.get("GEODIFF_DATA", ".")) / "mesh"


def mode(k: int) -> VertexDensity:
    mesh = gd.Mesh.from_file(FOLDER / "spot.obj")
    return VertexDensity(
        mesh, mesh.spectrum(k + 1).eigenfunctions(mesh.vertices)[:, k].clamp(min=0)
    )


def hand() -> VertexDensity:
    """Unequal patches at the hand's far ends, by distance along edges: the next finger is bare."""
    mesh = gd.Mesh.from_file(FOLDER / "hand.obj")
    sources = mesh.spectrum(6).eigenfunctions(mesh.vertices)[:, [1, 3, 5]].abs().argmax(0)
    edges = mesh.faces[:, [0, 1, 1, 2, 2, 0]].view(-1, 2).numpy()
    lengths = mesh.vertices[edges].diff(dim=1).norm(dim=2)[:, 0].numpy()
    distances = sparse.csgraph.dijkstra(
        sparse.csr_array((lengths, edges.T)), False, sources.numpy()
    )
    widths = np.array([[0.05], [0.12], [0.08]]) * mesh.volume**0.5
    return VertexDensity(mesh, np.array([6, 1, 2]) @ np.exp(-((distances / widths) ** 2) / 2))


DENSITIES = {f"spot-{k}": partial(mode, k) for k in (10, 50, 100)} | {
    "rippled-spot": lambda: Rippled(mode(10)),
    "hand": hand,
    "rippled-hand": lambda: Rippled(hand()),
}


def density(name: str) -> None:
    truth = DENSITIES[name]()
    mesh, data, test = truth.domain, truth.sample(300_000, seed=0), truth.sample(4000, seed=1)
    floor = entropy(truth, test)
    print_rivals(name, mesh, data, test, floor)
    if OPTIONS.rivals:
        return
    model = gd.ScoreModel(mesh)
    seconds = timed_fit(model, data)
    x = model.sample(100_000, seed=0)
    off = (mesh.project(x.double()) - x).norm(dim=1).max() / mesh.volume**0.5
    print(
        f"{name}: KL {nll(model, test) - floor:.3f} in {seconds:.0f} s, "
        f"off the surface by {off:.0e}, {agreement(model, x, 20_000)}",
        flush=True,
    )


def files() -> None:
    for path in sorted(FOLDER.iterdir()):
        mesh = gd.Mesh.from_file(path)
        centres = mesh.sample_uniform(3, generator=torch.Generator().manual_seed(0))
        truth = gd.distributions.Bumps(mesh, centres, 0.05 * mesh.volume**0.5, [3, 2, 1])
        model, test = gd.ScoreModel(mesh), truth.sample(1000, seed=1)
        timed_fit(model, truth.sample(20_000, seed=0), seconds=10)
        kl = (truth.log_prob(test) - model.log_prob(test)).mean()
        on = mesh.contains(model.sample(1000, seed=0), tolerance=1e-5).sum()
        print(f"{path.name}, {mesh}: KL {kl:.3f} in 10 s, {on} of 1000 samples on it", flush=True)


def sizes() -> None:
    for faces in (5000, 50_000, 500_000):
        sections = round((faces / 5) ** 0.5)
        ring = trimesh.creation.torus(1, 0.4, round(faces / 2 / sections), sections)
        ring.vertices *= 1 + 0.05 * np.sin(7 * ring.vertices[:, :1])
        with tempfile.TemporaryDirectory() as folder:
            ring.export(path := Path(folder) / "ring.stl")
            os.environ["GEODIFF_CACHE"], started = folder, time.perf_counter()
            mesh = gd.Mesh.from_file(path)
            model, data = gd.ScoreModel(mesh), mesh.sample_uniform(20_000)
            model.calibrate(data)
            set_up = time.perf_counter() - started
            history = gd.fit(model, data, steps=300, validation=0, progress=False, device="cpu")
            step = (history.seconds[-1] - history.seconds[1]) / (300 - history.steps[1])
            spectrum = timed(mesh.spectrum, 32)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{len(mesh.faces)} faces: set-up {set_up:.1f} s, a step {1000 * step:.0f} ms, "
            f"32 eigenpairs {spectrum:.1f} s, peak {peak:.1f} GB",
            flush=True,
        )


def timed(function: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def pairs() -> None:
    """KeOps against the alternatives, once it has compiled. It is given the easier search."""
    from pykeops.torch import LazyTensor

    mesh, rates = gd.Mesh.from_file(FOLDER / "spot.obj"), torch.tensor([-2.0, -30, -500])
    x, y = mesh.sample_uniform(60_000).view(2, -1, 3)
    centroids, spectrum = mesh.vertices[mesh.faces].mean(1).float(), mesh.spectrum(128)

    def nearest_centroids(x: torch.Tensor) -> None:
        LazyTensor(x[:, None]).sqdist(LazyTensor(centroids[None])).argKmin(8, dim=1)

    def spectral_sum(x: torch.Tensor) -> None:
        left, right = (spectrum.eigenfunctions(each).contiguous() for each in (x, y[:10_000]))
        (LazyTensor(left[:, None]) | LazyTensor(right[None])).sum(1)

    jobs = {
        "locating 30,000 points": (nearest_centroids, mesh.locate),
        "spectral sum, 30,000 x 10,000": (
            spectral_sum,
            lambda x: mesh.heat_kernel.mean(x, y[:10_000], 0.3),
        ),
        "Gaussian sum, 30,000 x 30,000": (
            lambda x: by_keops(x, y, rates),
            lambda x: by_blocks(x, y, rates),
        ),
    }
    for name, ways in jobs.items():
        first, *_ = (timed(way, x[:10]) for way in ways)
        keops, other = (timed(way, x) for way in ways)
        print(
            f"{name}: KeOps {keops:.2f} s (first call {first:.1f} s), the other {other:.2f} s",
            flush=True,
        )


ROWS = {name: partial(density, name) for name in DENSITIES}

if __name__ == "__main__":
    run_rows(__doc__, ROWS, {part.__name__: part for part in (files, sizes, pairs)})

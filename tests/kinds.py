"""A tiny model of every kind, with data, for the tests that must hold for all of them."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from shapes import icosphere
from truth import blobs, seeded

import geodiff as gd

POINTS, PIXELS = {"width": 8, "depth": 1, "grid_slots": 64}, {"widths": (4, 4)}
OPTIONS = {"batch_size": 4, "learning_rate": 1e-3, "progress": False, "device": "cpu"}
PICTURES, PLANE = gd.Euclidean(1, 8, 8), gd.Euclidean(2)


def short_walk():
    return gd.RandomWalk(sigma_max=0.3, steps=2, stop_early=False)


def points(domain, **parts):
    model = gd.ScoreModel(domain, **{"network": POINTS} | parts)
    data = domain.project(0.4 + 0.3 * torch.randn(60, *domain.shape, generator=seeded()))
    given = None
    if isinstance(model.condition, gd.Classes):
        given = torch.arange(60) % 2
    elif model.condition:
        given = torch.randn(60, model.condition.size, generator=seeded(1))
    return model, data, given


def pictures(domain=PICTURES, **parts):
    model = gd.ScoreModel(domain, **{"network": PIXELS} | parts)
    return model, blobs(20, 1, 8), blobs(20, 1, 8, seed=1) if model.condition else None


def _latent():
    model, data, _ = pictures(autoencoder=gd.nn.SmallAutoencoder(1, factor=2, width=8))
    data = data.mean((2, 3), keepdim=True) + 0.02 * data  # plain enough to learn in a few steps
    gd.fit_autoencoder(model, data, steps=40, learning_rate=0.01, progress=False, device="cpu")
    return model, data, None


KINDS = {
    "sphere": lambda: points(gd.Sphere(2)),
    "torus, classes": lambda: points(gd.Torus(2), condition=gd.Classes(2, dropout=0.2)),
    "rotations": lambda: points(gd.Rotations()),
    "hyperbolic": lambda: points(gd.PoincareBall(2)),
    "product": lambda: points(gd.Product(gd.Sphere(2), PLANE), condition=gd.Vector(1)),
    "region": lambda: points(gd.Annulus(0.25, 1), sde=short_walk()),
    "mesh": lambda: points(icosphere(1)),
    "implicit loss": lambda: points(gd.Sphere(2), loss=gd.ImplicitScoreMatching(scaler=True)),
    "constrained loss": lambda: points(gd.Box(0, [1, 1]), loss=gd.ConstrainedScoreMatching()),
    "SO2": lambda: points(PLANE, symmetry=gd.SO2(), network=None),
    **{
        way: lambda way=way: points(PLANE, symmetry=gd.Cyclic(3), by=way)
        for way in ("frames", "frames_at_sampling", "augmentation", "regulariser")
    },
    "network": lambda: pictures(symmetry=gd.Cyclic(4)),
    "tied": lambda: pictures(symmetry=gd.Flip(), by="tied"),
    "reflected pixels": lambda: pictures(gd.Box(0, 1, shape=(1, 8, 8))),
    "bridge, dice loss": lambda: pictures(sde=gd.Bridge(), loss=gd.DiceScoreMatching()),
    "self-conditioned": lambda: pictures(network=PIXELS | {"self_conditioning": True}),
    "latent": _latent,
}


def fit(kind, steps=4, **options):
    model, data, given = KINDS[kind]()
    gd.fit(model, data, condition=given, steps=steps, **OPTIONS | options)
    return model, data, given


def draw(model, given):
    return model.sample(3, condition=None if given is None else given[0], steps=3, seed=0)


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def run_program(name, *arguments, processes=1):
    """Run one of `programs`, and return what it prints."""
    tests = Path(__file__).parent
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    paths = [str(tests), str(tests.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    result = subprocess.run(
        [sys.executable, *launcher * (processes > 1), tests / "programs" / name, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout

"""The runs behind the files in data/released, which the released geodiff wrote.

`python tests/released.py FOLDER` writes them with whichever geodiff is imported. Files of a release
are never written again.
"""

import json
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import safetensors.torch
from kinds import OPTIONS, PLANE, _latent, pictures, points
from shapes import icosphere

import geodiff as gd
from geodiff.planning import Planner, Scene

MODELS = {
    "region": lambda: points(gd.Annulus(0.25, 1), condition=gd.Classes(2, dropout=0.2)),
    "mesh": lambda: points(icosphere(1)),
    "product": lambda: points(gd.Product(gd.Sphere(2), PLANE), condition=gd.Vector(1)),
    "poincare": lambda: points(gd.PoincareBall(2)),
    "so3": lambda: points(
        gd.Euclidean(3), symmetry=gd.SO3(), condition=gd.Vector(3, turns=True), network={"width": 8}
    ),
    "regulariser": lambda: points(PLANE, symmetry=gd.Cyclic(3), by="regulariser"),
    "bridge": lambda: pictures(sde=gd.Bridge(), symmetry=gd.Flip()),
    "latent": _latent,
}
INTERRUPTED, STEPS = ("region", "product", "regulariser", "bridge"), 40
PLANNERS = {"modes": {"width": 8}, "waypoints": {"widths": (8, 8)}, "reflected": {"widths": (8, 8)}}
PACKAGES = "data groups images manifolds metrics nn planning plot sampling sde symmetry training"


def results(model, data, condition):
    """Seeded samples and, where there is one, the score at some of the data."""
    given = None if condition is None else condition[:3]
    sampler = "multistep" if model.sde.gaussian else "heun"
    count = 3 if given is None else None
    found = {"samples": model.sample(count, condition=given, sampler=sampler, steps=12, seed=0)}
    if not model.latents:
        low, high = model.sigma_range
        found["score"] = model.score(data[:3], (low * high) ** 0.5, condition=given)
    return found


def paths(planner):
    return planner.plan((-0.85, -0.8), (0.9, 0.75), 2, avoid=None, steps=6, seed=0).paths


def write(folder):
    tensors = {}
    for name, build in MODELS.items():
        model, data, condition = build()
        options = OPTIONS | {"condition": condition, "steps": STEPS}
        if name in INTERRUPTED:
            with suppress(KeyboardInterrupt):
                stop = {"callback": lambda history: signal.raise_signal(signal.SIGINT)}
                gd.fit(model, data, checkpoint=folder, **stop, **options)
            (folder / "checkpoint.safetensors").rename(folder / f"{name}.checkpoint.safetensors")
            model = build()[0]
        gd.fit(model, data, **options)
        model.save(folder / f"{name}.safetensors")
        kept = results(model, data, condition) | {"data": data, "condition": condition}
        tensors |= {f"{name} {k}": v.contiguous() for k, v in kept.items() if v is not None}
    for method, network in PLANNERS.items():
        planner = Planner(Scene.example(), method=method, network=network)
        planner.fit(steps=12, batch_size=8, progress=False, device="cpu")
        planner.save(folder / f"{method}.safetensors")
        tensors[f"{method} paths"] = paths(planner).contiguous()
    Scene.example().save(folder / "scene.json")
    safetensors.torch.save_file(tensors, folder / "expected.safetensors")
    packages = ["geodiff", *(f"geodiff.{name}" for name in PACKAGES.split())]
    names = {package: " ".join(import_module(package).__all__) for package in packages}
    (folder / "names.json").write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))

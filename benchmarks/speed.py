"""The time of each call that users make, on a small and a large input."""

import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from common import print_machine, timed_fit

import geodiff as gd


def show(label: str, call: Callable[..., Any], *arguments: Any) -> Any:
    started = time.perf_counter()
    result = call(*arguments)
    print(f"  {label}: {time.perf_counter() - started:.3f} s", flush=True)
    return result


print_machine()
folder = tempfile.TemporaryDirectory()
file, table = Path(folder.name, "model.safetensors"), Path(folder.name, "points.csv")
ball = trimesh.creation.icosphere(4)
for domain in (
    gd.Sphere(2),
    gd.Torus(7),
    gd.Euclidean(32),
    gd.Rotations(),
    gd.Annulus(0.25, 1),
    gd.Constrained(gd.Sphere(2), lambda x: -x[:, 2]),
    gd.Mesh(np.array(ball.vertices), np.array(ball.faces)),
):
    print(domain)
    centres = domain.project(
        torch.randn(4, *domain.shape, generator=torch.Generator().manual_seed(0))
    )
    kind = gd.distributions.KernelMixture if domain.has_exact_kernel else gd.distributions.Bumps
    law = kind(domain, centres, 0.2)
    model = gd.ScoreModel(domain)
    print(f"  fit, 300 steps: {timed_fit(model, law.sample(20_000, seed=0), steps=300):.1f} s")
    for n in (10, 10_000):
        points = show(f"sample {n}", model.sample, n)
        show(f"log_prob {n}", model.log_prob, points)
    show("save", model.save, file)
    show("load", partial(gd.load, domain=domain if domain.settings() is None else None), file)
    show("write_points 100,000", gd.write_points, table, law.sample(100_000), domain)
    show("read_points 100,000", gd.read_points, table, domain)
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB on Linux")

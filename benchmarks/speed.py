"""The time of each call that users make, on a small and a large input."""

import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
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
for domain in (gd.Sphere(2), gd.Torus(7), gd.Euclidean(32)):
    print(domain)
    centres = torch.randn(4, *domain.shape, generator=torch.Generator().manual_seed(0))
    law = gd.distributions.KernelMixture(domain, domain.project(centres), 0.2)
    model = gd.ScoreModel(domain)
    print(f"  fit, 300 steps: {timed_fit(model, law.sample(20_000, seed=0), steps=300):.1f} s")
    for n in (10, 10_000):
        points = show(f"sample {n}", model.sample, n)
        show(f"log_prob {n}", model.log_prob, points)
    show("save", model.save, file)
    show("load", gd.load, file)
    show("write_points 100,000", gd.write_points, table, law.sample(100_000), domain)
    show("read_points 100,000", gd.read_points, table, domain)
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB on Linux")

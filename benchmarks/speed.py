"""The time of each call that users make, small and large, beside the network's own passes."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from common import print_machine
from torch import Tensor

import geodiff as gd
from geodiff.planning import Planner, Scene


def icosphere() -> gd.Mesh:
    ball = trimesh.creation.icosphere(4)
    return gd.Mesh(np.array(ball.vertices), np.array(ball.faces))


DOMAINS = {
    "Sphere(2)": lambda: gd.Sphere(2),
    "Torus(7)": lambda: gd.Torus(7),
    "Euclidean(32)": lambda: gd.Euclidean(32),
    "Rotations": gd.Rotations,
    "Box": lambda: gd.Box([-1, -1], [1, 2]),
    "Product": lambda: gd.Product(gd.Sphere(2), gd.Torus(1)),
    "EmbeddedTorus": lambda: gd.EmbeddedTorus(1, 0.4),
    "ZeroSet": lambda: gd.ZeroSet(lambda x: (x**4).sum(-1) - 1, [-1.2] * 3, 1.2),
    "Stiefel": lambda: gd.Stiefel(4, 2),
    "PoincareBall": lambda: gd.PoincareBall(2),
    "PositiveDefinite": lambda: gd.PositiveDefinite(2),
    "Ball(3)": lambda: gd.Ball(3),
    "Annulus": lambda: gd.Annulus(0.25, 1),
    "Simplex(2)": lambda: gd.Simplex(2),
    "Polytope": lambda: gd.Polytope([[-1, 0], [0, -1], [1, 3]], [0, 0, 3]),
    "Polygon": lambda: gd.Polygon([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]),
    "Constrained": lambda: gd.Constrained(gd.Sphere(2), lambda x: -x[:, 2]),
    "Mesh": icosphere,
}
OTHERS = ("images", "bridge", "planner")
COLUMNS = (
    "Build s, set-up s, step ms, 2 x sample s, 2 x log_prob s, save and load ms, peak GB. "
    "In brackets: over the floor"
)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    result = call()
    wait()
    return time.perf_counter() - started, result


class Floor:
    """Notes what the network is given, to time those passes alone."""

    def __init__(self, network: torch.nn.Module) -> None:
        self.network, self.calls = network, {}

    def __enter__(self) -> "Floor":
        self.hook = self.network.register_forward_pre_hook(self._note)
        return self

    def __exit__(self, *error: object) -> None:
        self.hook.remove()

    def _note(self, network: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        kind = len(inputs[0]).bit_length(), torch.is_grad_enabled(), inputs[0].requires_grad
        first = self.calls.setdefault(kind, [[each.detach() for each in inputs], 0])
        first[1] += len(inputs[0]) / len(first[0][0])

    def seconds(self, directions: int = 0) -> float:
        """Of all those calls; each with the backward passes of training or of a divergence."""
        total = 0.0
        for (_, tracked, of_input), (inputs, count) in [*self.calls.items()]:
            x = inputs[0].requires_grad_(of_input)
            wanted = [x] if of_input else [p for p in self.network.parameters() if p.requires_grad]

            def passes(inputs=inputs, tracked=tracked, wanted=wanted) -> None:
                with torch.set_grad_enabled(tracked):
                    output = self.network.forward(*inputs)
                for _ in range(tracked * max(directions, 1)):
                    torch.autograd.grad(output, wanted, output.detach(), retain_graph=True)

            passes()  # untimed, to warm the caches
            total += count * np.mean([timed(passes)[0] for _ in range(min(round(count) + 2, 15))])
        return total


def beside_floor(model: gd.ScoreModel, call: Callable[[], Any], directions: int = 0) -> str:
    """The middle one of three calls, each with its floor timed straight after."""
    times, ratios = [], []
    while len(times) < 3 and sum(times) < 6:
        with Floor(model.network) as floor:
            times.append(timed(call)[0])
        ratios.append(times[-1] / floor.seconds(directions))
    return f"{np.median(times):.2g} ({np.median(ratios):.2f})"


def training(model: gd.ScoreModel, fit: Callable[..., gd.History], steps: int) -> list[str]:
    """The set-up, and a step once the run is in its stride, with its share of the checks.

    The machine's pace drifts, so each stretch between two checks is followed by its own floor.
    """
    floor, spans, floors, marks = Floor(model.network), [], [], [time.perf_counter()]

    def mark(history: gd.History) -> None:
        spans.append(time.perf_counter() - marks[-1])
        floors.append(floor.seconds())
        floor.calls.clear()
        marks.append(time.perf_counter())

    with floor:
        checks = fit(steps=steps, callback=mark, progress=False).steps
    step = sum(spans[1:]) / (checks[-1] - checks[0])
    ratio = sum(spans[1:]) / sum(floors[1:])
    return [f"{spans[0] - checks[0] * step:.1f}", f"{1000 * step:.0f} ({ratio:.2f})"]


def stored(thing: Any, **own: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        saving, loading = timed(lambda: thing.save(path))[0], timed(lambda: gd.load(path, **own))[0]
    return f"{1000 * saving:.0f}, {1000 * loading:.0f}"


def points(name: str) -> list[str]:
    building, model = timed(lambda: gd.ScoreModel(DOMAINS[name]()))
    domain, generator = model.domain, torch.Generator().manual_seed(7)
    if domain.compact:
        centres = domain.sample_uniform(5, generator=generator)
    else:
        centres = domain.project(0.3 * torch.randn(5, *domain.shape, generator=generator))
        centres += torch.eye(2) if name == "PositiveDefinite" else 0
    data = domain.walk(torch.cat([centres] * 6000), 0.2, 2, generator=generator)
    cells = [f"{building:.2f}", *training(model, lambda **how: gd.fit(model, data, **how), 300)]
    cells += [beside_floor(model, lambda n=n: model.sample(n, seed=0)) for n in (10, 10_000)]
    sizes = (10, 10_000 if name == "Sphere(2)" else 2000)
    cells += [beside_floor(model, lambda n=n: model.log_prob(data[:n]), domain.dim) for n in sizes]
    return [*cells, stored(model, **{"domain": domain} if domain.settings() is None else {})]


def pictures(bridge: bool) -> list[str]:
    generator = torch.Generator().manual_seed(7)
    data = torch.nn.functional.interpolate(torch.rand(300, 3, 8, 8, generator=generator), 40)
    given, sde = (data.roll(2, 2), gd.Bridge()) if bridge else (None, None)
    domain = gd.Euclidean(3, 40, 40)
    building, model = timed(lambda: gd.ScoreModel(domain, sde=sde, symmetry=gd.Cyclic(4)))
    cells = training(model, lambda **how: gd.fit(model, data, condition=given, **how), 75)
    one = None if given is None else given[0]
    cells += [beside_floor(model, lambda n=n: model.sample(n, condition=one)) for n in (1, 64)]
    cells += [beside_floor(model, lambda: model.log_prob(data[0], condition=one, probes=8), 8), ""]
    return [f"{building:.2f}", *cells, stored(model)]


def planner() -> list[str]:
    scene = Scene.random(seed=7)
    building, planner = timed(lambda: Planner(scene.fixed))
    cells, ends = training(planner.model, planner.fit, 300), scene.sample_free(2, seed=7)
    for n in (10, 1000):
        cells.append(beside_floor(planner.model, lambda n=n: planner.plan(*ends, n, scene=scene)))
    return [f"{building:.2f}", *cells, "", "", stored(planner)]


def import_time(module: str) -> float:
    """With its bytecode cached, as that of an installed package is."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", f"import {module}"]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return min(timed(lambda: subprocess.run(command, check=True, env=env))[0] for _ in range(6))


def table_row(name: str) -> str:
    cells = (
        points(name)
        if name in DOMAINS
        else planner()
        if name == "planner"
        else pictures(name == "bridge")
    )
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", nargs="?", choices=[*DOMAINS, *OTHERS], help="by default, every one")
    if row := parser.parse_args().row:
        cells = table_row(row)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in kB
        print(f"{cells} {peak:.1f} |")
    else:
        print_machine()
        print(f"import: torch {import_time('torch'):.2f} s, geodiff {import_time('geodiff'):.2f} s")
        print(COLUMNS, flush=True)
        for row in (*DOMAINS, *OTHERS):  # each in a process of its own, for its peak memory
            subprocess.run([sys.executable, __file__, row], check=True)

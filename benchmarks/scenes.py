"""What the planning benchmarks share: scenes, queries, trained planners, and OMPL."""

import json
import os
import time
from pathlib import Path

import numpy as np
import torch
from ompl import base, geometric, util
from torch import Tensor

import geodiff as gd
from geodiff.planning import Planner, Scene

util.setLogLevel(util.LOG_NONE)
END_ROOM = 0.05  # beyond the margin, as the published queries of circles2d have


def scene_file(name: str) -> Path:
    return Path(os.environ["GEODIFF_DATA"], "planning", f"{name}.json")


def trained(name: str, method: str = "modes", seconds: float | None = None) -> Planner:
    """Fitted on the fixed obstacles, and kept in the working folder for the next benchmark."""
    path = Path(f"{name}_{method}.safetensors")
    if not path.exists():
        started = time.perf_counter()
        planner = Planner(Scene.from_file(scene_file(name)).fixed, method=method)
        planner.fit(seconds=seconds, progress=False, device="cpu")
        planner.save(path)
        print(f"{name}, {method}: fitted in {time.perf_counter() - started:.0f} s", flush=True)
    return gd.load(path)


def queries(name: str, seed: int = 0, n: int = 50) -> Tensor:
    """(n, 2, joints). Seed 0 is for tests alone."""
    if name == "circles2d" and seed == 0:
        listed = json.loads(scene_file("circles2d_queries").read_text())["queries"]
        return torch.tensor([[each["start"], each["goal"]] for each in listed])[:n]
    scene = Scene.from_file(scene_file(name))
    room = END_ROOM if scene.robot.radii.numel() == 1 else END_ROOM / 5
    ends = scene.sample_free(40 * n, clearance=room, seed=seed).view(-1, 2, scene.joints)
    least = json.loads(scene_file(name).read_text())["min_start_goal_distance"]
    return ends[(ends[:, 0] - ends[:, 1]).norm(dim=1) >= least][:n]


def count_routes(paths: Tensor, scene: Scene) -> int:
    """How many ways the paths wind round the obstacles."""
    groups = scene.obstacles, scene.extra
    centres = torch.tensor([shape[0] for each in groups for shape in each.spheres + each.boxes])
    offsets = torch.view_as_complex(paths[:, :, None] - centres)
    turns = (offsets[:, 1:] / offsets[:, :-1]).angle().sum(1) / (2 * torch.pi)
    return len((turns - turns[:1]).round().unique(dim=0)) if len(paths) else 0


class RRTConnect:
    """OMPL's, with its simplification. With two joints, validity is a look-up in a table."""

    def __init__(self, scene: Scene, cells: int = 1024) -> None:
        (low, high), self.joints = (each.tolist() for each in scene.limits), scene.joints
        self.space, bounds = (
            base.RealVectorStateSpace(self.joints),
            base.RealVectorBounds(self.joints),
        )
        for joint in range(self.joints):
            bounds.setLow(joint, low[joint])
            bounds.setHigh(joint, high[joint])
        self.space.setBounds(bounds)
        self.setup = geometric.SimpleSetup(self.space)
        if self.joints == 2:
            axes = [torch.linspace(*ends, cells + 1) for ends in zip(low, high, strict=True)]
            free = (scene.clearance(torch.cartesian_prod(*axes)) >= 0).view(cells + 1, -1).tolist()
            (x0, y0), (dx, dy) = low, (cells / (b - a) for a, b in zip(low, high, strict=True))
            self.setup.setStateValidityChecker(
                lambda q: free[int((q[0] - x0) * dx + 0.5)][int((q[1] - y0) * dy + 0.5)]
            )
        else:
            self.setup.setStateValidityChecker(lambda q: bool(scene.clearance(self._list(q)) >= 0))
        information = self.setup.getSpaceInformation()
        information.setStateValidityCheckingResolution(0.005)
        self.setup.setPlanner(geometric.RRTConnect(information))

    def plan(self, ends: Tensor, seconds: float = 5.0, simplify: bool = True) -> np.ndarray | None:
        states = [self.space.allocState() for _ in ends]
        for state, end in zip(states, ends.tolist(), strict=True):
            for joint, value in enumerate(end):
                state[joint] = value
        self.setup.clear()
        self.setup.setStartAndGoalStates(*states)
        self.setup.solve(seconds)
        if not self.setup.haveExactSolutionPath():
            return None
        if simplify:
            self.setup.simplifySolution()
        return np.array([self._list(q) for q in self.setup.getSolutionPath().getStates()])

    def _list(self, state: object) -> list[float]:
        return [state[joint] for joint in range(self.joints)]

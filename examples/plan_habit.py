"""Shown paths that go round an island anticlockwise, a planner keeps to that. No cost says so."""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure

import geodiff as gd
from geodiff.planning import Disc, Obstacles, Planner, Scene, demonstrate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a .npy array of your own paths, (paths, waypoints, 2)")
parser.add_argument("--paths", type=int, default=4000, help="how many demonstrations")
parser.add_argument("--seconds", type=float, default=15, help="how long to train each planner")
arguments = parser.parse_args()

island, new = Obstacles([((0, 0), 0.3)]), Obstacles([((0, -0.42), 0.1), ((0.05, 0.5), 0.1)])
scene = Scene((-1, -1), (1, 1), island, extra=new, robot=Disc(0.01))


def anticlockwise(paths):
    places = torch.view_as_complex(paths)
    return (places[:, 1:] / places[:, :-1]).angle().sum(1) > 0


any_way = demonstrate(scene.fixed, arguments.paths, seed=0)
one_way = any_way.where(anticlockwise(any_way)[:, None, None], any_way.flip(1))
one_way = np.load(arguments.file) if arguments.file else one_way

figure = Figure((9.5, 9.5), dpi=100, layout="constrained")
lessons = {"any way": any_way, arguments.file or "one way": one_way}
for (name, shown), row in zip(lessons.items(), figure.subplots(2, 2), strict=True):
    planner = Planner(scene.fixed)
    planner.fit(shown, seconds=arguments.seconds)
    for side, ax in zip([-0.8, 0.8], row, strict=True):
        plans = planner.plan((side, 0), (-side, 0), 100, scene=scene, seed=0)
        gd.plot.paths(plans, ax=ax)
        share = anticlockwise(plans.paths).float().mean()
        ax.set_title(f"shown {name}: {share:.0%} anticlockwise")
        print(ax.get_title(), plans)
figure.savefig("plan_habit.png")
print("wrote plan_habit.png")

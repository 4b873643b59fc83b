"""A disc finds many ways past obstacles that its planner never saw (the red ones)."""

import argparse

from matplotlib.figure import Figure

import geodiff as gd
from geodiff.planning import Planner, Scene

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", help="a scene's JSON file")
parser.add_argument("--start", type=float, nargs="+", default=[-0.85, -0.8])
parser.add_argument("--goal", type=float, nargs="+", default=[0.9, 0.75])
parser.add_argument("--seconds", type=float, default=20, help="how long to train")
arguments = parser.parse_args()

scene = Scene.from_file(arguments.scene) if arguments.scene else Scene.example()
planner = Planner(scene.fixed)
planner.fit(seconds=arguments.seconds)

figure = Figure((13, 4.6), dpi=110, layout="constrained")
for avoid, ax in zip([None, "cost", "constraint"], figure.subplots(1, 3), strict=True):
    plans = planner.plan(arguments.start, arguments.goal, 50, scene=scene, avoid=avoid, seed=0)
    gd.plot.paths(plans, ax=ax)
    ax.set_title(f"avoid={avoid!r}: {ax.get_title()}")
print(plans, plans.metrics())
figure.savefig("plan_point.png")
print("wrote plan_point.png")

"""An arm of three links swings past new obstacles, with a picture and an animation."""

import argparse

import geodiff as gd
from geodiff.planning import PlanarArm, Planner, Scene

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", help="a scene's JSON file")
parser.add_argument("--start", type=float, nargs="+", default=[-2.0, -0.4, 0.2], help="radians")
parser.add_argument("--goal", type=float, nargs="+", default=[1.3, -0.2, -0.2])
parser.add_argument("--waypoints", type=int, default=64)
parser.add_argument("--seconds", type=float, default=30, help="how long to train")
arguments = parser.parse_args()

arm = PlanarArm([0.2, 0.2, 0.15], radius=0.01, low=[-3, -2.6, -2.6], high=[3, 2.6, 2.6])
scene = Scene.from_file(arguments.scene) if arguments.scene else Scene.example(arm)
planner = Planner(scene.fixed)
planner.fit(seconds=arguments.seconds)
plans = planner.plan(
    arguments.start, arguments.goal, 50, scene=scene, waypoints=arguments.waypoints, seed=0
)
print(plans)

gd.plot.paths(plans).savefig("plan_arm.png")
gd.plot.animate(plans.best(), scene, "plan_arm.gif")
print("wrote plan_arm.png and plan_arm.gif")

"""A geodesic random walk on a torus, and the uniform law that it tends to."""

import argparse
import math

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--walkers", type=int, default=100_000, help="how many show the limit")
arguments = parser.parse_args()

domain, generator = gd.EmbeddedTorus(1, 0.4), torch.Generator().manual_seed(0)
start = domain.from_angles(torch.tensor([-1.0]), torch.tensor([0.8]))
path = [start]
for _ in range(600):
    path.append(domain.walk(path[-1], 0.05, steps=1, generator=generator))
ends = domain.walk(start.expand(arguments.walkers, 3), 4.0, steps=24, generator=generator)

figure = Figure((14, 4), dpi=110, layout="constrained")
left, middle, right = figure.subplots(1, 3)
gd.plot.samples(torch.cat(path), domain, ax=left)
left.set_title("600 steps of one walk")
gd.plot.samples(ends, domain, ax=middle)
middle.set_title("where many long walks end")

# The outside of the ring has more area than the inside, and gets as many more walkers.
across = torch.linspace(-math.pi, math.pi, 200)
right.hist(domain.to_angles(ends)[1], bins=40, density=True, color="0.75", label="walkers")
right.plot(across, (1 + 0.4 * across.cos()) / (2 * math.pi), "firebrick", label="share of the area")
right.set(xlabel="angle across the tube, from its outer edge", title="the limit")
right.legend(loc="lower center")
figure.savefig("torus_walk.png")
print("wrote torus_walk.png")

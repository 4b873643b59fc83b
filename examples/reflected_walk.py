"""A reflected random walk in an annulus, and the uniform law that it tends to."""

import argparse

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--walkers", type=int, default=500_000, help="how many show the limit")
arguments = parser.parse_args()

domain, generator = gd.Annulus(0.25, 1), torch.Generator().manual_seed(0)
path = [torch.tensor([[0.6, 0.0]])]
for _ in range(1000):
    path.append(domain.walk(path[-1], 0.04, steps=1, generator=generator))
ends = domain.walk(path[0].expand(arguments.walkers, 2), 2.5, steps=16, generator=generator)

figure = Figure((10, 4.4), dpi=110, layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(*torch.cat(path).T, linewidth=0.5)
left.scatter(*path[0].T, color="orange", zorder=3)
left.set(title="1,000 steps of one walk", aspect=1, xlim=(-1, 1), ylim=(-1, 1))
*_, image = right.hist2d(*ends.T.numpy(), bins=60, range=[[-1, 1]] * 2, density=True, cmap="YlOrRd")
figure.colorbar(image, label=f"density; uniform is {1 / domain.volume:.2f}")
right.set(title="where many long walks end", aspect=1)
for radius in domain.radii:
    left.add_patch(Circle((0, 0), radius, fill=False))
figure.savefig("reflected_walk.png")
print("wrote reflected_walk.png")

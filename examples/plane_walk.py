"""A random walk in the plane, and the same walk against time."""

import torch
from matplotlib.figure import Figure

import geodiff as gd

domain, generator = gd.Euclidean(2), torch.Generator().manual_seed(0)
path = [torch.zeros(1, 2)]
for _ in range(1000):
    path.append(domain.walk(path[-1], 1000**-0.5, steps=1, generator=generator))
path, time = torch.cat(path), torch.linspace(0, 1, len(path))

figure = Figure((11, 4.4), dpi=110, layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(*path.T, color="black", linewidth=0.5)
left.scatter(*path[0], color="orange", zorder=3)
left.set(title="1,000 steps of one walk", aspect=1)
right.fill_between(time, -time.sqrt(), time.sqrt(), color="0.9", label="one standard deviation")
right.plot(time, path, linewidth=0.7, label=["x", "y"])
right.set(title="its coordinates", xlabel="time")
right.legend()
figure.savefig("plane_walk.png")
print("wrote plane_walk.png")

"""A function, and the region in which it is at most 0."""

import torch
from matplotlib.figure import Figure

import geodiff as gd


def height(points):
    x, y = points.T
    return x**2 + y**2 - 0.6 + 0.7 * (5 * x).sin() * (4 * y + 1).cos()


square = gd.Box([-1.3, -1.3], [1.3, 1.3])
region = gd.Constrained(square, height)

figure = Figure((11, 4.4), dpi=110, layout="constrained")
left, right = figure.subplots(1, 2)
gd.plot.values(height, square, ax=left)
left.set_title("the function")
generator = torch.Generator().manual_seed(0)
gd.plot.samples(region.sample_uniform(10_000, generator=generator), square, ax=right)
right.set_title(f"uniform points of its region, of area {region.volume:.2f}")
figure.savefig("level_set.png")
print("wrote level_set.png")

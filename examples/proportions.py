"""Shares of sand, silt and clay: three proportions, some near zero, on a simplex."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own three shares a row")
parser.add_argument("--seconds", type=float, default=20, help="how long to train")
arguments = parser.parse_args()

random = np.random.default_rng(0)
soils = [[14, 2, 1], [1, 12, 7], [12, 10, 18]]
data = np.concatenate([random.dirichlet(soil, 3000) for soil in soils])
data = gd.read_points(arguments.file, gd.Simplex(2)).numpy() if arguments.file else data

model = gd.ScoreModel(gd.Simplex(2))
gd.fit(model, data, seconds=arguments.seconds)
samples = model.sample(len(data), seed=0).cpu().numpy()
print(f"least share {samples.min():.1e}; sums are within {abs(samples.sum(1) - 1).max():.0e} of 1")

corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
figure = Figure((10, 4.6), dpi=110, layout="constrained")
for shares, title, ax in zip(
    [data, samples], ["data", "samples"], figure.subplots(1, 2), strict=True
):
    ax.fill(*corners.T, fill=False)
    ax.scatter(*(shares @ corners).T, s=1, color="firebrick", linewidths=0)
    for name, corner in zip(["sand", "silt", "clay"], corners, strict=True):
        ax.text(*(1.1 * corner - 0.1 * corners.mean(0)), name, ha="center", va="center")
    ax.set_title(title, loc="left")
    ax.set_aspect(1)
    ax.set_axis_off()
figure.savefig("proportions.png")
print("wrote proportions.png")

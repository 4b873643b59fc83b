"""A region of your own from two inequalities: a heart with a round hole."""

import argparse

from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own x and y in the region")
parser.add_argument("--seconds", type=float, default=30, help="how long to train")
parser.add_argument("--pixels", type=int, default=20_000, help="how many to draw")
arguments = parser.parse_args()


def within_heart(points):
    x, y = points.T
    return x**2 + (1.2 * y - 0.8 * (x**2 + 0.01) ** 0.35) ** 2 - 1


def clear_of_hole(points):
    return 0.25**2 - (points - points.new_tensor([0.3, 0.4])).square().sum(1)


domain = gd.Constrained(gd.Euclidean(2), [within_heart, clear_of_hole])
truth = gd.distributions.Bumps(domain, [[-0.9, 0.9], [0, -0.6], [0.5, 0.5]], [0.3, 0.15, 0.2])
data = gd.read_points(arguments.file, domain) if arguments.file else truth.sample(20_000, seed=0)

model = gd.ScoreModel(domain)
gd.fit(model, data, seconds=arguments.seconds)
samples = model.sample(arguments.pixels // 4, seed=0)
print(f"the highest constraint at any sample is {domain.values(samples).max():.1e}")

figure = Figure((14, 4), dpi=110, layout="constrained")
axes = figure.subplots(1, 3)
if arguments.file:
    gd.plot.samples(data, domain, ax=axes[0])
else:
    gd.plot.density(truth, pixels=arguments.pixels, ax=axes[0])
gd.plot.density(model, pixels=arguments.pixels, ax=axes[1])
gd.plot.samples(samples, domain, ax=axes[2])
titles = ["data" if arguments.file else "true density", "learned density", "samples"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title)
figure.savefig("own_region.png")
print("wrote own_region.png")

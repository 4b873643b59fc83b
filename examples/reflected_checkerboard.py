"""A checkerboard on an annulus: Gaussian and reflected noise, with and without frame averaging."""

import argparse

from matplotlib.figure import Figure
from matplotlib.patches import Circle

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own x and y, at radii from 0.25 to 1")
parser.add_argument("--turns", type=int, default=1, help="their symmetry about the origin")
parser.add_argument("--points", type=int, default=20_000, help="how many to train on and draw")
parser.add_argument("--seconds", type=float, default=30, help="how long to train each model")
arguments = parser.parse_args()

truth = gd.distributions.RadialCheckerboard()
data, unseen = truth.sample(arguments.points, seed=0), truth.sample(arguments.points, seed=1)
group = gd.Cyclic(arguments.turns) if arguments.file else truth.symmetry
if arguments.file:
    data, _, unseen = gd.datasets.split(gd.read_points(arguments.file, truth.domain), seed=0)

figure = Figure((19, 7.5), dpi=90, layout="constrained")
top, bottom = figure.subplots(2, 5)
gd.plot.samples(unseen, truth.domain, ax=top[0])
top[0].set_title("unseen data")
if arguments.file:
    bottom[0].set_axis_off()
else:
    gd.plot.density(truth, ax=bottom[0])
kinds = {"Gaussian": gd.Euclidean(2), "reflected": truth.domain}
ways = [(name, symmetry) for name in kinds for symmetry in (None, group)]
for (name, symmetry), above, below in zip(ways, top[1:], bottom[1:], strict=True):
    model = gd.ScoreModel(kinds[name], symmetry=symmetry)
    gd.fit(model, data, seconds=arguments.seconds)
    samples = model.sample(arguments.points, seed=0)
    outside, mmd = (~truth.domain.contains(samples)).sum(), gd.metrics.mmd(samples, unseen)
    gd.plot.samples(samples, model.domain, ax=above)
    above.set_title(f"{name}, symmetry={symmetry}\n{outside} outside, squared MMD {mmd:.1e}")
    gd.plot.score_field(model, 0.04, data=unseen, arrows=700, ax=below)
    below.set_title("score at sigma 0.04")
    for ax in (above, below):
        for radius in truth.domain.radii:
            ax.add_patch(Circle((0, 0), radius, fill=False, linewidth=0.6))
figure.savefig("reflected_checkerboard.png")
print("wrote reflected_checkerboard.png")

"""The dotted and checkerboard spheres, learned with and without frame averaging."""

import argparse

from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own latitudes and longitudes")
parser.add_argument("--turns", type=int, default=4, help="their symmetry about the poles")
parser.add_argument("--points", type=int, default=10_000, help="how many to train on")
parser.add_argument("--seconds", type=float, help="how long to train each model")
parser.add_argument("--shown", type=int, default=10_000, help="how many samples to draw")
arguments = parser.parse_args()

domain, cases = gd.Sphere(2), []
if arguments.file:
    data, _, unseen = gd.datasets.split(gd.read_points(arguments.file, domain), seed=0)
    cases.append((data, unseen, gd.Cyclic(arguments.turns), None))
else:
    for truth in (gd.distributions.DottedSphere(), gd.distributions.CheckerboardSphere()):
        data, unseen = truth.sample(arguments.points, seed=0), truth.sample(arguments.shown, seed=1)
        cases.append((data, unseen, truth.symmetry, truth))

figure = Figure((12, 4 * len(cases)), dpi=110, layout="constrained")
rows = figure.subplots(len(cases), 3, squeeze=False)
for (data, unseen, group, truth), axes in zip(cases, rows, strict=True):
    gd.plot.samples(unseen, domain, view="globe", coastlines=False, ax=axes[0])
    axes[0].set_title(f"truth: entropy {truth.entropy:.3f}" if truth else "unseen data")

    for symmetry, ax in zip([None, group], axes[1:], strict=True):
        model = gd.ScoreModel(domain, symmetry=symmetry)
        gd.fit(model, data, seconds=arguments.seconds)
        some = unseen[:3000]
        gap = ((truth.log_prob(some) if truth else 0) - model.log_prob(some)).mean()
        ax.set_title(f"symmetry={symmetry}: {'KL' if truth else 'NLL'} {gap:.3f}")
        print(axes[0].get_title(), ax.get_title(), sep="; ")
        gd.plot.samples(
            model.sample(arguments.shown), domain, view="globe", coastlines=False, ax=ax
        )
figure.savefig("symmetric_spheres.png")
print("wrote symmetric_spheres.png")

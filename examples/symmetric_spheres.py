"""The dotted and checkerboard spheres, learned with and without frame averaging."""

import argparse

from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=10_000, help="how many to train on")
parser.add_argument("--seconds", type=float, help="how long to train each model")
parser.add_argument("--shown", type=int, default=10_000, help="how many samples to draw")
arguments = parser.parse_args()

figure = Figure((12, 8), dpi=110, layout="constrained")
truths = [gd.distributions.DottedSphere(), gd.distributions.CheckerboardSphere()]
for truth, axes in zip(truths, figure.subplots(2, 3), strict=True):
    data, unseen = truth.sample(arguments.points, seed=0), truth.sample(arguments.shown, seed=1)
    gd.plot.samples(unseen, truth.domain, view="globe", coastlines=False, ax=axes[0])
    axes[0].set_title(f"truth: entropy {truth.entropy:.3f}")

    for symmetry, ax in zip([None, truth.symmetry], axes[1:], strict=True):
        model = gd.ScoreModel(truth.domain, symmetry=symmetry)
        gd.fit(model, data, seconds=arguments.seconds)
        some = unseen[:3000]
        kl = (truth.log_prob(some) - model.log_prob(some)).mean()
        ax.set_title(f"symmetry={symmetry}: KL {kl:.3f}")
        print(type(truth).__name__, axes[0].get_title(), ax.get_title(), sep="; ")
        samples = model.sample(arguments.shown)
        gd.plot.samples(samples, truth.domain, view="globe", coastlines=False, ax=ax)
figure.savefig("symmetric_spheres.png")
print("wrote symmetric_spheres.png")

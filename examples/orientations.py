"""Orientations of a part that rests in three ways, from quaternions to a density on SO(3)."""

import argparse

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own quaternions, in columns w, x, y and z")
parser.add_argument("--seconds", type=float, default=20, help="how long to train")
arguments = parser.parse_args()

domain = gd.Rotations()
quaternions = torch.tensor([[0.8, 0.6, 0, 0], [0.5, 0.5, 0.5, -0.5], [0.6, 0, -0.48, 0.64]])
resting = domain.from_quaternions(quaternions, order="wxyz")
truth = gd.distributions.KernelMixture(domain, resting, sigmas=[0.1, 0.2, 0.15], weights=[3, 2, 1])

data = truth.sample(10_000, seed=0)
if arguments.file:
    data = domain.from_quaternions(gd.read_columns(arguments.file, list("wxyz")), order="wxyz")
train, validation, unseen = gd.datasets.split(data, seed=0)

model = gd.ScoreModel(domain)
gd.fit(model, train, validation=validation, seconds=arguments.seconds)
samples = model.sample(len(unseen), seed=0)
print(f"test NLL {-model.log_prob(unseen).mean():.2f} nats; uniform is {domain.log_volume:.2f}")

# Column k of a rotation is where it takes axis k: a point of the sphere.
figure = Figure((13, 5), dpi=110, layout="constrained")
rows = zip([unseen, samples], ["data", "samples"], figure.subplots(2, 3), strict=True)
for rotations, title, axes in rows:
    for axis, ax in enumerate(axes):
        gd.plot.samples(rotations[:, :, axis], gd.Sphere(2), coastlines=False, ax=ax)
        ax.set_title(f"{title}: the part's {'xyz'[axis]} axis")
figure.savefig("orientations.png")
print("wrote orientations.png")

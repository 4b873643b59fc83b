"""Torsion angles on a torus, from your own table or the RNA set, as Ramachandran plots."""

import argparse

import stand_ins
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="a table of angles in degrees")
parser.add_argument("--columns", nargs="+", default=["phi", "psi"], help="its angles' names")
parser.add_argument("--rna", action="store_true", help="download the RNA set, and use that")
parser.add_argument("--seconds", type=float, help="how long to train")
arguments = parser.parse_args()

if arguments.file:
    domain = gd.Torus(len(arguments.columns))
    data = gd.read_points(arguments.file, domain, columns=arguments.columns, degrees=True)
elif arguments.rna:
    domain, data = gd.Torus(7), gd.datasets.rna()
else:
    domain, data = gd.Torus(4), stand_ins.clusters(gd.Torus(4))
train, validation, test = gd.datasets.split(data, seed=0)

model = gd.ScoreModel(domain)
gd.fit(model, train, validation=validation, seconds=arguments.seconds)
print(f"test NLL {-model.log_prob(test).mean():.2f} nats; uniform is {domain.log_volume:.2f}")

pairs = [(first, first + 1) for first in range(0, domain.dim - 1, 2)]
figure = Figure((4.6 * len(pairs), 7.5), dpi=110, layout="constrained")
rows = figure.subplots(2, len(pairs), squeeze=False)
sources = {"data": data, "samples": model.sample(len(data))}
for row, (title, points) in zip(rows, sources.items(), strict=True):
    for ax, pair in zip(row, pairs, strict=True):
        gd.plot.ramachandran(points, angles=pair, ax=ax)
        ax.set_title(title)
figure.savefig("torsions.png")
print("wrote torsions.png")

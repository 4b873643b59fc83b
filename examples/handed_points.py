"""Three bonds with a handedness, seen in one pose and learned in all of them under SO(3)."""

import argparse

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own three vectors a row, as nine numbers")
parser.add_argument("--by", default="network", help="or steerable, which needs escnn")
parser.add_argument("--gpu", action="store_true", help="a larger network and a longer run")
parser.add_argument("--seconds", type=float)
parser.add_argument("--shown", type=int, default=3000, help="how many samples to draw")
arguments = parser.parse_args()

bonds = torch.tensor([[1.0, 0, 0], [-0.5, 1.4, 0], [-0.6, -0.9, 1.7]])
data = bonds + 0.08 * torch.randn(5000, 3, 3, generator=torch.Generator().manual_seed(0))
data = gd.read_points(arguments.file, gd.Euclidean(3, 3)) if arguments.file else data
network = {"width": 256, "depth": 6} if arguments.gpu else {}
model = gd.ScoreModel(gd.Euclidean(3, 3), symmetry=gd.SO3(), by=arguments.by, network=network)
gd.fit(model, data, steps=10_000 if arguments.gpu else 1000, seconds=arguments.seconds)
samples = model.sample(arguments.shown, seed=0).cpu()
print(f"equivariance error {gd.testing.check_equivariance(model):.1e}")

figure = Figure((12, 3.6), dpi=110, layout="constrained")
poses, lengths, volumes = figure.subplots(1, 3)
longest, largest = 1.2 * float(data.norm(dim=2).max()), 1.2 * float(data.det().abs().max())
for name, points in (("samples", samples), ("data", data[: len(samples)])):
    poses.scatter(*points[:, 2, :2].T.numpy(), s=2, label=name)
    lengths.hist(points.norm(dim=2).flatten().numpy(), 80, range=(0, longest), histtype="step")
    volumes.hist(points.det().numpy(), 80, range=(-largest, largest), histtype="step")
poses.set(title="the third bond, from above", aspect="equal")
poses.legend(markerscale=4)
lengths.set_title("lengths of the bonds")
volumes.set_title("signed volume: a mirror image's is negative")
figure.savefig("handed_points.png")
print("wrote handed_points.png")

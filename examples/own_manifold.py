"""A new manifold from nothing: a capsule, given only by its nearest-point projection."""

import argparse

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--file", help="a table of your own x, y and z on the capsule")
parser.add_argument("--seconds", type=float, default=20, help="how long to train")
parser.add_argument("--pixels", type=int, default=20_000, help="how many to draw")
arguments = parser.parse_args()


class Capsule(gd.Domain):
    """The points at distance 1 from the segment between (-1, 0, 0) and (1, 0, 0)."""

    def __init__(self):
        super().__init__(shape=(3,), dim=2)

    def project(self, x):
        core = x.clamp(-1, 1) * x.new_tensor([1, 0, 0])
        return core + torch.nn.functional.normalize(x - core, dim=-1)


domain = Capsule()
gd.testing.check_domain(domain)
print(f"area {domain.volume:.2f}; by hand, 8 pi = 25.13")

centres = domain.project(torch.tensor([[-1.2, -1, 0.3], [0.2, -0.3, 1], [1.8, -0.6, 0.2]]))
truth = gd.distributions.Bumps(domain, centres, widths=[0.3, 0.15, 0.2], weights=[3, 1, 2])
data = gd.read_points(arguments.file, domain) if arguments.file else truth.sample(20_000, seed=0)

model = gd.ScoreModel(domain)
gd.fit(model, data, seconds=arguments.seconds)

figure = Figure((12, 4), dpi=110, layout="constrained")
left, right = figure.subplots(1, 2)
if arguments.file:
    gd.plot.samples(data, domain, ax=left)
else:
    unseen = truth.sample(1000, seed=1)
    print(f"KL {(truth.log_prob(unseen) - model.log_prob(unseen)).mean():.3f} nats")
    gd.plot.density(truth, pixels=arguments.pixels, ax=left)
gd.plot.density(model, pixels=arguments.pixels, ax=right)
left.set_title("data" if arguments.file else "true density")
right.set_title("learned density")
figure.savefig("own_manifold.png")
print("wrote own_manifold.png")

"""A new manifold from nothing: a capsule, given only by its nearest-point projection."""

import argparse

import torch
from matplotlib.figure import Figure

import geodiff as gd

parser = argparse.ArgumentParser(description=__doc__)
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

model = gd.ScoreModel(domain)
gd.fit(model, truth.sample(20_000, seed=0), seconds=arguments.seconds)
unseen = truth.sample(1000, seed=1)
print(f"KL {(truth.log_prob(unseen) - model.log_prob(unseen)).mean():.3f} nats")

figure = Figure((12, 4), dpi=110, layout="constrained")
for shown, title, ax in zip(
    [truth, model], ["true", "learned"], figure.subplots(1, 2), strict=True
):
    gd.plot.density(shown, pixels=arguments.pixels, ax=ax)
    ax.set_title(f"{title} density")
figure.savefig("own_manifold.png")
print("wrote own_manifold.png")

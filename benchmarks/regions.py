"""Reflected diffusion: known densities in regions, and whether samples stay inside."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from common import OPTIONS, agreement, entropy, nll, print_rivals, run_rows, timed_fit
from ripples import Rippled
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import Bumps, RadialCheckerboard

L_ROOM = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]


class Dirichlets:
    """Three compositions of 11 parts. A concentration of 1 keeps a density high at that wall."""

    domain = gd.Simplex(10)
    weights = torch.tensor([0.5, 0.3, 0.2])
    concentrations = torch.ones(3, 11).double()
    concentrations[0, :3], concentrations[1, 3:5], concentrations[2, 6:] = 6, 9, 4

    def sample(self, n: int, seed: int) -> Tensor:
        random = np.random.default_rng(seed)
        draws = random.gamma(self.concentrations.numpy()[random.choice(3, n, p=[0.5, 0.3, 0.2])])
        return torch.tensor(draws / draws.sum(1, keepdims=True)).float()

    def log_prob(self, x: Tensor) -> Tensor:
        each = torch.distributions.Dirichlet(self.concentrations, False).log_prob(x[:, None])
        return (each + self.weights.log()).logsumexp(1) - math.log(11) / 2


def room() -> Bumps:
    return Bumps(gd.Polygon(L_ROOM), [[1, 1], [2, 0], [0, 1.6]], [0.12, 0.3, 0.15], [2, 3, 1])


def cap() -> Bumps:
    domain = gd.Constrained(gd.Sphere(2), lambda x: 0.5 - x[:, 2])
    centres = [[0.866, 0, 0.5], [-0.4, 0.6, 0.693], [0, -0.3, 0.954]]
    return Bumps(domain, centres, [0.15, 0.2, 0.08], [3, 2, 1])


def wall_mass(model: gd.ScoreModel, truth: object, samples: Tensor) -> str:
    """Within 1% of the region's longest side from a wall."""
    domain, (low, high) = truth.domain, truth.domain.bounds
    found, expected = (
        (domain.clearance(x) < 0.01 * (high - low).max()).float().mean()
        for x in (samples, truth.sample(400_000, seed=2))
    )
    return f"mass by the walls {found:.4f}, truly {expected:.4f}"


def annulus() -> None:
    truth = RadialCheckerboard()
    data, unseen = truth.sample(300_000, seed=0), truth.sample(50_000, seed=3)
    test = truth.sample(4000, seed=1)
    floor = entropy(truth, test)
    print_rivals("annulus", truth.domain, data, test, floor)
    if OPTIONS.rivals:
        return
    ours = gd.ScoreModel(truth.domain)
    seconds = timed_fit(ours, data)
    thesis = gd.ScoreModel(
        truth.domain,
        sde=gd.RandomWalk(reflection="metropolis", wall="whole", stop_early=False),
        loss=gd.ImplicitScoreMatching(scaler=True),
    )
    gaussian = gd.ScoreModel(gd.Euclidean(2))
    for name, model in {"reflected": ours, "thesis": thesis, "Gaussian": gaussian}.items():
        if model is not ours:
            timed_fit(model, data, seconds=seconds)
        x = model.sample(len(unseen), seed=0)
        print(
            f"annulus, {name}, {seconds:.0f} s: KL {nll(model, test) - floor:.3f}, "
            f"squared MMD {gd.metrics.mmd(x, unseen):.1e}, "
            f"{(~truth.domain.inside(x)).sum()} of {len(x)} outside, {wall_mass(model, truth, x)}",
            flush=True,
        )


def density(name: str, build: Callable[[], object]) -> None:
    truth = build()
    data, test = truth.sample(50_000, seed=0), truth.sample(4000, seed=1)
    floor = entropy(truth, test)
    print_rivals(name, truth.domain, data, test, floor)
    if OPTIONS.rivals:
        return
    model = gd.ScoreModel(truth.domain)
    seconds, kl = timed_fit(model, data), nll(model, test) - floor
    x = model.sample(100_000 if truth.domain.dim <= 3 else 20_000, seed=0)
    line = f"{name}: KL {kl:.3f} in {seconds:.0f} s, {wall_mass(model, truth, x)}"
    print(line + (f", {agreement(model, x)}" if truth.domain.dim <= 3 else ""), flush=True)


def inside() -> None:
    """A small network with random weights, since the untrained default has a score of zero."""
    domain = gd.Annulus(0.25, 1)
    model = gd.ScoreModel(domain, network=gd.nn.PointNetwork(2, "bounded", width=16, depth=1))
    torch.nn.init.normal_(model.network.exit.weight, generator=torch.Generator().manual_seed(0))
    model.mark_calibrated()
    for sampler in ("adams_sde", "euler", "heun", "adams", "rk4", "sde", "langevin"):
        radii = model.sample(1_000_000, sampler=sampler, steps=5, seed=0).double().norm(dim=1)
        count = ((radii >= 0.25) & (radii <= 1)).sum()
        print(f"{sampler}, 5 steps, random weights: {count} of {len(radii)} inside", flush=True)


DENSITIES = {
    "room": room,
    "rippled-room": lambda: Rippled(room()),
    "cap": cap,
    "rippled-cap": lambda: Rippled(cap()),
    "simplex": Dirichlets,
}
ROWS = {name: partial(density, name, build) for name, build in DENSITIES.items()}

if __name__ == "__main__":
    run_rows(__doc__, {"annulus": annulus} | ROWS, {"inside": inside})

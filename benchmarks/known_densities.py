"""Whether the defaults memorise or blur, on densities that are known exactly."""

import math
from functools import partial

import torch
from common import (
    OPTIONS,
    KernelEstimate,
    entropy,
    mixture_nll,
    nll,
    print_rivals,
    run_rows,
    timed_fit,
)
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import CheckerboardSphere, DottedSphere, KernelMixture

TEST_POINTS = 5000
SPHERE = gd.Sphere(2)


def lopsided(domain: gd.Domain, seed: int) -> KernelMixture:
    centres = 1.5 * torch.randn(5, *domain.shape, generator=torch.Generator().manual_seed(seed))
    return KernelMixture(
        domain, domain.project(centres), [0.06, 0.1, 0.15, 0.2, 0.3], [2, 1, 3, 1, 2]
    )


def report(label: str, truth: KernelMixture, n: int, unit: float = 1.0) -> None:
    train, test = truth.sample(n, seed=0), truth.sample(TEST_POINTS, seed=1)
    floor = entropy(truth, test) + truth.domain.dim * math.log(unit)
    compare(f"{label}, KL", truth.domain, train * unit, test * unit, floor)


def fifty_points(domain: gd.Domain) -> None:
    for seed in range(2):
        truth = lopsided(domain, seed)
        train, test = truth.sample(50, seed=seed), truth.sample(2000, seed=100)
        compare(f"50 points on {domain}, seed {seed}, NLL", domain, train, test, 0.0)


def compare(label: str, domain: gd.Domain, train: Tensor, test: Tensor, floor: float) -> None:
    print_rivals(label, domain, train, test, floor)
    print_learned(label, gd.ScoreModel(domain), train, test, floor)


def print_learned(
    label: str, model: gd.ScoreModel, train: Tensor, test: Tensor, floor: float
) -> None:
    if not OPTIONS.rivals:
        seconds = timed_fit(model, train)
        print(f"{label}: {nll(model, test) - floor:.3f} in {seconds:.0f} s", flush=True)


def small_patch() -> KernelMixture:
    """Three clusters whose points all lie within a circle 10 km across."""
    km, centre = 1 / 6371, SPHERE.project(torch.tensor([0.3, -0.7, 0.6]))
    east = SPHERE.project(torch.tensor([0.7, 0.3, 0.0]))
    plane = torch.stack([east, torch.linalg.cross(centre, east)])
    offsets = torch.tensor([[-1.0, 0.5], [1.8, 1.0], [0.5, -2.0]]) * km @ plane
    return KernelMixture(SPHERE, SPHERE.exp(centre, offsets), [0.7 * km, 0.25 * km, 0.45 * km])


def moving_density(n: int) -> None:
    """A lopsided density, turned by the rotation vector (c0, c1, 0)."""
    truth = lopsided(SPHERE, 0)

    def draw(count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
        x = truth.sample(count, seed=seed)
        condition = 2 * torch.rand(count, 2, generator=torch.Generator().manual_seed(seed + 7)) - 1
        spin = torch.nn.functional.pad(condition, (0, 1))[:, None]
        turn = torch.matrix_exp(torch.linalg.cross(spin, torch.eye(3)[None]))
        return (x[:, None] @ turn)[:, 0], condition, x

    (train, given, _), (test, condition, unturned) = draw(n, 0), draw(TEST_POINTS, 1)
    label, floor = f"{n} points that move with a condition, KL", entropy(truth, unturned)

    # The conditional KDE of each width is that of the pairs over that of the conditions.
    pairs = gd.Product(SPHERE, gd.Euclidean(2))
    joint = KernelEstimate(pairs, pairs.join(train, given))
    marginal = KernelEstimate(gd.Euclidean(2), given, joint.widths)
    held_out, tested = (
        (joint.log_densities(both) - marginal.log_densities(own)).nan_to_num(-math.inf)
        for both, own in ((None, None), (pairs.join(test, condition), condition))
    )
    untrained, model = (gd.ScoreModel(SPHERE, condition=gd.Vector(2)) for _ in range(2))
    untrained.calibrate(train, condition=given)
    print(
        f"{label}, rivals: untrained {nll(untrained, test, condition=condition) - floor:.3f}, "
        f"kernel estimate {mixture_nll(held_out, tested) - floor:.3f}",
        flush=True,
    )
    if not OPTIONS.rivals:
        seconds = timed_fit(model, train, condition=given)
        kl = nll(model, test, condition=condition) - floor
        print(f"{label}: {kl:.3f} in {seconds:.0f} s", flush=True)


def symmetric(truth: DottedSphere | CheckerboardSphere) -> None:
    """The data of examples/symmetric_spheres.py. The kernel estimate is given the group too."""
    train, test = truth.sample(10_000, seed=0), truth.sample(10_000, seed=1)[:3000]
    name, floor, group = type(truth).__name__, entropy(truth, test), truth.symmetry
    compare(f"{name}, KL", SPHERE, train, test, floor)
    turns = [torch.block_diag(matrix.float(), torch.eye(1)) for matrix in group.matrices]
    orbits = torch.cat([train @ turn for turn in turns])
    print_rivals(label := f"{name} under {group}, KL", SPHERE, orbits, test, floor)
    print_learned(label, gd.ScoreModel(SPHERE, symmetry=group), train, test, floor)


def plane(unit: float) -> None:
    report(f"2,000 points in the plane, times {unit:g}", lopsided(gd.Euclidean(2), 0), 2000, unit)


ROWS = {
    "fifty-sphere": partial(fifty_points, SPHERE),
    "fifty-torus-2": partial(fifty_points, gd.Torus(2)),
    "fifty-torus-7": partial(fifty_points, gd.Torus(7)),
    "million": partial(report, "1,000,000 points on the sphere", lopsided(SPHERE, 0), 1_000_000),
    "patch": partial(report, "5,000 points in a 10 km patch", small_patch(), 5000),
    "moving": partial(moving_density, 20_000),
    "plane": partial(plane, 1.0),
    "plane-small": partial(plane, 1e-6),
    "plane-large": partial(plane, 1e6),
    "symmetric-dotted": partial(symmetric, DottedSphere()),
    "symmetric-checkerboard": partial(symmetric, CheckerboardSphere()),
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)

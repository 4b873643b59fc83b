"""Whether the defaults memorise or blur, on densities that are known exactly."""

import math

import torch
from common import cross_validated_kernel_nll, nll, print_machine, timed_fit
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import KernelMixture

TEST_POINTS = 5000
SPHERE = gd.Sphere(2)


def lopsided(domain: gd.Domain, seed: int) -> KernelMixture:
    centres = 1.5 * torch.randn(5, *domain.shape, generator=torch.Generator().manual_seed(seed))
    return KernelMixture(
        domain, domain.project(centres), [0.06, 0.1, 0.15, 0.2, 0.3], [2, 1, 3, 1, 2]
    )


def report(label: str, truth: KernelMixture, n: int, unit: float = 1.0) -> None:
    model, test = gd.ScoreModel(truth.domain), truth.sample(TEST_POINTS, seed=1)
    seconds = timed_fit(model, truth.sample(n, seed=0) * unit)
    kl = nll(model, test * unit) - truth.domain.dim * math.log(unit) + truth.log_prob(test).mean()
    print(f"{label}: KL {kl:.3f} in {seconds:.0f} s", flush=True)


def fifty_points(domain: gd.Domain, seed: int) -> None:
    truth = lopsided(domain, seed)
    train, test = truth.sample(50, seed=seed), truth.sample(2000, seed=100)
    model = gd.ScoreModel(domain)
    seconds = timed_fit(model, train)
    print(
        f"50 points on {domain}, seed {seed}: NLL {nll(model, test):.3f} in {seconds:.0f} s; "
        f"kernel estimate {cross_validated_kernel_nll(domain, train, test):.3f}",
        flush=True,
    )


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

    model = gd.ScoreModel(SPHERE, condition=gd.Vector(2))
    train, condition, _ = draw(n, 0)
    seconds = timed_fit(model, train, condition=condition)
    test, condition, unturned = draw(TEST_POINTS, 1)
    kl = nll(model, test, condition=condition) + truth.log_prob(unturned).mean()
    print(f"{n} points that move with a condition: KL {kl:.3f} in {seconds:.0f} s", flush=True)


print_machine()
for domain in (SPHERE, gd.Torus(2), gd.Torus(7)):
    for seed in range(2):
        fifty_points(domain, seed)
report("1,000,000 points on the sphere", lopsided(SPHERE, 0), 1_000_000)
report("5,000 points in a 10 km patch", small_patch(), 5000)
moving_density(20_000)
for unit in (1.0, 1e-6, 1e6):
    report(f"2,000 points in the plane, times {unit:g}", lopsided(gd.Euclidean(2), 0), 2000, unit)

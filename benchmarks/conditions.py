"""Whether a model follows a condition that has outliers, skew or a hot pixel.

`python benchmarks/conditions.py [steps]`; without `steps`, `fit` chooses for points.
"""

import math
import sys
from collections.abc import Callable

import torch
from common import print_machine, timed_fit
from torch import Tensor

import geodiff as gd

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else None
ROWS, TEST_ROWS, NOISE = 10_000, 2000, 0.1
IMAGES, TEST_IMAGES, SIDE, IMAGE_STEPS = 500, 32, 8, 300
ENTROPY = math.log(2 * math.pi * math.e * NOISE**2) / 2

Law = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From standard normal draws: conditions, and the mean of x given each."""


def spoiled(every: int, value: float) -> Law:
    """A missing value, whose x has the mean 0."""

    def law(z: Tensor) -> tuple[Tensor, Tensor]:
        missing = (torch.arange(z.numel()) % every == 1).view_as(z)
        return z.masked_fill(missing, value), z.masked_fill(missing, 0)

    return law


def counts(z: Tensor) -> tuple[Tensor, Tensor]:
    drawn = torch.poisson((1 + 2 * z).exp())
    return drawn, drawn.log1p() / 1.5


def linear_gaussian_kl(x: Tensor, given: Tensor, test: Tensor, test_given: Tensor) -> float:
    """Least squares on each value. With no slope it is the best condition-blind Gaussian."""
    x, given = x.flatten().double(), given.flatten().double()
    slope = torch.cov(torch.stack([x, given]))[0, 1] / given.var()

    def kl(slope: Tensor | float) -> float:
        errors = x - slope * given
        law = torch.distributions.Normal(errors.mean() + slope * test_given, errors.std())
        return -float(law.log_prob(test).mean()) - ENTROPY

    return min(kl(slope), kl(0.0))


def report(label: str, law: Law, shape: tuple[int, ...] = (1,)) -> None:
    torch.manual_seed(0)
    picture = len(shape) > 1
    rows, test_rows = (IMAGES, TEST_IMAGES) if picture else (ROWS, TEST_ROWS)
    given, mean = law(torch.randn(rows + test_rows, *shape))
    x = mean + NOISE * torch.randn_like(mean)
    (x, test), (given, test_given) = x.split(rows), given.split(rows)
    truth = torch.distributions.Normal(mean[rows:], NOISE).log_prob(test).mean()
    model = gd.ScoreModel(gd.Euclidean(*shape), condition=gd.Image() if picture else gd.Vector(1))

    def kl() -> float:
        found = model.log_prob(test, condition=test_given).mean() / math.prod(shape)
        return float(truth - found)

    seconds = timed_fit(
        model, x, condition=given, steps=STEPS or (IMAGE_STEPS if picture else None)
    )
    trained = kl()
    model = gd.ScoreModel(model.domain, condition=gd.Image() if picture else gd.Vector(1))
    model.calibrate(x, condition=given)
    print(
        f"{label}: KL {trained:.3f} a dimension in {seconds:.0f} s; untrained {kl():.3f}, "
        f"linear Gaussian {linear_gaussian_kl(x, given, test, test_given):.3f}",
        flush=True,
    )


def pictures(hot: bool) -> Law:
    """x depends on each pixel by a curve, so that the U-Net's linear start is not the answer."""

    def law(z: Tensor) -> tuple[Tensor, Tensor]:
        given = z.clone()
        if hot:
            given[1, 0, 3, 3] = 1e7
        return given, z.abs()

    return law


print_machine()
report("normal", lambda z: (z, z))
report("one -9999 in 10,000", spoiled(2 * ROWS, -9999))
report("-9999 in a third of rows", spoiled(3, -9999))
report("log-normal, sigma 2", lambda z: ((2 * z).exp(), z))
report("counts", counts)
report("images", pictures(hot=False), (1, SIDE, SIDE))
report("images with one pixel at 1e7", pictures(hot=True), (1, SIDE, SIDE))

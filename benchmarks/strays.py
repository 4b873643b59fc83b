"""How many samples stray between sharp modes, and whether `log_prob` still matches the samples."""

import torch
from common import run_rows, timed_fit
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import KernelMixture

SPHERE, SAMPLES = gd.Sphere(2), 100_000


def total_variation(model: gd.ScoreModel, truth: KernelMixture, samples: Tensor) -> float:
    """Over 100 bins of equal count. Their masses are integrated by importance sampling."""
    proposal = KernelMixture(SPHERE, truth.centres, 1.1 * truth.sigmas)
    x = proposal.sample(SAMPLES, seed=2)
    masses = (model.log_prob(x) - proposal.log_prob(x)).exp() / len(x)
    total = 0.0
    for slab, x_slab in tenths(samples[:, 0], x[:, 0]):
        for box, x_box in tenths(samples[slab, 1], x[x_slab, 1]):
            total += abs(box.sum() / len(samples) - masses[x_slab][x_box].sum())
    return float(total) / 2


def tenths(values: Tensor, others: Tensor) -> list[tuple[Tensor, Tensor]]:
    edges = values.quantile(torch.arange(1, 10) / 10)
    bins = [torch.bucketize(each.contiguous(), edges) for each in (values, others)]
    return [(bins[0] == tenth, bins[1] == tenth) for tenth in range(10)]


def report(name: str, truth: KernelMixture, n: int, is_stray: object) -> None:
    model = gd.ScoreModel(SPHERE)
    timed_fit(model, truth.sample(n, seed=0))
    print(f"{name}, the data: {is_stray(truth.sample(SAMPLES, seed=3)).float().mean():.3%} stray")
    for sampler in ("rk4", None):
        x = model.sample(SAMPLES, sampler=sampler, seed=0)
        line = f"{name}, {sampler or 'default'}: {is_stray(x).float().mean():.3%} stray"
        print(f"{line}, total variation {total_variation(model, truth, x):.3f}", flush=True)


def six() -> None:
    truth = KernelMixture(SPHERE, torch.cat([torch.eye(3), -torch.eye(3)]), 0.01)
    report("six modes", truth, 20_000, lambda x: torch.cdist(x, truth.centres).amin(1) > 0.05)


def widths() -> None:
    centres = SPHERE.project(torch.randn(6, 3, generator=torch.Generator().manual_seed(7)))
    truth = KernelMixture(SPHERE, centres, torch.tensor([0.6, 1.2, 2.3, 4.5, 9, 17]).deg2rad())
    least = truth.log_prob(truth.sample(SAMPLES, seed=1)).quantile(0.001)
    report("widths of 0.6 to 17 degrees", truth, 20_000, lambda x: truth.log_prob(x) < least)


run_rows(__doc__, {"six": six, "widths": widths})

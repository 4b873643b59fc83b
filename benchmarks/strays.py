"""How many samples stray between sharp modes, and whether `log_prob` still matches the samples."""

import torch
from common import run_rows, timed_fit
from torch import Tensor

import geodiff as gd
from geodiff.data.distributions import KernelMixture

SPHERE, SAMPLES = gd.Sphere(2), 100_000


def quadrature(model: gd.ScoreModel, truth: KernelMixture) -> tuple[Tensor, Tensor]:
    """Points and the model's mass at each, by importance sampling that also covers its tails."""
    widths = torch.cat([truth.sigmas, 3 * truth.sigmas])
    shares = torch.tensor([4.0, 1]).repeat_interleave(len(truth.centres))
    proposal = KernelMixture(SPHERE, truth.centres.repeat(2, 1), widths, shares)
    x = proposal.sample(SAMPLES // 2, seed=2)
    return x, (model.log_prob(x) - proposal.log_prob(x)).exp() / len(x)


def total_variation(samples: Tensor, x: Tensor, masses: Tensor) -> float:
    """Over 100 bins of equal count."""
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
    density, data = quadrature(model, truth), truth.sample(10 * SAMPLES, seed=4)
    draws = {"the data": truth.sample(SAMPLES, seed=3)}
    draws |= {s or "default": model.sample(SAMPLES, sampler=s, seed=0) for s in ("rk4", None)}
    for label, x in draws.items():
        print(
            f"{name}, {label}: {is_stray(x).float().mean():.3%} stray; total variation from "
            f"log_prob {total_variation(x, *density):.3f}, and from the data "
            f"{total_variation(x, data, torch.full((len(data),), 1 / len(data))):.3f}",
            flush=True,
        )


def six() -> None:
    truth = KernelMixture(SPHERE, torch.cat([torch.eye(3), -torch.eye(3)]), 0.01)
    report("six modes", truth, 20_000, lambda x: torch.cdist(x, truth.centres).amin(1) > 0.05)


def widths() -> None:
    centres = SPHERE.project(torch.randn(6, 3, generator=torch.Generator().manual_seed(7)))
    truth = KernelMixture(SPHERE, centres, torch.tensor([0.6, 1.2, 2.3, 4.5, 9, 17]).deg2rad())
    least = truth.log_prob(truth.sample(SAMPLES, seed=1)).quantile(0.001)
    report("widths of 0.6 to 17 degrees", truth, 20_000, lambda x: truth.log_prob(x) < least)


if __name__ == "__main__":
    run_rows(__doc__, {"six": six, "widths": widths})

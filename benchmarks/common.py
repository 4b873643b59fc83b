"""What the benchmarks share: a default fit, a careful NLL, and the kernel estimates to beat."""

import math
import os
import platform
import time
from pathlib import Path

import torch
from torch import Tensor

import geodiff as gd

# Ten times tighter than the default, so that no integration error flatters a figure.
TOLERANCE = 1e-3


def print_machine() -> None:
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")


def image_file(name: str) -> Path:
    return Path(os.environ["GEODIFF_DATA"], "images", name)


def timed_fit(model: gd.ScoreModel, data: Tensor, **options: object) -> float:
    """Train on the CPU, and return the seconds that it took."""
    started = time.perf_counter()
    gd.fit(model, data, progress=False, device="cpu", **options)
    return time.perf_counter() - started


def nll(model: gd.ScoreModel, x: Tensor, **options: object) -> float:
    return -float(model.log_prob(x, tolerance=TOLERANCE, **options).mean())


def log_kernels(domain: gd.Domain, x: Tensor, centres: Tensor, width: float) -> Tensor:
    """(x, centres) log densities: von Mises-Fisher on the globe, von Mises on a torus."""
    x, centres = x.double(), centres.double()
    if isinstance(domain, gd.Torus):
        x, centres = (torch.cat([each.cos(), each.sin()], 1) for each in (x, centres))
        bessel = torch.special.i0e(torch.tensor(width**-2, dtype=torch.float64))
        log_normaliser = domain.dim * math.log(2 * math.pi * bessel)
    else:
        log_normaliser = math.log(-2 * math.pi * width**2 * math.expm1(-2 / width**2))
    return -(torch.cdist(x, centres) ** 2) / (2 * width**2) - log_normaliser


def kernel_mixture_nll(domain: gd.Domain, train: Tensor, validation: Tensor, test: Tensor) -> float:
    """Kernel estimates with widths from 1e-3 to 2 radians, mixed to suit the validation points."""

    def estimates(x: Tensor) -> Tensor:
        widths = [1e-3 * 2**k for k in range(12)]
        each = [log_kernels(domain, x, train, width).logsumexp(1) for width in widths]
        return torch.stack(each, 1) - math.log(len(train))

    held_out = estimates(validation)
    log_weights = torch.zeros(held_out.shape[1])
    for _ in range(500):
        log_weights = (held_out + log_weights).softmax(1).mean(0).log()
    return -float((estimates(test) + log_weights).logsumexp(1).mean())


def cross_validated_kernel_nll(domain: gd.Domain, train: Tensor, test: Tensor) -> float:
    """One kernel estimate, with the width that best predicts each point from the others."""

    def left_out(width: float) -> float:
        terms = log_kernels(domain, train, train, width).fill_diagonal_(-math.inf)
        return float(terms.logsumexp(1).sum())

    width = max(torch.logspace(-2.5, 0.3, 60).tolist(), key=left_out)
    return math.log(len(train)) - float(log_kernels(domain, test, train, width).logsumexp(1).mean())


def agreement(model: gd.ScoreModel, samples: Tensor, points: int = 40_000) -> str:
    """The density's integral, and its total variation from `samples` over 100 bins of equal count.

    Uniform points are thinned to where the samples lie, and weighted to make up for it.
    """
    domain, generator = model.domain, torch.Generator().manual_seed(0)
    x = domain.sample_uniform(50 * points, generator=generator)
    bins, x_bins = torch.zeros(len(samples)).long(), torch.zeros(len(x)).long()
    for axis in samples.var(0).argsort(descending=True)[:2]:
        bins, x_bins = 10 * bins, 10 * x_bins
        for slab in bins.unique():
            own, x_own = bins == slab, x_bins == slab
            edges = samples[own, axis].quantile(torch.arange(1, 10).to(samples) / 10)
            bins[own] += torch.bucketize(samples[own, axis], edges)
            x_bins[x_own] += torch.bucketize(x[x_own, axis], edges)
    counts = x_bins.bincount(minlength=100)
    odds = (counts**-0.5 * points / counts.sqrt().sum()).clamp(max=1)[x_bins]
    kept = torch.rand(len(x), generator=generator) < odds
    heights = model.log_prob(x[kept]).exp().double()
    masses = x_bins[kept].bincount(heights, 100) / x_bins[kept].bincount(minlength=100).clamp(min=1)
    masses *= counts / len(x) * domain.volume
    variation = (masses - bins.bincount(minlength=100) / len(samples)).abs().sum() / 2
    return f"integral {masses.sum():.3f}, total variation from its samples {variation:.3f}"

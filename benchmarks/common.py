"""What the benchmarks share: a command line, a default fit, a careful NLL, and the rivals."""

import argparse
import math
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import geodiff as gd

# Ten times tighter than the default, so that no integration error flatters a figure.
TOLERANCE = 1e-3
OPTIONS = argparse.Namespace(rivals=False, seconds=None)  # as `run_rows` finds them

_RADIANS = 1e-3 * 2 ** torch.arange(12).double()
_BINS_AN_OCTAVE, _OCTAVES = 32, 48  # of squared distance
_LEAST_HITS = 1000  # so that a Monte Carlo normaliser is good to a few percent at worst

Row = Callable[[], None]


def run_rows(description: str, rows: dict[str, Row], slow: dict[str, Row] | None = None) -> None:
    """Run the rows that the command line names, or all. `--rivals` skips the `slow` ones."""
    every = rows | (slow or {})
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help=f"names, or their beginnings: {' '.join(every)}")
    parser.add_argument("--rivals", action="store_true", help="only what needs no training")
    parser.add_argument("--seconds", type=float, help="to train a model, in place of the default")
    parser.parse_args(namespace=OPTIONS)
    chosen = []
    for name in OPTIONS.rows:
        found = [name] if name in every else [row for row in every if row.startswith(name)]
        chosen += found or parser.error(f"no row is named {name}; choose from {' '.join(every)}")
    print_machine()
    for name in chosen or every:
        if name in rows or not OPTIONS.rivals:
            every[name]()


def print_machine() -> None:
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")


def image_file(name: str) -> Path:
    return Path(os.environ["GEODIFF_DATA"], "images", name)


def timed_fit(model: gd.ScoreModel, data: Tensor, **options: object) -> float:
    """Train on the CPU, and return the seconds that it took."""
    options.setdefault("seconds", OPTIONS.seconds)
    started = time.perf_counter()
    gd.fit(model, data, progress=False, device="cpu", **options)
    return time.perf_counter() - started


def nll(model: gd.ScoreModel, x: Tensor, **options: object) -> float:
    """Above 16 dimensions by Hutchinson's estimate, whose noise the mean removes."""
    options.setdefault("probes", 8 if model.domain.dim > 16 else None)
    return -float(model.log_prob(x, tolerance=TOLERANCE, **options).mean())


def entropy(truth: object, test: Tensor) -> float:
    """What to take from an NLL on the same points, to get a KL."""
    return -float(truth.log_prob(test).mean())


def print_rivals(
    name: str, domain: gd.Domain, train: Tensor, test: Tensor, entropy: float = 0.0
) -> None:
    """What needs no training: the calibrated model, and a kernel estimate. NLLs less `entropy`."""
    model = gd.ScoreModel(domain)
    model.calibrate(train)
    started = time.perf_counter()
    kernels = KernelEstimate(domain, train).nll(test)
    seconds = time.perf_counter() - started
    uniform = f"uniform {domain.log_volume - entropy:.3f}, " if domain.compact else ""
    print(
        f"{name}, rivals: {uniform}untrained {nll(model, test) - entropy:.3f}, "
        f"kernel estimate {kernels - entropy:.3f} in {seconds:.1f} s",
        flush=True,
    )


class KernelEstimate:
    """Gaussian kernel density estimates (KDEs) of several widths, normalised on any domain.

    Distance is the chord on a compact domain, and is measured in whitened normal coordinates on
    any other. So the kernel is von Mises-Fisher on a sphere, and von Mises on a torus.
    """

    def __init__(self, domain: gd.Domain, train: Tensor, widths: Tensor | None = None) -> None:
        self.domain, self.train = domain, train
        self.factors = getattr(domain, "factors", [domain])
        self.charts = [*map(_chart, self.factors, self._split(train))]
        self.centres = self._embed(train)[0]
        spread = self.centres.var(0).sum().sqrt()
        self.widths = spread * 2 ** torch.arange(-9, 2, 0.5).double() if widths is None else widths
        parts = zip(self.factors, self._split(train), strict=True)
        self.log_masses = sum(_log_masses(*part, self.widths) for part in parts)

    def log_densities(self, x: Tensor | None) -> Tensor:
        """(points, widths). With None, at the first 2,000 training points, each one left out."""
        points, log_jacobian = self._embed(self.train[:2000] if x is None else x)
        sums = _kernel_sums(points, self.centres, self.widths, leave_out=x is None)
        count = len(self.centres) - (x is None)
        return (sums / count).log() - self.log_masses + log_jacobian[:, None]

    def nll(self, test: Tensor, validation: Tensor | None = None) -> float:
        """With the widths mixed to suit the validation points, or by leave-one-out validation."""
        return mixture_nll(self.log_densities(validation), self.log_densities(test))

    def _split(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.domain.split(x.double()) if len(self.factors) > 1 else (x.double(),)

    def _embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        each = [chart(part) for chart, part in zip(self.charts, self._split(x), strict=True)]
        return torch.cat([points for points, _ in each], 1), sum(log for _, log in each)


def kernel_mixture_nll(domain: gd.Domain, train: Tensor, validation: Tensor, test: Tensor) -> float:
    """For real data: repeated rows reward any narrower kernel, so widths stop at 1e-3 radians."""
    return KernelEstimate(domain, train, _RADIANS).nll(test, validation)


def mixture_nll(held_out: Tensor, test: Tensor) -> float:
    """From log densities (points, components), with weights fitted to `held_out` by EM."""
    log_weights = torch.zeros(held_out.shape[1])
    for _ in range(500):
        log_weights = (held_out + log_weights).softmax(1).mean(0).log()
    return -float((test + log_weights).logsumexp(1).mean())


def _chart(domain: gd.Domain, train: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Gives the coordinates in which the kernel is Gaussian, and their log Jacobian."""
    if isinstance(domain, gd.Torus):
        return lambda x: (torch.cat([x.cos(), x.sin()], 1), x.new_zeros(len(x)))
    if domain.compact:
        return lambda x: (x.flatten(1), x.new_zeros(len(x)))
    base = train.mean(0, keepdim=True)  # flat space, the ball and the cone are all convex
    axes, step = domain.tangent_frame(domain.locate(base)), 1e-6 * train.std(0).max()

    def normal(x: Tensor) -> Tensor:
        return domain.logmap(base.expand_as(x), x).flatten(1) @ axes.flatten(1).T

    whitening = torch.linalg.cholesky(normal(train).T.cov().view(domain.dim, -1)).inverse().T

    def chart(x: Tensor) -> tuple[Tensor, Tensor]:
        points = normal(x)
        slopes = torch.stack([normal(x + step * axis) - points for axis in axes], 1) / step
        return points @ whitening, (slopes @ whitening).slogdet()[1] - domain.log_volume_element(x)

    return chart


def _log_masses(domain: gd.Domain, train: Tensor, widths: Tensor) -> Tensor:
    """For each width, the log integral of a kernel, averaged over the training points."""
    if not domain.compact:
        return domain.dim / 2 * (2 * math.pi * widths**2).log()
    if isinstance(domain, gd.Torus):
        return domain.dim * (2 * math.pi * torch.special.i0e(widths**-2)).log()
    if isinstance(domain, gd.Sphere) and domain.dim == 2:
        flat = 2 * math.pi * widths**2
        return (-flat * (-domain.volume / flat).expm1()).log()
    generator, sums = torch.Generator().manual_seed(0), torch.zeros_like(widths)
    uniform = domain.sample_uniform(2**20, generator=generator).flatten(1).double()
    for some in uniform.split(2**14):
        centres = train[torch.randint(len(train), (256,), generator=generator)].flatten(1)
        sums += _kernel_sums(centres, some, widths).sum(0)
    log_masses = (sums / (256 * len(uniform))).log() + domain.log_volume
    return log_masses.where(sums > _LEAST_HITS, math.inf)


def _kernel_sums(x: Tensor, centres: Tensor, widths: Tensor, leave_out: bool = False) -> Tensor:
    """(x, widths) sums over the centres. One fine histogram of the distances serves every width."""
    bins, least = _BINS_AN_OCTAVE * _OCTAVES, (widths.min() / 64) ** 2
    middle = centres.mean(0)
    x, centres = ((each - middle) / least.sqrt() for each in (x, centres))
    left = torch.cat([-2 * x, x.square().sum(1, keepdim=True), torch.ones_like(x[:, :1])], 1)
    right = torch.cat([centres.T, torch.ones_like(centres.T[:1]), centres.square().sum(1)[None]])
    counts = x.new_zeros(len(x), bins)
    for rows, own in zip(left.split(32), counts.split(32), strict=True):
        for columns in right.split(4096, 1):
            octaves = (rows @ columns).float().clamp_(1, 2.0 ** (_OCTAVES - 1)).log2_()
            places = octaves.mul_(_BINS_AN_OCTAVE).long()
            own.scatter_add_(1, places, x.new_ones(()).expand_as(places))
    counts[:, 0] -= int(leave_out)
    squares = least * 2 ** ((torch.arange(bins).double() + 0.5) / _BINS_AN_OCTAVE)
    return counts @ (-squares[:, None] / (2 * widths**2)).exp()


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

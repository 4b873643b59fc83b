"""Exact scores, and yardsticks that owe nothing to the code under test."""

import math

import torch

import geodiff as gd
from geodiff.noise import Noise
from geodiff.sampling import Dynamics, as_sampler, integrate


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def lopsided_sphere():
    centres = gd.Sphere(2).project(torch.tensor([[1, 0.2, 0.3], [0.1, 1, -0.5], [0, 0, 1.0]]))
    return gd.distributions.KernelMixture(gd.Sphere(2), centres, [0.12, 0.3, 0.2], [3, 2, 1])


def lopsided_torus():
    centres = [[3.1, -3.0], [0.5, 1.0], [-1.0, 2.0]]  # the first lies across the seam
    return gd.distributions.KernelMixture(gd.Torus(2), centres, [0.25, 0.5, 0.2], [3, 2, 1])


def lopsided_plane():
    centres = [[0.0, 0.0], [2.0, 1.0], [-1.0, 2.0]]
    return gd.distributions.KernelMixture(gd.Euclidean(2), centres, [0.2, 0.5, 0.3], [3, 2, 1])


def field_of(process, log_density):
    """The Riemannian gradient, by autograd, of log_density(x, sigma)."""

    def field(state, t, condition):
        with torch.enable_grad():
            x = state.x if state.x.requires_grad else state.x.clone().requires_grad_()
            total = log_density(x / process.signal(t)[:, None], process.sigma(t)).sum()
            (gradient,) = torch.autograd.grad(total, x, create_graph=state.x.requires_grad)
        return process.domain.raise_gradient(state.x, gradient)

    return field


def run_sampler(process, field, sampler, steps, n=None, start=None, condition=None):
    noise = Noise.seeded(0)
    if start is None:
        start = process.sample_prior(n, noise, condition)
    dynamics = Dynamics(process, field, noise, condition)
    return integrate(dynamics, as_sampler(sampler), process.domain.locate(start), steps).x


def fibonacci_sphere(n):
    """Points that each stand for 4 pi / n of the unit sphere."""
    place = torch.arange(n, dtype=torch.float64) + 0.5
    z, turn = 1 - 2 * place / n, math.pi * (1 + 5**0.5) * place
    ring = (1 - z**2).sqrt()
    return torch.stack([ring * turn.cos(), ring * turn.sin(), z], 1).float()


def total_variation(samples, grid, masses):
    """Over 100 boxes that hold equal shares of the samples: 10 slabs, each cut in 10."""
    total = 0.0
    for slab, grid_slab in _tenths(samples[:, 0], grid[:, 0]):
        for box, grid_box in _tenths(samples[slab, 1], grid[grid_slab, 1]):
            total += abs(box.sum() / len(samples) - masses[grid_slab][grid_box].sum())
    return float(total) / 2


def _tenths(values, others):
    edges = values.quantile(torch.arange(1, 10) / 10)
    bins = [torch.bucketize(each.contiguous(), edges) for each in (values, others)]
    return [(bins[0] == tenth, bins[1] == tenth) for tenth in range(10)]


def kl(truth, model, n=2000):
    points = truth.sample(n, seed=99)
    return float((truth.log_prob(points) - model.log_prob(points)).mean())


def quick_fit(model, data, steps=250, **options):
    options = {"batch_size": max(32, 1024 // model.copies), "device": "cpu"} | options
    return gd.fit(model, data, steps=steps, progress=False, **options)


def untrained(domain, **parts):
    """A new model that may be sampled, with the range of noise that it was built with."""
    model = gd.ScoreModel(domain, **parts)
    model.mark_calibrated()
    return model


def shaken(model):
    """A model with random weights, whose score is far from zero and has no symmetry of its own."""
    generator = seeded()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return model


def blobs(n, channels, side, seed=0):
    """Images from 0 to 1, each with one bright spot in its upper half."""
    places = torch.rand(2, n, channels, 1, 1, generator=torch.Generator().manual_seed(seed))
    axis = torch.linspace(0, 1, side)
    return (-30 * ((axis[:, None] - places[0] / 2) ** 2 + (axis - places[1]) ** 2)).exp()


def image_error(model, *, mirror):
    """How far the score is, relatively, from following a quarter turn and perhaps a mirror."""

    def turned(x):
        return x.mT if mirror else x.rot90(1, (-2, -1))

    x, sigma = torch.rand(2, *model.domain.shape, generator=seeded()), torch.tensor([0.05, 1.0])
    expected = turned(model.score(x, sigma))
    return float(
        (
            (model.score(turned(x), sigma) - expected).flatten(1).norm(dim=1)
            / expected.flatten(1).norm(dim=1)
        ).max()
    )

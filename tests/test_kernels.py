import json
import math
from pathlib import Path

import pytest
import torch
from scipy import special, stats
from truth import seeded

import geodiff as gd

REFERENCE = json.loads((Path(__file__).parent / "data" / "heat_kernels.json").read_text())
PRECISIONS = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float64, 1e-6)]
)


@PRECISIONS
@pytest.mark.parametrize("radius", [1.0, 8.0])
def test_sphere_kernel_matches_reference(dtype, tolerance, radius):
    for row in REFERENCE["sphere"]:
        n, theta, sigma = row["n"], row["theta"], row["sigma"] * radius
        x0, x, away = torch.zeros(3, n + 1, dtype=dtype)
        x0[0], x[0], x[1] = radius, radius * math.cos(theta), radius * math.sin(theta)
        away[0], away[1] = -math.sin(theta), math.cos(theta)
        kernel = gd.Sphere(n, radius).heat_kernel
        log_prob = float(kernel.log_prob(x, x0, sigma)) + n * math.log(radius)
        assert log_prob == pytest.approx(row["log_prob"], abs=tolerance), row
        error = kernel.score(x, x0, sigma) - row["score"] / radius * away
        assert error.norm() * sigma < tolerance, row


@PRECISIONS
def test_circle_kernels_match_reference(dtype, tolerance):
    for row in REFERENCE["circle"]:
        theta, sigma = torch.tensor([row["theta"]], dtype=dtype), row["sigma"]
        kernel = gd.Torus(1).heat_kernel
        assert abs(kernel.log_prob(theta, 0 * theta, sigma) - row["log_prob"]) < tolerance, row
        assert abs(kernel.score(theta, 0 * theta, sigma) - row["score"]) * sigma < tolerance, row
        x, x0 = torch.cat([theta.cos(), theta.sin()]), torch.tensor([1, 0], dtype=dtype)
        assert abs(gd.Sphere(1).heat_kernel.log_prob(x, x0, sigma) - row["log_prob"]) < tolerance


@pytest.mark.parametrize("sigma", [0.3, 1.49, 1.51, 6.0])
def test_torus_kernel_is_the_long_sum_of_images(sigma):
    gap = torch.linspace(-math.pi, math.pi, 41, dtype=torch.float64)[:, None].requires_grad_()
    images = torch.distributions.Normal(0, sigma).log_prob(
        gap + 2 * math.pi * torch.arange(-20, 21).double()
    )
    expected = images.logsumexp(1)
    kernel = gd.Torus(1).heat_kernel
    assert torch.allclose(kernel.log_prob(gap, 0 * gap, sigma), expected, atol=1e-6)
    score = torch.autograd.grad(expected.sum(), gap)[0]
    assert torch.allclose(kernel.score(gap, 0 * gap, sigma), score, atol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 3, 9, 127])
@pytest.mark.parametrize("reach", [0.1, 0.7, 1.5, 3.0, 30.0])
def test_sphere_draws_damp_harmonics_at_the_heat_rate(n, reach):
    sigma, domain = reach / math.sqrt(n), gd.Sphere(n)
    x0 = domain.sample_uniform(1, generator=seeded()).expand(40_000, -1)
    x = domain.heat_kernel.sample(x0, sigma, generator=seeded(1))
    assert (x.norm(dim=1) - 1).abs().max() < 1e-5
    cosine = (x * x0).sum(1).double().numpy()
    for degree in (1, 2, 3):
        harmonic = special.jacobi(degree, n / 2 - 1, n / 2 - 1)
        values = harmonic(cosine) / harmonic(1)
        expected = math.exp(-degree * (degree + n - 1) * sigma**2 / 2)
        assert abs(values.mean() - expected) < 4 * stats.sem(values) + 1e-5


@pytest.mark.parametrize(
    "domain",
    [gd.Sphere(2), gd.Sphere(9, 3.0), gd.Sphere(127), gd.Torus(3), gd.Euclidean(2, 3)],
    ids=repr,
)
def test_training_target_is_the_kernels_score(domain):
    generator = seeded()
    x0 = domain.project(torch.randn(2000, *domain.shape, generator=generator))
    sigma = torch.logspace(-2, 1, len(x0)) * domain.length_scale
    x, target = domain.heat_kernel.perturb(x0, sigma, torch.randn(x0.shape, generator=generator))
    error = domain.norm(x, target - domain.heat_kernel.score(x, x0, sigma)) * sigma
    assert error.mean() < 1e-3 * domain.dim**0.5
    assert error.max() < 0.03


def test_gaussian_kernel_is_torchs_normal():
    x, x0 = torch.randn(2, 5, 2, 3, generator=seeded())
    expected = torch.distributions.Normal(x0, 0.7).log_prob(x).sum((1, 2))
    assert torch.allclose(gd.Euclidean(2, 3).heat_kernel.log_prob(x, x0, 0.7), expected)


@pytest.mark.parametrize("sigma", [1e-5, 1e-2, 1.0, 1e3])
def test_poles_antipodes_and_the_seam_are_finite(sigma):
    poles = torch.cat([torch.eye(3), -torch.eye(3)])
    seam = torch.tensor([[-math.pi], [math.pi], [0.0]])
    for domain, points in ((gd.Sphere(2), poles), (gd.Torus(1), seam)):
        kernel, x, x0 = domain.heat_kernel, points[:, None], points[None]
        assert kernel.log_prob(x, x0, sigma).isfinite().all()
        assert kernel.score(x, x0, sigma).isfinite().all()
        for noise in (torch.zeros_like(points), points):  # none, and along the normal
            assert all(part.isfinite().all() for part in kernel.perturb(points, sigma, noise))

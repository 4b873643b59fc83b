"""Samplers and the likelihood, given exact scores and no training."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize
from truth import field_of, lopsided_plane, lopsided_sphere, lopsided_torus, run_sampler, seeded

import geodiff as gd
from geodiff.noise import Noise
from geodiff.sampling import Dynamics, as_sampler, integrate, log_likelihood

ODE_SAMPLERS = ["euler", "heun", "adams", "rk4"]


def blurred(mixture):
    def log_density(x, sigma):
        sigmas = torch.hypot(mixture.sigmas.to(x), sigma[:, None])
        terms = mixture.kernel.log_prob(x[:, None], mixture.centres.to(x), sigmas)
        return (terms + mixture.weights.log()).logsumexp(1)

    return log_density


def observed_order(errors):
    return math.log2(errors[0] / errors[1])


def harmonic_density(x, sigma):
    """A lopsided density on the sphere, on which heat flow is plain: l = 1 and 2 decay."""
    x, y, z = (x / x.norm(dim=1, keepdim=True)).T
    return (1 + 0.5 * z * (-(sigma**2)).exp() + 0.8 * x * y * (-3 * sigma**2).exp()).log()


@pytest.mark.parametrize("name", ODE_SAMPLERS)
@pytest.mark.parametrize("kind", [gd.Brownian, gd.VariancePreserving])
def test_ode_order_against_the_closed_form(name, kind):
    process = kind(0.05, 5.0).on(gd.Euclidean(1)).double()
    field = field_of(process, lambda x, sigma: -(x[:, 0] ** 2) / (2 * (0.25 + sigma**2)))
    ends = process.time(torch.tensor([0.0, 1.0]).double())
    low, high = process.signal(ends) * (0.25 + ends**2).sqrt()
    start = high.view(1, 1)
    errors = [abs(run_sampler(process, field, name, n, start=start) - low) for n in (64, 128)]
    assert observed_order(errors) == pytest.approx(as_sampler(name).order, abs=0.15)


class SphereOfGeodesics(gd.Sphere):
    rejoins = False


@pytest.mark.parametrize("name", ODE_SAMPLERS)
@pytest.mark.parametrize("domain", [gd.Sphere(2), SphereOfGeodesics(2), gd.Rotations()], ids=repr)
def test_ode_order_survives_curvature(name, domain):
    process = gd.Brownian(0.3, 1.5).on(domain).double()
    spin = torch.tensor([0.3, -1.0, 2.0]).double()

    def field(state, t, condition):  # a rigid turn, whose paths are small circles
        return torch.linalg.cross(spin.expand_as(state.x), state.x)

    start = domain.project(domain.sample_uniform(20, generator=seeded()).double())
    low, high = process.time(torch.tensor([0.0, 1.0]).double())
    turn = torch.matrix_exp(
        torch.linalg.cross(spin[None], torch.eye(3).double()) * (high**2 - low**2) / 2
    )
    errors = [
        (run_sampler(process, field, name, n, start=start) - start @ turn).norm() for n in (64, 128)
    ]
    assert observed_order(errors) == pytest.approx(as_sampler(name).order, abs=0.15)


def test_ode_keeps_quantiles_on_the_circle():
    process = gd.Brownian(0.05, 4.0).on(gd.Torus(1))
    field = field_of(process, lambda x, s: (1 + 0.9 * (-(s**2) / 2).exp() * x[:, 0].cos()).log())
    start = torch.linspace(-3, 3, 9)[:, None]
    ends = run_sampler(process, field, "rk4", 24, start=start)
    for first, last in zip(start[:, 0].tolist(), ends[:, 0].tolist(), strict=True):
        mass = first + 0.9 * math.exp(-8) * math.sin(first)
        expected = optimize.brentq(lambda a, m: a + 0.8989 * math.sin(a) - m, -4, 4, args=mass)
        assert last == pytest.approx(expected, abs=2e-3)


class Impulses(Noise):
    """Draw k is 1 in row k alone, so a linear sampler's variance is its sum of squares."""

    calls = 0

    def normal(self, *shape):
        self.calls += 1
        return (torch.arange(shape[0]) == self.calls).float().view(shape)


@pytest.mark.parametrize("name", ["sde", "langevin"])
@pytest.mark.parametrize("kind", [gd.Brownian, gd.VariancePreserving])
def test_weak_order_of_stochastic_samplers(name, kind):
    process = kind(0.05, 5.0).on(gd.Euclidean(1)).double()
    field = field_of(process, lambda x, sigma: -(x[:, 0] ** 2) / (2 * (0.25 + sigma**2)))
    ends = process.time(torch.tensor([0.0, 1.0]).double())
    low, high = process.signal(ends) ** 2 * (0.25 + ends**2)
    errors = []
    for steps in (200, 400):
        start = torch.zeros(steps + 1, 1).double()
        start[0] = high.sqrt()
        dynamics = Dynamics(process, field, Impulses(seeded()))
        end = integrate(dynamics, as_sampler(name), process.domain.locate(start), steps).x
        errors.append(abs(end.square().sum() - low))
    assert observed_order(errors) == pytest.approx(as_sampler(name).order, abs=0.15)


@pytest.mark.parametrize("name", [*ODE_SAMPLERS, "sde", "langevin"])
def test_every_sampler_returns_a_known_law_on_the_sphere(name):
    process = gd.Brownian(0.01, 3.0).on(gd.Sphere(2))
    steps = 3 * as_sampler(name).steps_per_decade
    x, y, z = run_sampler(process, field_of(process, harmonic_density), name, steps, n=30_000).T
    assert float(z.mean()) == pytest.approx(0.5 / 3, abs=0.012)
    assert float((x * y).mean()) == pytest.approx(0.8 / 15, abs=0.006)


@pytest.mark.parametrize(
    ("mixture", "process"),
    [
        (lopsided_sphere(), gd.Brownian(0.002)),
        (lopsided_torus(), gd.Brownian(0.002, 5.0)),
        (lopsided_plane(), gd.Brownian(0.002, 5000.0)),
        (lopsided_plane(), gd.VariancePreserving(0.002, 5000.0)),
    ],
)
def test_likelihood_error_follows_the_tolerance(mixture, process):
    process, x = process.on(mixture.domain), mixture.sample(30, seed=0)
    field = field_of(process, blurred(mixture))
    for tolerance, typical in ((1e-2, 0.02), (1e-4, 0.001)):
        found = log_likelihood(process, field, x, Noise.seeded(0), tolerance=tolerance)
        errors = (found - mixture.log_prob(x)).abs()
        assert errors.mean() < typical
        assert errors.max() < 5 * typical


def test_hutchinsons_estimate_is_unbiased_and_is_the_default_in_high_dimensions():
    dim = 24
    process = gd.Brownian(0.01, 300.0).on(gd.Euclidean(dim))
    basis = torch.linalg.qr(torch.randn(dim, dim, generator=seeded())).Q
    variances = torch.linspace(0.1, 2, dim)

    def field(state, t, condition):
        return -(state.x @ basis / (variances + t[:, None] ** 2)) @ basis.T

    law = torch.distributions.MultivariateNormal(torch.zeros(dim), basis * variances @ basis.T)
    x = torch.full((300, dim), 0.5)
    errors = {
        probes: log_likelihood(process, field, x, Noise.seeded(0), tolerance=1e-3, probes=probes)
        - law.log_prob(x)
        for probes in (None, 1)
    }
    assert abs(errors[None].mean()) < 4 * errors[None].std() / len(x) ** 0.5
    assert errors[1].std() / errors[None].std() == pytest.approx(np.sqrt(8), rel=0.25)


def test_hutchinsons_estimate_is_unbiased_on_the_sphere():
    process = gd.Brownian(0.01, 4.0).on(gd.Sphere(2))
    x = gd.Sphere(2).project(torch.tensor([[1.0, 2, 2]])).expand(400, 3)
    field = field_of(process, harmonic_density)
    found = log_likelihood(process, field, x, Noise.seeded(0), tolerance=1e-3, probes=2)
    expected = harmonic_density(x, torch.zeros(1))[0] - math.log(4 * math.pi)
    assert found.std() > 0.01
    assert abs(found.mean() - expected) < 4 * found.std() / len(x) ** 0.5

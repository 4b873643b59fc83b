"""Samplers and the likelihood, given exact scores and no training."""

import math

import pytest
import torch
from laws import Gaussian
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


def correlated_normal(dim):
    """An exact model, and its law."""
    basis = torch.linalg.qr(torch.randn(dim, dim, generator=seeded()).double()).Q
    covariance = basis * torch.linspace(0.1, 2, dim) @ basis.T
    model = gd.ScoreModel(
        gd.Euclidean(dim), sde=gd.Brownian(3e-3, 300.0), network=Gaussian(covariance)
    )
    return model, torch.distributions.MultivariateNormal(torch.zeros(dim).double(), covariance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dim", "rows"), [(17, 1), (17, 300), (45, 7), (300, 2)])
def test_the_likelihood_is_exact_in_hundreds_of_dimensions(dim, rows):
    model, law = correlated_normal(dim)
    x = torch.randn(rows, dim, generator=seeded(1))
    found, other = (model.log_prob(x, tolerance=1e-4, seed=seed) for seed in range(2))
    assert torch.equal(found, other)
    assert (found - law.log_prob(x)).abs().max() < 0.05


@pytest.mark.parametrize("probes", [4, 20])
def test_hutchinsons_estimate_is_unbiased_and_knows_its_error(probes):
    (model, law), x = correlated_normal(24), torch.full((300, 24), 0.5)
    found, stated = model.estimate_log_prob(x, tolerance=1e-3, probes=probes)
    errors = found - law.log_prob(x)
    assert abs(errors.mean()) < 4 * errors.std() / len(x) ** 0.5
    assert stated.square().mean().sqrt() == pytest.approx(float(errors.std()), rel=0.15)


def test_a_random_likelihood_is_not_silent():
    with pytest.warns(gd.sampling.LikelihoodNoiseWarning, match="standard error of up to"):
        correlated_normal(520)[0].log_prob(torch.zeros(520))


@pytest.mark.parametrize("steps", [1, 8, None])
@pytest.mark.parametrize(
    "process",
    [gd.Brownian(1e-3, 30), gd.VariancePreserving(1e-3, 30), gd.VarianceExploding(1e-3, 30)],
)
def test_the_default_sde_solver_is_stable_however_few_steps_are_asked_for(process, steps):
    stds = torch.tensor([1, 0.01])
    model = gd.ScoreModel(gd.Euclidean(2), sde=process, network=Gaussian(stds.square().diag()))
    found = model.sample(8000, sampler="adams_sde", steps=steps, seed=0).std(0)
    assert (found / stds - 1).abs().max() < 0.05


def test_it_is_stable_under_a_stiff_drift():
    class Stationary(torch.nn.Module):
        def forward(self, x, sigma):
            return -sigma[:, None] * x

    process = gd.SDE(lambda x, t: -40 * x, diffusion=80**0.5)
    x = gd.ScoreModel(gd.Euclidean(1), sde=process, network=Stationary()).sample(8000, seed=0)
    assert x.std() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("domain", [gd.Sphere(2), gd.Euclidean(1, 4, 4)], ids=repr)
def test_a_model_that_has_learned_nothing_is_refused(domain):
    model = gd.ScoreModel(domain)
    for call in (lambda: model.sample(3), lambda: model.log_prob(domain.origin())):
        with pytest.raises(ValueError, match="learned nothing"):
            call()


def test_hutchinsons_estimate_is_unbiased_on_the_sphere():
    process = gd.Brownian(0.01, 4.0).on(gd.Sphere(2))
    x = gd.Sphere(2).project(torch.tensor([[1.0, 2, 2]])).expand(400, 3)
    field = field_of(process, harmonic_density)
    found = log_likelihood(process, field, x, Noise.seeded(0), tolerance=1e-3, probes=2)
    expected = harmonic_density(x, torch.zeros(1))[0] - math.log(4 * math.pi)
    assert found.std() > 0.01
    assert abs(found.mean() - expected) < 4 * found.std() / len(x) ** 0.5

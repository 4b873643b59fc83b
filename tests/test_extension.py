"""Domains and processes from outside the library run through the same loops."""

import math

import pytest
import torch
from toys import GaussianBridge, Interval, StretchedCircle, TwoChartCircle
from truth import field_of, kl, lopsided_plane, quick_fit, run_sampler, seeded

import geodiff as gd
from geodiff.noise import Noise
from geodiff.sampling import as_sampler, log_likelihood

# On each toy, cos(phase) is the slowest mode, and the phase runs at `rate` along the arc length.
TOYS = pytest.mark.parametrize(
    ("domain", "phase", "rate"),
    [
        (StretchedCircle(), lambda x: StretchedCircle.arc(x)[:, 0] - 1, 1.0),
        (TwoChartCircle(), lambda x: torch.atan2(x[:, 1], x[:, 0]) - 1, 1.0),
        (Interval(), lambda x: math.pi * x[:, 0], math.pi),
    ],
    ids=["scaled metric", "two charts", "reflecting interval"],
)


def one_mode(domain, phase, rate):
    """Brownian motion on the toy, and the log density (1 + 0.8 cos(phase)) / volume under it."""

    def log_density(x, sigma):
        mode = 0.8 * (-((rate * sigma) ** 2) / 2).exp() * phase(x).cos()
        return ((1 + mode) / domain.volume).log()

    return gd.SDE(duration=14 / rate**2, steps=4), log_density


@TOYS
@pytest.mark.parametrize("sampler", ["euler", "heun", "adams", "rk4", "sde", "langevin"])
def test_samplers_on_toys(domain, phase, rate, sampler):
    sde, log_density = one_mode(domain, phase, rate)
    process, steps = sde.on(domain), 2 * as_sampler(sampler).steps_per_decade
    x = run_sampler(process, field_of(process, log_density), sampler, steps, n=12_000)
    assert domain.contains(x, tolerance=1e-5).all()
    assert float(phase(x).cos().mean()) == pytest.approx(0.4, abs=0.025)
    assert float((2 * phase(x)).cos().mean()) == pytest.approx(0, abs=0.025)


@TOYS
def test_likelihood_on_toys(domain, phase, rate):
    sde, log_density = one_mode(domain, phase, rate)
    process, x = sde.on(domain), domain.sample_uniform(100, generator=seeded())
    found = log_likelihood(
        process, field_of(process, log_density), x, Noise.seeded(0), tolerance=1e-4
    )
    assert torch.allclose(found, log_density(x, torch.zeros(1)), atol=5e-3)


@pytest.mark.learning
@TOYS
def test_a_toy_trains_with_no_kernel(domain, phase, rate):
    def density(x):  # with 12 waves, too fine for the prior's table
        return (1 + 0.9 * (24 * math.pi / (rate * domain.volume) * phase(x)).cos()) / domain.volume

    x = domain.sample_uniform(20_000, generator=seeded())
    x = x[1.9 * torch.rand(len(x), generator=seeded(1)) < domain.volume * density(x)]
    model = gd.ScoreModel(domain)
    quick_fit(model, x[1000:], steps=100)
    gap = density(x[:1000]).log() - model.log_prob(x[:1000])
    assert abs(gap.mean()) < 0.1  # the uniform law's is 0.23


def test_a_domain_with_no_kernel_is_told_the_alternative():
    with pytest.raises(ValueError, match=r"needs a heat kernel.*RandomWalk"):
        gd.Brownian().on(Interval())


@pytest.mark.parametrize("sampler", ["sde", "langevin"])
def test_bridge_with_an_exact_score_gives_the_conditional_law(sampler):
    process = GaussianBridge().on(gd.Euclidean(1))
    source = torch.tensor([[-1.0], [2.0]]).repeat(10_000, 1)

    def field(state, t, y):  # for x0 given y ~ N(1 - y, 0.5^2)
        t = t[:, None]
        return ((1 - t) * (1 - y) + t * y - state.x) / (0.25 * (1 - t) ** 2 + t * (1 - t))

    x = run_sampler(process, field, sampler, 400, n=len(source), condition=source).view(-1, 2)
    assert torch.allclose(x.mean(0), torch.tensor([2.0, -1.0]), atol=0.06)
    assert torch.allclose(x.std(0), torch.tensor(0.5), atol=0.02)


@pytest.mark.learning
def test_bridge_trains_and_says_that_it_has_no_likelihood():
    source, noise = torch.randn(2, 4000, 1, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(1), sde=GaussianBridge(), condition=gd.Vector(1))
    quick_fit(model, 1 - source + 0.5 * noise, condition=source, steps=400)
    x = model.sample(1000, condition=[[-1.0], [1.0]], sampler="sde", steps=100, seed=0)[..., 0]
    assert torch.allclose(x.mean(0), torch.tensor([2.0, 0.0]), atol=0.15)
    assert torch.allclose(x.std(0), torch.tensor(0.5), atol=0.1)
    with pytest.raises(ValueError, match="no likelihood"):
        model.log_prob(x[:, :1], condition=[0.0])


def ornstein_uhlenbeck(duration=1.0):
    def rate(t):
        return 0.1 + 20 * t

    return gd.SDE(lambda x, t: -rate(t) / 2 * x, lambda t: rate(t).sqrt(), duration=duration)


def test_simulated_paths_have_the_exact_law_and_an_unbiased_target():
    process, n = ornstein_uhlenbeck().on(gd.Euclidean(1)), 200_000
    t = torch.full((n,), 0.3)
    state, target, _ = process.perturb(torch.full((n, 1), 2.0), t, Noise.seeded(0), None, 0 * t)
    kept = math.exp(-(0.1 * 0.3 + 10 * 0.3**2))
    offset = state.x - 2 * kept**0.5
    assert float(offset.mean()) == pytest.approx(0, abs=0.01)
    assert float(offset.var()) == pytest.approx(1 - kept, rel=0.015)
    assert float((offset * target).mean()) == pytest.approx(-1, abs=0.03)  # Stein's identity


@pytest.mark.learning
def test_own_drift_and_diffusion_learn_a_density():
    truth = lopsided_plane()
    model = gd.ScoreModel(truth.domain, sde=ornstein_uhlenbeck())
    quick_fit(model, truth.sample(10_000, seed=0), steps=600)
    assert abs(kl(truth, model)) < 0.3  # the best Gaussian's is above 1


def test_a_process_that_misses_its_prior_is_refused():
    model = gd.ScoreModel(gd.Euclidean(2), sde=ornstein_uhlenbeck(duration=0.1))
    with pytest.raises(ValueError, match="has not carried this data to its prior"):
        model.calibrate(lopsided_plane().sample(100, seed=0))


def test_a_domain_with_a_kernel_of_its_own_is_measured_too():
    class Ring(gd.Domain):
        def __init__(self):
            super().__init__((2,), 1, 200 * math.pi)
            self.heat_kernel = gd.Sphere(1, 100).heat_kernel

        def project(self, x):
            return 100 * x / x.norm(dim=-1, keepdim=True)

    assert gd.ScoreModel(Ring()).sigma_range[1] == pytest.approx(400, rel=0.1)

"""Schedules, predictions and the samplers that denoise, against closed forms and diffusers."""

import math

import diffusers
import pytest
import torch
from torch import nn
from truth import untrained

import geodiff as gd
from geodiff.noise import Noise
from geodiff.sampling import DDIM, DDPM, Hybrid, Multistep

SPREAD = 0.6


class Gaussian(nn.Module):
    """The exact sigma x score of N(0, SPREAD^2)."""

    def forward(self, x, sigma):
        return -x * (sigma / (SPREAD**2 + sigma**2))[:, None]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("linear", {}),
        ("cosine", {"beta_schedule": "squaredcos_cap_v2"}),
        ("quadratic", {"beta_schedule": "scaled_linear"}),
        (
            "scaled_linear",
            {"beta_schedule": "scaled_linear", "beta_start": 85e-5, "beta_end": 0.012},
        ),
    ],
)
def test_schedules_are_diffusers(name, settings):
    kept, schedule = diffusers.DDPMScheduler(**settings).alphas_cumprod.double(), gd.Schedule(name)
    assert torch.allclose(schedule.sigmas, (1 / kept - 1).sqrt(), rtol=2e-3)
    steps = torch.tensor([0, 0.5, 321.25, 999], dtype=torch.float64)
    assert torch.allclose(schedule.step_at(schedule.sigma(steps)), steps)


def test_a_discrete_schedule_trains_on_whole_steps_alone():
    shares = torch.linspace(0, 1, 500)
    for discrete, count in ((True, 10), (False, 500)):
        process = gd.VariancePreserving(schedule=gd.Schedule(steps=10, discrete=discrete))
        assert len(process.training_time(shares).unique()) == count


@pytest.mark.parametrize("sampler", [DDIM(), Multistep()], ids=type)
@pytest.mark.parametrize("kind", [gd.VarianceExploding, gd.VariancePreserving])
def test_deterministic_samplers_have_their_order(sampler, kind):
    model = gd.ScoreModel(gd.Euclidean(1), sde=kind(1e-3, 20), network=Gaussian()).double()
    signal = float(model.sde.signal(torch.tensor(20.0)))
    start = torch.tensor([[signal * math.hypot(20, SPREAD)]], dtype=torch.float64)
    ends = [model.run_from(start, None, Noise.seeded(0), sampler, steps) for steps in (80, 160)]
    coarse, fine = (abs(float(end) - SPREAD) for end in ends)
    assert math.log2(coarse / fine) == pytest.approx(sampler.order, abs=0.25)


class OneKickEach(Noise):
    """Draw k is 1 in row k alone, so that a linear sampler's rows add up to its exact variance."""

    draws = 0

    def normal(self, rows, size):
        self.draws += 1
        return (torch.arange(rows) == self.draws).double()[:, None]


@pytest.mark.parametrize("sampler", [DDPM(), Multistep(eta=1), Hybrid(), DDIM(eta=0.5)], ids=type)
def test_stochastic_samplers_reach_the_law_at_their_order(sampler):
    sde, errors = gd.VarianceExploding(1e-3, 20), []
    model = gd.ScoreModel(gd.Euclidean(1), sde=sde, network=Gaussian()).double()
    for steps in (160, 320):
        start = torch.eye(steps + 1, 1, dtype=torch.float64) * math.hypot(20, SPREAD)
        ends = model.run_from(start, None, OneKickEach(torch.Generator()), sampler, steps)
        errors.append(abs(float(ends.norm()) - SPREAD))
    assert math.log2(errors[0] / errors[1]) == pytest.approx(sampler.order, abs=0.3)


class Ideal(nn.Module):
    """The best output for each prediction, from its definition, for data that is N(0, SPREAD^2)."""

    def __init__(self, prediction):
        super().__init__()
        self.prediction = prediction

    def forward(self, shrunk, sigma):
        sigma = sigma[:, None]
        a = (1 + sigma**2).rsqrt()
        data, noise = (shrunk / a * top / (SPREAD**2 + sigma**2) for top in (SPREAD**2, sigma))
        velocity = a * noise - a * sigma * data
        outputs = {"noise": noise, "data": data, "velocity": velocity, "karras": -velocity}
        return outputs.get(self.prediction, -noise / (a * sigma))


@pytest.mark.parametrize("prediction", ["noise", "data", "velocity", "karras", "score"])
def test_each_prediction_stands_for_the_same_score(prediction):
    x, sigma = Noise.seeded(0).normal(5, 3), torch.logspace(-1, 1, 5)
    found = gd.nn.Preconditioned(Ideal(prediction), prediction)(x, sigma)
    assert torch.allclose(found, Gaussian()(x, sigma), atol=1e-5)


def test_karras_preconditioning_gives_each_level_of_noise_a_loss_of_one():
    class Silent(nn.Module):
        def forward(self, x, sigma):
            return 0 * x

    data = 5 + 3 * Noise.seeded(0).normal(4000, 6)
    for low in (0.01, 1, 100):
        sde = gd.VarianceExploding(low, 1.1 * low)
        model = gd.ScoreModel(gd.Euclidean(6), sde=sde, network=gd.nn.Preconditioned(Silent()))
        model.calibrate(data)
        assert float(model.loss(data, seed=1)) == pytest.approx(1, abs=0.04)


@pytest.mark.learning
def test_guidance_moves_from_the_mixture_through_the_class_to_beyond():
    labels = torch.arange(4000) % 2
    data = Noise.seeded(0).normal(4000, 1) + 2 * labels[:, None] - 1
    model = gd.ScoreModel(gd.Euclidean(1), condition=gd.Classes(2, dropout=0.3))
    gd.fit(model, data, condition=labels, steps=200, batch_size=512, progress=False)
    means = [model.sample(1000, condition=1, guidance=w, seed=0).mean() for w in (0, 1, 3)]
    assert means[:2] == pytest.approx([0, 1], abs=0.2)
    assert means[2] > 1.6
    with pytest.raises(ValueError, match="dropout"):
        gd.ScoreModel(gd.Euclidean(1), condition=gd.Classes(2)).sample(condition=1, guidance=2)


def test_a_self_conditioned_network_is_shown_its_last_estimate():
    class Watcher(nn.Module):
        def forward(self, x, sigma, estimate):
            seen.append(estimate)
            return 0 * x + 1

    seen, network = [], gd.nn.Preconditioned(Watcher(), "data", self_conditioning=True)
    model = gd.ScoreModel(gd.Euclidean(2), sde=gd.VarianceExploding(), network=network)
    model.sample(4, steps=3, seed=0)
    assert [float(each.mean()) for each in seen] == pytest.approx([0, 1, 1], abs=1e-4)
    model.loss(torch.zeros(4, 2), seed=0)
    assert seen[-1][:, 0].tolist() == pytest.approx([1, 0, 1, 0], abs=1e-4)
    with pytest.raises(ValueError, match="no likelihood"):
        model.log_prob(torch.zeros(2))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: untrained(gd.Sphere(2)).sample(1, sampler="ddim"), "flat space"),
        (lambda: gd.ScoreModel(gd.Box(0, 1), sde=gd.VarianceExploding()), "flat space"),
        (lambda: gd.VariancePreserving(schedule="sigmoid"), "cosine"),
        (lambda: gd.VariancePreserving(0.1, schedule="cosine"), "leave out"),
        (lambda: gd.Schedule(steps=5, discrete=True).for_sampling(6), "only 5"),
        (lambda: gd.Schedule(steps=5, offset=5), "offset"),
        (lambda: gd.Schedule(clip=-1), "clip"),
        (lambda: gd.Schedule(threshold=0.9), "needs clip"),
        (lambda: gd.nn.UNet(1, prediction="x0"), "velocity"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()

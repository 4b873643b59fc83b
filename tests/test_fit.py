import copy
import subprocess
import sys

import kinds
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset
from truth import blobs, lopsided_sphere, quick_fit, seeded

import geodiff as gd
from geodiff.training.rows import as_training_rows
from geodiff.training.splitting import split

DATA = lopsided_sphere().sample(500, seed=0)


class Scripted(nn.Module):
    """A user's network that calls `event` with the number of each training step."""

    def __init__(self, event=lambda step: 0.0):
        super().__init__()
        self.weight, self.event, self.steps = nn.Parameter(torch.zeros(3)), event, 0

    def forward(self, x, sigma):
        self.steps += self.training
        return self.weight * sigma[:, None] + (self.event(self.steps) if self.training else 0)


def weights_after(data=DATA, **options):
    model = gd.ScoreModel(gd.Sphere(2))
    quick_fit(model, data, steps=5, **options)
    return nn.utils.parameters_to_vector(model.parameters())


def test_the_seed_decides_the_run_whatever_holds_the_data():
    first = weights_after(seed=1)
    assert torch.equal(first, weights_after(DATA.numpy(), seed=1))
    assert torch.equal(first, weights_after(TensorDataset(DATA), seed=1))
    assert not torch.equal(first, weights_after(seed=2))


def test_a_dataset_can_carry_the_condition():
    labels, models = torch.arange(len(DATA)) % 2, []
    for data, condition in ((DATA, labels), (TensorDataset(DATA, labels), None)):
        models.append(gd.ScoreModel(gd.Sphere(2), condition=gd.Classes(2)))
        quick_fit(models[-1], data, condition=condition, validation=(DATA[:9], labels[:9]), steps=3)
    assert torch.equal(*(model.score(DATA, 0.1, condition=1) for model in models))


def test_history_and_budgets(capsys):
    model = gd.ScoreModel(gd.Sphere(2), network=Scripted())
    history = gd.fit(model, DATA, steps=60, seconds=1e6, device="cpu")
    assert history.steps == [25, 50, 60] == [25, 50, model.network.steps]
    assert len(history.validation_loss) == len(history.train_loss) == 3
    assert "100%" in capsys.readouterr().err
    history = quick_fit(model, DATA, steps=10**9, seconds=1e-9, validation=0)
    assert (history.steps, history.validation_loss) == ([10], [])


@pytest.mark.learning
def test_weights_count():
    x = torch.tensor([[-2.0], [2.0], [9.0]]).repeat(600, 1) + 0.2 * torch.randn(
        1800, 1, generator=seeded()
    )
    model = gd.ScoreModel(gd.Euclidean(1))
    quick_fit(model, x, weights=torch.tensor([1.0, 4, 0]).repeat(600))
    samples = model.sample(3000, seed=0)
    assert float((samples > 0).float().mean()) == pytest.approx(0.8, abs=0.04)
    assert (samples > 6).float().mean() < 0.003


@pytest.mark.learning
def test_the_weights_that_did_best_held_out_are_kept():
    model = gd.ScoreModel(gd.Sphere(2))
    history = quick_fit(model, DATA, validation=-DATA, steps=150)  # learning only makes it worse
    assert history.best_step < 150
    finished = gd.ScoreModel(gd.Sphere(2))
    quick_fit(finished, DATA, validation=0, steps=150)
    assert model.log_prob(-DATA[:100]).mean() > finished.log_prob(-DATA[:100]).mean()


@pytest.mark.parametrize("poison", [float("nan"), 1e4])
def test_a_diverged_run_says_when_and_hands_over_its_good_weights(poison):
    model = gd.ScoreModel(gd.Sphere(2), network=Scripted(lambda step: poison if step > 30 else 0.0))
    with pytest.raises(gd.DivergedError, match=r"diverged by step 50.*learning_rate") as caught:
        quick_fit(model, DATA)
    assert not model.calibrated
    assert not model.network.weight.any()
    model.load_state_dict(caught.value.best)
    assert model.calibrated
    assert 0 < model.network.weight @ DATA.mean(0) < 1


def test_a_loss_that_was_never_finite_is_not_blamed_on_the_learning_rate():
    model = gd.ScoreModel(gd.Sphere(2), network=Scripted(lambda step: float("nan")))
    with pytest.raises(gd.DivergedError, match="before any step") as caught:
        quick_fit(model, DATA)
    assert caught.value.best is None


@pytest.mark.parametrize("kind", ["regulariser", "implicit loss", "latent"])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_failed_fit_leaves_the_model_as_it_was(kind, fitted):
    model, data, _ = kinds.fit(kind) if fitted else kinds.KINDS[kind]()
    before = copy.deepcopy(model.train(not fitted))
    for error, options in [
        (ValueError, {"learning_rate": -1}),
        (gd.DivergedError, {"learning_rate": 1e12}),
    ]:
        with pytest.raises(error):
            gd.fit(model, data[:15], steps=4, **kinds.OPTIONS | options)
        assert kinds.same_weights(model, before)
        assert [part.training for part in model.modules()] == [p.training for p in before.modules()]
    assert model.loss(data, seed=0) == before.loss(data, seed=0)


def test_a_refused_fit_leaves_the_prior_of_a_region():
    model, data, _ = kinds.points(gd.Annulus(0.25, 1))
    model.calibrate(data)
    before = model.log_prob(data[:4])
    with pytest.raises(ValueError, match="learning_rate"):
        quick_fit(model, -data, learning_rate=-1)
    assert torch.equal(model.log_prob(data[:4]), before)


def test_a_failed_fit_brings_the_model_back_from_the_device(device):
    model = gd.ScoreModel(gd.Sphere(2))
    with pytest.raises(ValueError, match="batch_size"):
        quick_fit(model, DATA, batch_size=0, device=device)
    assert (model.device.type, model.calibrated) == ("cpu", False)


def test_a_failed_autoencoder_fit_leaves_no_range_behind():
    model = gd.ScoreModel(kinds.PICTURES, autoencoder=gd.nn.SmallAutoencoder(1, factor=2, width=8))
    before = copy.deepcopy(model)
    with pytest.raises(gd.DivergedError):
        gd.fit_autoencoder(model, blobs(20, 1, 8), steps=4, learning_rate=1e12, progress=False)
    assert kinds.same_weights(model, before)


def test_an_absurd_learning_rate_diverges():
    with pytest.raises(gd.DivergedError):
        quick_fit(gd.ScoreModel(gd.Sphere(2)), DATA, learning_rate=1e3)


@pytest.mark.learning
def test_an_interrupted_run_keeps_what_it_learned():
    def interrupt(step):
        if step > 30:
            raise KeyboardInterrupt
        return 0.0

    model = gd.ScoreModel(gd.Sphere(2), network=Scripted(interrupt))
    with pytest.raises(KeyboardInterrupt):
        quick_fit(model, DATA)
    assert model.network.weight @ DATA.mean(0) > 0.005


@pytest.mark.learning
def test_a_loop_of_ones_own():
    model = gd.ScoreModel(gd.Sphere(2))
    model.calibrate(DATA)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    before = model.loss(DATA.repeat(20, 1), seed=0)
    for step in range(1, 60):
        optimizer.zero_grad()
        model.loss(DATA, seed=step).backward()
        optimizer.step()
    assert model.loss(DATA.repeat(20, 1), seed=0) < before - 0.01


def test_the_users_noise_range_wins_and_a_second_fit_keeps_the_calibration():
    data = 1000 * torch.randn(100, 2, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(2), sde=gd.Brownian(sigma_min=7.0))
    quick_fit(model, data, steps=1)
    low, high = model.sigma_range
    assert low == pytest.approx(7, rel=1e-4)
    assert high > 10_000
    quick_fit(model, data / 10, steps=1)
    assert model.sigma_range == (low, high)
    with pytest.raises(ValueError, match="far outside"):
        quick_fit(model, data + 1e8, steps=1)


def test_a_second_fit_never_leaves_a_worse_model():
    model = gd.ScoreModel(gd.Sphere(2))
    quick_fit(model, DATA, steps=50)
    before = model.score(DATA, 0.3)
    assert quick_fit(model, -DATA, validation=DATA, steps=50).best_step == 0
    assert torch.equal(model.score(DATA, 0.3), before)


def test_heavy_rows_and_lone_classes_are_never_held_out():
    model = gd.ScoreModel(gd.Sphere(2), condition=gd.Classes(2))
    weights, labels = torch.ones(len(DATA)), torch.zeros(len(DATA))
    weights[3], labels[8] = 1000, 1
    train, held_out = split(model, as_training_rows(model, "data", DATA, labels, weights), 0.99, 0)
    assert (len(train), len(held_out)) == (5, 495)
    assert (train.weights.max(), train.conditions.max()) == (1000, 1)


def test_three_points_do_not_look_like_divergence():
    data = gd.Sphere(2).sample_uniform(3, generator=seeded(1))
    assert quick_fit(gd.ScoreModel(gd.Sphere(2)), data, steps=25).best_step == 25


def test_dropout_follows_the_seed_and_spares_the_global_generator():
    def run():
        network = Scripted(lambda step: nn.functional.dropout(torch.ones(3)))
        quick_fit(gd.ScoreModel(gd.Sphere(2), network=network), DATA, steps=5)
        return network.weight

    first = run()
    torch.rand(1)
    state = torch.get_rng_state()
    assert torch.equal(first, run())
    assert torch.equal(state, torch.get_rng_state())


def test_no_global_state_changes():
    script = """
import random, sys, numpy, torch
def state():
    return (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate(),
            torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled())
before = state()
import geodiff as gd
assert "matplotlib" not in sys.modules
model = gd.ScoreModel(gd.Sphere(2), symmetry=gd.Cyclic(2))
gd.fit(model, gd.distributions.DottedSphere().sample(100), steps=2, seed=None, progress=False)
gd.plot.density(model, data=model.sample(5), pixels=20)
assert state() == before and "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

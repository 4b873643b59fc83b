"""Trained models against densities that are known exactly."""

import math

import pytest
import torch
from truth import (
    fibonacci_sphere,
    kl,
    lopsided_plane,
    lopsided_sphere,
    lopsided_torus,
    quick_fit,
    seeded,
    total_variation,
)

import geodiff as gd
from geodiff.data.distributions import KernelMixture


@pytest.mark.learning
def test_densities_are_learned(sphere_model, torus_model):
    assert -0.01 < kl(lopsided_sphere(), sphere_model) < 0.06
    assert -0.01 < kl(lopsided_torus(), torus_model) < 0.06


def test_sphere_density_integrates_to_one_and_matches_its_samples(sphere_model):
    grid = fibonacci_sphere(20_000)
    masses = sphere_model.log_prob(grid).exp() * 4 * math.pi / len(grid)
    assert float(masses.sum()) == pytest.approx(1, abs=0.01)
    samples = sphere_model.sample(40_000, sampler="rk4", seed=0)
    assert (samples.norm(dim=1) - 1).abs().max() < 1e-5
    assert total_variation(samples, grid, masses) < 0.05


def test_torus_density_integrates_to_one_and_matches_its_samples(torus_model):
    place = torch.arange(17_711, dtype=torch.float64)  # a Fibonacci lattice
    grid = (
        2 * math.pi * (torch.stack([place, place * 10_946], 1) / len(place) % 1) - math.pi
    ).float()
    masses = torus_model.log_prob(grid).exp() * 4 * math.pi**2 / len(grid)
    assert float(masses.sum()) == pytest.approx(1, abs=0.01)
    samples = torus_model.sample(40_000, sampler="rk4", seed=0)
    assert samples.double().abs().max() < math.pi
    assert total_variation(samples, grid, masses) < 0.05


@pytest.mark.learning
def test_default_samples_match_the_data(sphere_model, torus_model):
    for model, truth in ((sphere_model, lopsided_sphere()), (torus_model, lopsided_torus())):
        data = truth.sample(200_000, seed=1)
        shares = torch.full((len(data),), 1 / len(data))
        assert total_variation(model.sample(30_000, seed=0), data, shares) < 0.05


@pytest.mark.learning
def test_few_samples_stray_between_sharp_modes():
    truth = KernelMixture(gd.Sphere(2), torch.cat([torch.eye(3), -torch.eye(3)]), 0.01)
    model = gd.ScoreModel(truth.domain)
    quick_fit(model, truth.sample(5000, seed=0), steps=1200)
    distances = torch.cdist(model.sample(10_000, seed=0), truth.centres).amin(1)
    assert (distances > 0.05).float().mean() < 0.001


@pytest.mark.learning
def test_poles_antipodes_and_the_seam_are_ordinary_points(sphere_model, torus_model):
    poles = torch.cat([torch.eye(3), -torch.eye(3)])
    assert sphere_model.log_prob(poles).isfinite().all()
    assert sphere_model.score(poles, 0.01).isfinite().all()
    corners = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]) * math.pi
    values = torus_model.log_prob(corners)
    assert (values - lopsided_torus().log_prob(corners)).abs().max() < 0.5
    assert values.max() - values.min() < 0.01


@pytest.mark.learning
def test_blur_gives_the_density_and_score_under_noise(sphere_model):
    truth = lopsided_sphere()
    noisy = KernelMixture(
        truth.domain, truth.centres, (truth.sigmas**2 + 0.09).sqrt(), truth.weights
    )
    x = noisy.sample(300, seed=1).requires_grad_()
    expected = noisy.log_prob(x)
    assert abs((expected - sphere_model.log_prob(x, blur=0.3)).mean()) < 0.04
    assert (expected - sphere_model.log_prob(x)).mean() > 0.3
    (gradient,) = torch.autograd.grad(expected.sum(), x)
    assert 0.3 * (sphere_model.score(x, 0.3) - gradient).norm(dim=1).mean() < 0.1


@pytest.mark.learning
def test_units_and_offsets_change_nothing():
    truth, found = lopsided_plane(), []
    data, points = truth.sample(4000, seed=0), truth.sample(500, seed=1)
    for scale, shift in ((1.0, 0), (1e-6, 0), (1e6, 0), (1.0, 5e9)):
        model = gd.ScoreModel(truth.domain)
        quick_fit(model, data.double() * scale + shift if shift else data * scale, steps=150)
        log_prob = model.log_prob(points.double() * scale + shift) + 2 * math.log(scale)
        found.append(float((truth.log_prob(points) - log_prob).mean()))
        samples = (model.sample(2000, seed=0) - shift) / scale
        assert torch.allclose(samples.float().std(0), data.std(0), rtol=0.1)
        assert len(samples.unique(dim=0)) == 2000
    assert max(found) - min(found) < 0.05
    assert max(found) < 0.2


@pytest.mark.learning
def test_columns_in_different_units():
    truth, scale = lopsided_plane(), torch.tensor([1e4, 1e-3])
    model = gd.ScoreModel(truth.domain)
    quick_fit(model, truth.sample(10_000, seed=0) * scale, steps=400)
    x = truth.sample(500, seed=1)
    assert abs((truth.log_prob(x) - model.log_prob(x * scale) - scale.log().sum()).mean()) < 0.2


@pytest.mark.learning
@pytest.mark.parametrize("outlier", [-9999.0, 1e6])
def test_one_outlier_does_not_spoil_the_rest(outlier):
    truth = lopsided_plane()
    data, model = truth.sample(4000, seed=0), gd.ScoreModel(truth.domain)
    data[5] = outlier
    quick_fit(model, data, validation=0, steps=400)
    assert abs(kl(truth, model, 500)) < 0.3
    assert model.log_prob([[1e3, 1e3]]) < -15


def test_a_constant_column_stays_put_beside_a_wide_one():
    data = torch.stack([1e6 * torch.randn(100, generator=seeded()), torch.full((100,), 5.0)], 1)
    model = gd.ScoreModel(gd.Euclidean(2))
    model.calibrate(data)
    assert (model.float().sample(100, seed=0)[:, 1] - 5).abs().max() < 0.01


@pytest.mark.parametrize("sde", [gd.Brownian(), gd.VariancePreserving()], ids=["VE", "VP"])
def test_a_calibrated_flat_model_is_the_best_gaussian(sde):
    spread = torch.tensor([[3.0, 6.0, 12.0], [6.0, 6.0, 3.0]])
    data = 100 + spread * torch.randn(5000, 2, 3, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(2, 3), sde=sde)
    model.calibrate(data)
    mean, std, x = data.mean(0), data.std(0), data[:50]
    expected = torch.distributions.Normal(mean, std).log_prob(x).sum((1, 2))
    assert torch.allclose(model.log_prob(x, tolerance=1e-4), expected, atol=0.02)
    assert torch.allclose(model.score(x, 4.0), (mean - x) / (std**2 + 16), atol=1e-3)
    assert torch.allclose(model.sample(5000, seed=0).std(0), std, rtol=0.04)


@pytest.mark.learning
def test_a_small_patch_of_a_large_sphere():
    earth = gd.Sphere(2, 6371.0)
    centres = earth.project(torch.tensor([[3000.0, 4000, 3948], [3002, 3999, 3947]]))
    truth, model = KernelMixture(earth, centres, [0.4, 0.8]), gd.ScoreModel(earth)
    quick_fit(model, truth.sample(5000, seed=0), steps=500)
    assert -0.03 < kl(truth, model, 1000) < 0.15


@pytest.mark.learning
def test_a_wide_torus_learns_more_than_its_wrapped_normal():
    domain = gd.Torus(20)
    truth = KernelMixture(domain, domain.sample_uniform(2, generator=seeded()), [0.3, 0.4], [2, 1])
    model = gd.ScoreModel(domain)
    quick_fit(model, truth.sample(20_000, seed=0), steps=300, batch_size=256)
    assert 0 < kl(truth, model, 200) < 3  # untrained, 16


@pytest.mark.learning
def test_fifty_points_are_not_memorised():
    truth = lopsided_sphere()
    data, points = truth.sample(50, seed=0), truth.sample(1000, seed=1)

    def log_kernels(x, width):  # von Mises-Fisher
        normaliser = 2 * math.pi * width**2 * (1 - math.exp(-2 / width**2))
        return (x @ data.T - 1) / width**2 - math.log(normaliser * len(data))

    width = max(
        torch.logspace(-2, 0, 30).tolist(),
        key=lambda each: log_kernels(data, each).fill_diagonal_(-math.inf).logsumexp(1).sum(),
    )
    model = gd.ScoreModel(truth.domain)
    gd.fit(model, data, progress=False, device="cpu")
    assert model.log_prob(points).mean() > log_kernels(points, width).logsumexp(1).mean() - 0.3


@pytest.mark.learning
def test_density_moves_with_a_vector_condition():
    hours = 1e4 + 24 * torch.rand(11_000, 1, generator=seeded())
    domain, angle = gd.Torus(1), (hours - 1e4) / 8
    x = domain.heat_kernel.sample(domain.project(angle), 0.2, generator=seeded(1))
    model = gd.ScoreModel(domain, condition=gd.Vector(1))
    quick_fit(model, x[1000:], condition=hours[1000:, 0])
    exact = domain.heat_kernel.log_prob(x[:1000], angle[:1000], 0.2)
    assert abs((exact - model.log_prob(x[:1000], condition=hours[:1000])).mean()) < 0.1


@pytest.mark.learning
def test_classes_and_the_shapes_of_conditional_samples():
    labels = ["west", "east"] * 1000
    x = torch.tensor([[-3.0], [3.0]]).repeat(1000, 1) + 0.3 * torch.randn(
        2000, 1, generator=seeded()
    )
    model = gd.ScoreModel(gd.Euclidean(1), condition=gd.Classes(["east", "west"]))
    quick_fit(model, x, condition=labels)
    samples = model.sample(1500, condition=["east", "west", "east"], seed=0)  # more than a chunk
    assert samples.shape == (1500, 3, 1)
    assert torch.allclose(samples.mean(0)[:, 0], torch.tensor([3.0, -3, 3]), atol=0.1)
    assert model.sample(condition=["west", "east"], seed=0).sign().tolist() == [[-1], [1]]
    log_prob = model.log_prob(samples[:50], condition=["east", "west", "west"])
    assert (log_prob[:, 2].max() < log_prob[:, 1].min()).item()

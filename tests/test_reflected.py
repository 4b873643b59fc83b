"""Models in regions."""

import math
import pickle

import pytest
import torch
from toys import L_ROOM
from truth import kl, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.data.distributions import Bumps, KernelMixture, RadialCheckerboard


def radius(x):
    return x.double().norm(dim=1)


@pytest.mark.parametrize(
    ("build", "inside"),
    [
        (lambda: gd.Box([0.1, 7], [0.3, 700]), lambda x: (x[:, 0] >= 0.1) & (x[:, 0] <= 0.3)),
        (lambda: gd.Annulus(0.25, 1), lambda x: (radius(x) >= 0.25) & (radius(x) <= 1)),
        (lambda: gd.Polygon(L_ROOM), lambda x: (x.amin(1) <= 1) & ((x - 1).abs().amax(1) <= 1)),
        (lambda: gd.Simplex(5), lambda x: (x.amin(1) >= 0) & ((x.sum(1) - 1).abs() < 1e-6)),
        (lambda: gd.Constrained(gd.Sphere(2), lambda x: 0.3 - x[:, 2]), lambda x: x[:, 2] >= 0.3),
    ],
)
def test_a_wild_network_cannot_leave_or_pile_up_on_the_walls(build, inside):
    model = shaken(gd.ScoreModel(build()))
    for sampler in ("euler", "heun", "adams", "rk4", "sde", "langevin"):
        x = model.sample(1000, sampler=sampler, steps=5, seed=0)
        assert x.dtype == torch.float32
        assert inside(x.double()).all()
        assert (model.domain.clearance(x) < 1e-6).sum() < 30  # clamping would put hundreds there


@pytest.mark.learning
def test_a_density_against_the_walls_of_a_room():
    domain = gd.Polygon(L_ROOM)  # whose prior's table is blurred by 0.054
    truth = Bumps(domain, [[1, 1], [2, 0], [0, 1.6], [0.5, 0.5]], [0.03, 0.3, 0.03, 0.02])
    model = gd.ScoreModel(domain)
    data = truth.sample(20_000, seed=0)
    quick_fit(model, data, steps=200, batch_size=512)
    assert -0.03 < kl(truth, model, 1000) < 0.08  # untrained, 0.64
    grid = torch.cartesian_prod(*[(torch.arange(70) + 0.5) / 35] * 2)
    log_prob = model.log_prob(grid)
    assert torch.equal(log_prob == -math.inf, grid.amin(1) > 1)
    assert float(log_prob.exp().sum()) / 35**2 == pytest.approx(1, abs=0.02)
    samples = model.sample(8000, steps=8, seed=0)
    found, expected = ((domain.clearance(x) < 0.03).float().mean() for x in (samples, data))
    assert float(found) == pytest.approx(float(expected), rel=0.15)


@pytest.mark.learning
def test_a_box_with_columns_in_other_units_and_data_on_its_walls():
    unit = KernelMixture(gd.Box([0, 0], [1, 1]), [[0, 0.3], [0.8, 1]], [0.1, 0.15], [2, 1])
    low, width = torch.tensor([5e6, 0]).double(), torch.tensor([100, 1e-3]).double()
    model, data = gd.ScoreModel(gd.Box(low, low + width)), unit.sample(10_000, seed=0)
    data[:3] = torch.tensor([[0, 0], [1, 1], [0, 0.3]])
    quick_fit(model, low + width * data, steps=300)
    x = unit.sample(500, seed=1)
    assert (
        abs((unit.log_prob(x) - model.log_prob(low + width * x) - width.log().sum()).mean()) < 0.15
    )
    assert model.log_prob(low + width * data[:3]).isfinite().all()
    assert len(model.sample(500, seed=0)[:, 0].unique()) == 500


@pytest.mark.learning
@pytest.mark.parametrize(
    "parts",
    [
        {"loss": gd.ConstrainedScoreMatching()},
        {"loss": gd.ImplicitScoreMatching(), "sde": gd.RandomWalk(0.005, reflection="metropolis")},
        {"sde": gd.RandomWalk(stop_early=False)},
    ],
    ids=["sum of Gaussians", "implicit, Metropolis", "uniform prior"],
)
def test_other_losses_and_walks(parts):
    truth = Bumps(gd.Ball(1), [[1.0], [-0.3]], [0.025, 0.02], [2, 1])
    model = gd.ScoreModel(truth.domain, **parts)
    quick_fit(model, truth.sample(10_000, seed=0), steps=200, batch_size=512)
    assert abs(kl(truth, model, 500)) < 0.15  # untrained, 0.47 or more


def test_the_sum_of_gaussians_is_the_kernel_in_a_square_corner():
    square, sigma = gd.Polygon([[0, 0], [1, 0], [1, 1], [0, 1]]), 0.05
    x0, x = 0.1 * torch.rand(2, 200, 2, generator=seeded())
    terms = -(square.mirror_images(x0) - x).square().sum(2) / (2 * sigma**2)
    exact = gd.Box([0, 0], [1, 1]).heat_kernel.log_prob(x, x0, sigma)
    assert torch.allclose(terms.logsumexp(0) - math.log(2 * math.pi * sigma**2), exact, atol=1e-3)


@pytest.mark.parametrize(("wall", "slides"), [("normal", True), ("whole", False)])
def test_the_score_at_a_wall(wall, slides):
    model = shaken(gd.ScoreModel(gd.Ball(2), sde=gd.RandomWalk(wall=wall)))
    x = gd.Sphere(1).sample_uniform(50, generator=seeded())
    score = 0.1 * model.score(x, 0.1)
    assert (score * x).sum(1).abs().max() < 1e-3
    assert (score.norm(dim=1).mean() > 0.05) == slides


def test_symmetry_about_the_middle_of_a_region():
    domain, group = gd.Polygon([[1, 1], [3, 1], [3, 3], [1, 3]]), gd.Dihedral(4, centre=[2, 2])
    model, x = (
        shaken(gd.ScoreModel(domain, symmetry=group)),
        1 + torch.rand(50, 2, generator=seeded()),
    )
    model.calibrate(x)
    assert gd.testing.check_equivariance(model, tolerance=1e-3) < 1e-3
    assert torch.allclose(model.log_prob(x[:5]), model.log_prob(4 - x[:5]), atol=0.03)
    assert torch.allclose(model.sample(500, steps=3, seed=0).mean(0), torch.tensor(2.0), atol=0.1)


def test_a_far_coordinate_that_the_group_leaves_alone_is_recentred():
    domain = gd.Product(gd.Box([-1, -1, 5e6], [1, 1, 5e6 + 2]), gd.Box(1.7e9, 1.7e9 + 600))
    model = gd.ScoreModel(domain, symmetry=gd.Cyclic(4, factor=0))
    model.calibrate(domain.sample_uniform(500, generator=seeded()))
    assert model.sigma_range[0] < 0.01
    assert len(model.sample(200, steps=2, seed=0)[:, 2:].unique()) == 400


def test_a_given_range_of_noise_and_the_early_stop():
    model = gd.ScoreModel(gd.Ball(1), sde=gd.Brownian(sigma_min=0.2))
    model.calibrate([[-0.1], [0.1]])
    assert model.sigma_range == pytest.approx((0.2, 0.6))
    with pytest.raises(ValueError, match="too coarse"):
        gd.ScoreModel(gd.Ball(1), sde=gd.Brownian(1e-4, 1e-3)).calibrate([[-0.1], [0.1]])


@pytest.mark.learning
def test_each_class_gets_its_own_prior_even_a_rare_one():
    domain = gd.Ball(1)
    laws = [Bumps(domain, [[1.0]], 0.025), Bumps(domain, [[-0.4]], 0.15)]
    data = torch.cat([laws[0].sample(5000, seed=0), laws[1].sample(60, seed=0)])
    model = gd.ScoreModel(domain, condition=gd.Classes(3))
    quick_fit(model, data, condition=(torch.arange(5060) >= 5000) * 1, steps=100, batch_size=256)
    for label, (law, bound) in enumerate(zip(laws, (0.1, 0.25), strict=True)):
        x = law.sample(500, seed=1)
        assert abs((law.log_prob(x) - model.log_prob(x, condition=label)).mean()) < bound
    means = model.sample(1000, condition=[0, 1], seed=0).mean(0)[:, 0]
    assert means.tolist() == pytest.approx([0.98, -0.4], abs=0.08)
    with pytest.raises(ValueError, match="no rows in training"):
        model.sample(condition=2)


def within_a_radian(x):
    return x[:, 0].abs() - 1


def test_constraints_see_wrapped_angles_and_can_be_pickled():
    domain = pickle.loads(pickle.dumps(gd.Constrained(gd.Torus(1), within_a_radian)))
    assert domain.contains([[2 * math.pi - 0.5], [-0.5], [2.0]]).tolist() == [True, True, False]


def test_rooms_behind_a_thin_wall_keep_their_shares():
    domain = gd.Constrained(gd.Box([-1, -1], [1, 1]), lambda x: 1e-3 - x[:, 0].abs(), lipschitz=1)
    x = 0.1 * torch.randn(2000, 2, generator=seeded())
    x[:, 0] = (x[:, 0].abs() + 1e-3) * torch.where(torch.arange(2000) < 200, -1, 1)
    model = gd.ScoreModel(domain)
    model.calibrate(x)
    share = (model.sample(3000, steps=3, seed=0)[:, 0] < 0).float().mean()
    assert float(share) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_radial_checkerboard(smoothing):
    truth = RadialCheckerboard(smoothing)
    grid = torch.cartesian_prod(*[(torch.arange(600) + 0.5) / 300 - 1] * 2)
    assert float(truth.log_prob(grid).exp().sum()) / 300**2 == pytest.approx(1, abs=0.003)
    entropy = -float(truth.log_prob(truth.sample(100_000, seed=0)).mean())
    assert entropy == pytest.approx(truth.entropy, abs=0.005)
    assert smoothing or truth.entropy == pytest.approx(0.4426, abs=1e-4)


def test_mmd_of_two_gaussians():
    x, y = torch.randn(2, 3000, 1, generator=seeded())
    exact = 2 * 3**-0.5 * (1 - math.exp(-1 / 6))
    assert gd.metrics.mmd(x + 1, y, widths=1.0) == pytest.approx(exact, rel=0.12)
    assert abs(gd.metrics.mmd(x, y)) < 1e-3

"""Learning with no heat kernel, on products, and where the volume is infinite."""

import math

import pytest
import torch
from toys import OwnSphere
from truth import fibonacci_sphere, kl, lopsided_sphere, quick_fit, seeded, total_variation

import geodiff as gd
from geodiff.data.distributions import KernelMixture
from geodiff.noise import Noise


def test_the_walks_target_is_the_score_on_average():
    process, sphere, n = gd.RandomWalk().on(OwnSphere()), gd.Sphere(2), 100_000
    x0, t = torch.tensor([0.0, 0, 1]).expand(n, 3), torch.full((n,), 0.6)
    state, target, _ = process.perturb(x0, t, Noise.seeded(0), None, 0 * t)
    assert float(state.x[:, 2].mean()) == pytest.approx(math.exp(-0.36), abs=0.01)
    # By parts, the mean of grad(z) . score is that of -Laplacian(z) = 2 z.
    found = (sphere.to_tangent(state.x, x0[0]) * target).sum(1).mean()
    assert float(found) == pytest.approx(2 * math.exp(-0.36), rel=0.04)


@pytest.mark.learning
def test_own_sphere_learns_a_density_that_matches_its_samples():
    truth, model = lopsided_sphere(), gd.ScoreModel(OwnSphere())
    quick_fit(model, truth.sample(20_000, seed=0), steps=200, batch_size=512)
    assert -0.02 < kl(truth, model, 1000) < 0.05
    grid, samples = fibonacci_sphere(16_000), model.sample(20_000, steps=8, seed=0)
    masses = model.log_prob(grid).exp() * 4 * math.pi / len(grid)
    assert float(masses.sum()) == pytest.approx(1, abs=0.02)
    assert (samples.norm(dim=1) - 1).abs().max() < 1e-5
    assert total_variation(samples, grid, masses) < 0.07


@pytest.mark.learning
@pytest.mark.parametrize(
    "options",
    [
        {"divergence": "exact"},
        {"divergence": "rademacher", "scaler": True},
        {"divergence": "gaussian"},
    ],
    ids=str,
)
def test_implicit_score_matching(options):
    truth = KernelMixture(gd.Sphere(1), [[1, 0], [-0.6, 0.8]], [0.1, 0.2], [3, 1])
    network = gd.nn.PointNetwork.for_domain(truth.domain, grid_levels=0)
    loss = gd.ImplicitScoreMatching(**options)
    model = gd.ScoreModel(truth.domain, sde=gd.Brownian(0.02), network=network, loss=loss)
    quick_fit(model, truth.sample(10_000, seed=0), steps=300, batch_size=512, validation=0)
    assert abs(kl(truth, model, 500)) < 0.15  # the uniform law's is 2
    assert (float(model.objective.scale) != 1) == options.get("scaler", False)


def two_circles(x):
    return (x.square().sum(-1) - 1) * ((x - torch.tensor([3.0, 0])).square().sum(-1) - 0.25)


def test_separate_pieces_get_their_shares_or_a_refusal():
    domain = gd.ZeroSet(two_circles, [-1.5, -1.5], [4, 1.5])
    x = domain.sample_uniform(5000, generator=seeded())
    weights = torch.where(x[:, 0] > 2, 1.0, 0.125)
    model = gd.ScoreModel(domain)
    quick_fit(model, x, weights=weights, steps=10)
    assert float((model.sample(4000, steps=4, seed=0)[:, 0] > 2).float().mean()) == pytest.approx(
        0.8, abs=0.03
    )
    with pytest.raises(ValueError, match="separate pieces"):
        gd.ScoreModel(domain, condition=gd.Vector(1)).calibrate(x, condition=x[:, 1])


@pytest.mark.learning
def test_a_pose_in_angstroms_with_torsions():
    domain = gd.Product(gd.Rotations(), gd.Euclidean(3), gd.Torus(2))
    centres = [torch.eye(3), torch.tensor([31.0, -12, 140]), torch.tensor([3.0, -1])]
    laws = [
        KernelMixture(*each) for each in zip(domain.factors, centres, [0.3, 8, 0.2], strict=True)
    ]
    x = domain.join(*(law.sample(11_000, seed=seed) for seed, law in enumerate(laws)))
    model = gd.ScoreModel(domain)
    quick_fit(model, x[300:], steps=300, batch_size=512)
    exact = sum(law.log_prob(part) for law, part in zip(laws, domain.split(x[:300]), strict=True))
    assert abs((exact - model.log_prob(x[:300])).mean()) < 0.3
    samples = model.sample(1000, seed=0)
    assert domain.contains(samples, tolerance=1e-5).all()
    assert torch.allclose(domain.split(samples)[1].std(0), torch.tensor(8.0), rtol=0.1)


@pytest.mark.learning
def test_a_wrapped_normal_far_out_in_the_poincare_ball():
    ball, centre = gd.PoincareBall(2), torch.tensor([0.8, 0.3]).expand(6000, 2)
    v = 0.5 * ball.random_tangent(ball.locate(centre), torch.randn(6000, 2, generator=seeded()))
    x, radius = ball.exp(centre, v), ball.norm(centre, v)
    exact = -2 * radius**2 - math.log(math.pi / 2) - (radius.sinh() / radius).log()
    model = gd.ScoreModel(ball)
    quick_fit(model, x[500:], steps=150, batch_size=512)
    assert abs((exact[:500] - model.log_prob(x[:500])).mean()) < 0.06
    found = ball.dist(centre[:2000], model.sample(2000, steps=8, seed=0))
    assert float(found.square().mean()) == pytest.approx(0.5, rel=0.12)


@pytest.mark.learning
def test_log_normal_variances_have_their_density_in_the_invariant_metric():
    truth = KernelMixture(gd.Euclidean(1), [[-7.0], [-5.0]], [0.4, 0.2])
    model, logs = gd.ScoreModel(gd.PositiveDefinite(1)), truth.sample(5000, seed=0)
    x = logs.exp()[..., None]
    quick_fit(model, x[500:], steps=150, batch_size=256)
    gap = truth.log_prob(logs[:500]) - model.log_prob(x[:500])
    assert abs(gap.mean()) < 0.12  # the best single log-normal's is 0.6

"""Guidance against laws that are known, with exact scores in place of a network."""

import math

import laws
import pytest
import torch
from kinds import KINDS, fit
from laws import Gaussian, Uniform, reweighted
from truth import seeded

import geodiff as gd
from geodiff.sampling import (
    Confine,
    Constraint,
    Cost,
    Descent,
    EffectiveSizeWarning,
    Guidance,
    Observed,
    Projection,
)

pytestmark = pytest.mark.filterwarnings("ignore::geodiff.sampling.EffectiveSizeWarning")
CORRELATED = torch.tensor([[1, 0.9], [0.9, 1]])
GIVEN_FIRST = math.sqrt(1 - 0.9**2)


def normal(sde=gd.Brownian, **parts):
    return gd.ScoreModel(gd.Euclidean(2), sde=sde(3e-3, 30), network=Gaussian(CORRELATED), **parts)


def require_moments(x, mean, std):
    mean, std = torch.as_tensor(mean), torch.as_tensor(std)
    assert ((x.mean(0) - mean).abs() < 0.1 * std).all()
    assert ((x.std(0) / std - 1).abs() < 0.12).all()


def require_law(x, draws, log_weights):
    """Each coordinate's mean, and the share of samples above it, are those of reweighted draws."""
    mean, std, size = reweighted(draws, log_weights, lambda x: x.flatten(1))
    assert size > 2500
    assert ((x.flatten(1).mean(0) - mean).abs() < 0.1 * std).all()
    shares = reweighted(draws, log_weights, lambda x: x.flatten(1) > mean)[0]
    # Samples worth 2,000 and the reference leave a standard error of 0.013, in some 80 shares.
    assert ((x.flatten(1) > mean).double().mean(0) - shares).abs().max() < 0.045


def first(x):
    return x.flatten(1)[:, 0]


@pytest.mark.parametrize("kind", ["cost", "narrow cost", "band", "measurement"])
@pytest.mark.parametrize("name", ["plane", "sphere", "torus", "rotations", "region", "mesh"])
def test_the_law_is_the_tilted_one(name, kind):
    """The first is mild enough for rejection, and the rest take sequential Monte Carlo."""
    model, draw = getattr(laws, name)()
    draws = draw(600_000)
    near = (first(draws) - 0.7).abs() < 0.01
    guidance, log_weights = {
        "cost": (Cost(lambda x: 0.7 * first(x).sin()), -0.7 * first(draws).sin()),
        "narrow cost": (
            Cost({lambda x: (first(x) - 0.7) ** 2: 2e4}),
            -2e4 * (first(draws) - 0.7) ** 2,
        ),
        "band": (Constraint(lambda x: (first(x) - 0.7).abs() - 0.01), near.log()),
        "measurement": (Observed(0.7, operator=first), near.log()),
    }[kind]
    x = model.sample(4000, guidance=guidance, particles=12_000, seed=0)
    assert model.domain.contains(x).all()
    if kind == "measurement":
        assert (first(x) - 0.7).abs().max() < 1e-4
        x, draws = x.flatten(1)[:, 1:], draws.flatten(1)[:, 1:]
    assert kind != "band" or (first(x) - 0.7).abs().max() < 0.01 + 1e-6
    require_law(x, draws, log_weights)


def test_a_measured_longitude_has_a_seam_and_two_poles():
    def longitude(x):
        return x[:, 1].atan2(x[:, 0])

    model, draw = laws.sphere()
    draws = draw(600_000)
    x = model.sample(4000, guidance=Observed(0.7, operator=longitude), particles=12_000, seed=0)
    require_law(x, draws, ((longitude(draws) - 0.7).abs() < 0.03).log())


def test_no_sample_is_carried_to_a_measurement_from_far_away():
    """The jump is too high to pass for a seam, so the twist stays flat."""
    seen = Observed(1001.0, operator=lambda x: x[:, 0] + 1000 * (x[:, 0] > 0))
    x = normal().sample(1000, guidance=seen, particles=20_000, seed=0)
    assert x[:, 1].mean() == pytest.approx(0.9, abs=0.07)
    assert x[:, 1].std() == pytest.approx(GIVEN_FIRST, rel=0.12)


def test_a_curve_of_many_values_is_fitted_by_weights():
    model, draw = laws.region()
    draws, t = draw(200_000), torch.linspace(-1, 1, 40)

    def line(x):
        return x[:, :1] + x[:, 1:] * t

    x = model.sample(2500, guidance=Observed(0.8 + 0 * t, operator=line, noise=1.5), seed=0)
    require_law(x, draws, -((line(draws) - 0.8) / 1.5).square().sum(1) / 2)
    with pytest.raises(ValueError, match="overdetermine"):
        model.sample(guidance=Observed(t, operator=line))


def test_two_sensors_of_one_coordinate_are_averaged_by_their_precision():
    sensors = [
        Observed(1.0, operator=first, noise=1e-3),
        Observed(1.003, operator=first, noise=2e-3),
    ]
    x = normal().sample(1500, guidance=sensors, seed=0).double()
    require_moments(x, [1.0006, 0.9], [1e-3 / 1.25**0.5, GIVEN_FIRST])


def test_sets_thinner_than_the_least_noise_get_shares_by_their_width():
    slits = Constraint(lambda x: ((x[:, 0] - 1).abs() - 1e-3).minimum((x[:, 0] + 1).abs() - 25e-5))
    x = normal().sample(2000, guidance=slits, particles=16_000, seed=0)
    assert (x[:, 0] > 0).double().mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("seed", range(2))
def test_a_rare_well_in_a_flat_cost_is_found_or_named(seed):
    """It holds 0.016% of the model's mass, and 90% of the law's."""
    well = Cost(lambda x: -12 * (10 * (x[:, 0] - 3.6)).sigmoid())
    with pytest.warns(EffectiveSizeWarning) as caught:
        x = normal().sample(500, guidance=well, seed=seed)
    assert (x[:, 0] > 3).double().mean() > 0.5 or caught[0].message.effective_size < 1


def test_a_bound_for_each_row_is_noticed_where_all_are_met():
    bounds = torch.linspace(2.5, 3, 30)
    x = normal().sample(30, guidance=Constraint(lambda x: (x[:, 0] - bounds).relu()), seed=0)
    assert (x[:, 0] <= bounds).all()


@pytest.mark.parametrize("sampler", ["rk4", "ddim", "langevin"])
def test_a_mild_cost_gives_independent_draws_with_any_sampler(sampler, recwarn):
    x = normal().sample(2000, guidance=Cost(lambda x: x[:, 0] / 2), sampler=sampler, seed=0)
    require_moments(x, [-0.5, -0.45], [1, 1])
    assert len(x.unique(dim=0)) > 0.95 * len(x)


def test_the_uniform_sphere_under_its_height_gives_von_mises_fisher():
    model = gd.ScoreModel(gd.Sphere(2), network=Uniform())
    heights = model.sample(4000, guidance=Cost(lambda x: x[:, 2]), seed=0)[:, 2]
    assert heights.mean() == pytest.approx(1 - 1 / math.tanh(1), abs=0.03)


@pytest.mark.parametrize("at", ["estimate", "state"])
@pytest.mark.parametrize("sde", [gd.Brownian, gd.VariancePreserving, gd.VarianceExploding])
def test_a_strong_cost_shifts_a_normal_law_by_its_slope(sde, at):
    x = normal(sde).sample(2000, guidance=Cost(lambda x: 3 * x[:, 0], at=at), sampler="rk4", seed=0)
    require_moments(x, [-3, -2.7], [1, 1])


@pytest.mark.parametrize(
    "guidance",
    [
        Observed([1.5, math.nan], [True, False]),
        Observed([1.5], [True, False]),
        Constraint(lambda x: torch.stack([x[:, 0] - 1.5, 1.5 - x[:, 0]], 1)),
        Constraint(lambda x: (x[:, 0] - 1.5) ** 2),
        Cost(lambda x: 1e8 * (x[:, 0] - 1.5) ** 2),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_correlated_coordinate_follows_the_one_that_is_held(guidance, dtype):
    x = normal().to(dtype).sample(1500, guidance=guidance, seed=0)
    assert x.dtype == dtype
    assert (x[:, 0] - 1.5).abs().max() < 1e-3
    require_moments(x[:, 1], 1.35, GIVEN_FIRST)


@pytest.mark.parametrize("noise", [1e-3, 0.5])
def test_a_measurement_leaves_as_much_doubt_as_its_noise(noise):
    x = normal().sample(2000, guidance=Observed([1.5, 0], [1, 0], noise=noise), seed=0)
    matrix = torch.eye(2).double()[:1]
    require_moments(
        x, *laws.gaussian_posterior(CORRELATED.double(), matrix, torch.tensor([1.5]), noise)
    )


def test_a_steep_measurement_is_met_less_often_than_a_gentle_one():
    """x = -1 and x = 1/3 both give 1, with odds exp(-1/2) to exp(-1/18) / 3."""
    guidance = Observed(1.0, operator=lambda x: torch.maximum(-x[:, 0], 3 * x[:, 0]))
    left = (
        (normal().sample(4000, guidance=guidance, particles=16_000, seed=0)[:, 0] < 0)
        .double()
        .mean()
    )
    assert left == pytest.approx(1 / (1 + math.exp(1 / 2 - 1 / 18) / 3), abs=0.03)


def test_a_measured_angle_is_taken_round_the_seam():
    model, draw = laws.torus()
    x, draws = model.sample(3000, guidance=Observed([3.14], [1, 0], noise=0.3), seed=0), draw(10**5)
    gaps = (draws[:, 0] - 3.14 + math.pi) % (2 * math.pi) - math.pi
    require_law(x, draws, -(gaps**2) / (2 * 0.3**2))


def test_the_stated_worth_of_samples_is_no_more_than_their_means_show():
    means, sizes = [], []
    for seed in range(3):
        with pytest.warns(EffectiveSizeWarning, match="200 guided samples of one") as caught:
            x = normal().sample(
                200, guidance=Observed(torch.full((30, 1), 2.5), [1, 0]), particles=400, seed=seed
            )
        means.append(x[..., 1].mean(0))
        sizes.append(caught[0].message.effective_size)
    shown = GIVEN_FIRST**2 / (torch.cat(means) - 2.25).square().mean()
    assert 0.7 * torch.cat(sizes).mean() < shown < 200


@pytest.mark.parametrize(
    "guidance",
    [
        Constraint(lambda x: 100 - x[:, 0]),
        Constraint(lambda x: torch.stack([x[:, 0], 0.1 - x[:, 0]], 1)),
        Constraint(lambda x: 1 + x.square()),
        Cost(lambda x: x[:, 0] + math.inf),
        Cost(lambda x: 1e4 * (x[:, 0] - 100) ** 2),
        Observed(-1.0, operator=lambda x: x.square().sum(1)),
    ],
)
def test_what_no_particle_can_meet_is_an_error(guidance):
    with pytest.raises(ValueError, match="particles could meet"):
        normal().sample(10, guidance=guidance, particles=300, seed=0)


def shifted_by_condition(**parts):
    def log_density(x, sigma, condition):
        return -(x - condition).square().sum(1) / (2 * (1 + sigma**2))

    return laws.exact_model(gd.Euclidean(2), log_density, sde=gd.Brownian(3e-3, 30), **parts)


@pytest.mark.parametrize("noise", [0.02, 1])
@pytest.mark.parametrize("group", [None, gd.Cyclic(2)])
def test_each_condition_keeps_its_own_particles(group, noise):
    model = shifted_by_condition(condition=gd.Vector(2, turns=True), symmetry=group)
    centres, measured = torch.tensor([[1.0, 0], [-1, 0.5]]), torch.tensor([0.5, -2])
    guidance = Observed(measured, operator=lambda x: x.sum(1), noise=noise)
    x = model.sample(1500, condition=centres, guidance=guidance, seed=0)
    pull = (measured - centres.sum(1))[:, None] / (2 + noise**2)
    require_moments(x, centres + pull, math.sqrt(1 - 1 / (2 + noise**2)))


@pytest.mark.parametrize("weight", [1.0, 1000.0])
def test_one_sample_for_each_row_of_a_cost_is_unbiased(weight):
    targets = torch.tensor([1.0, -1.0]).repeat(500)
    model, centres = shifted_by_condition(condition=gd.Vector(2)), torch.zeros(1000, 2)
    cost = Cost(lambda x: weight * (x[:, 0] - targets) ** 2 / 2)
    x = model.sample(
        condition=centres, guidance=cost, particles=None if weight == 1 else 32, seed=0
    )
    require_moments(x[:, 0] * targets, weight / (1 + weight), (1 + weight) ** -0.5)


def test_a_rare_place_with_much_weight_gets_its_share_with_one_sample_each():
    model = shifted_by_condition(condition=gd.Vector(2))
    cost = Cost(lambda x: -math.log(19) * (100 * (x[:, 0] - 1.645)).sigmoid())
    x = model.sample(condition=torch.zeros(1000, 2), guidance=cost, sampler="ddim", seed=0)
    plain = model.sample(100_000, condition=[0.0, 0.0], sampler="ddim", seed=1)  # a little narrow
    odds = 19 * (plain[:, 0] > 1.645).sum() / (plain[:, 0] <= 1.645).sum()
    assert (x[:, 0] > 1.645).double().mean() == pytest.approx(float(odds / (1 + odds)), abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_takes_a_measurement_beside_a_cost(kind):
    model, _, given = fit(kind)
    condition = None if given is None else given[0]
    value = model.sample(9, condition=condition, seed=0).flatten(1)[:, 0].median()
    guidance = [Observed(value, operator=first), Cost(lambda x: 0.1 * x.flatten(1)[:, 1])]
    x = model.sample(2, condition=condition, guidance=guidance, particles=8, seed=0)
    assert model.domain.contains(x).all()
    assert first(x).tolist() == pytest.approx([float(value)] * 2, abs=1e-3)


def test_guidance_sees_the_users_units_and_pose():
    model = gd.ScoreModel(
        gd.Euclidean(2), symmetry=gd.Cyclic(4), condition=gd.Vector(2, turns=True)
    )
    data = 100 * torch.randn(40, 2, generator=seeded())
    model.calibrate(data, condition=data.flip(0))
    for kind in (Constraint, Projection):
        x = model.sample(condition=data, guidance=kind(lambda x: 50 - x[:, 0]), seed=0)
        assert 48 < x[:, 0].min() < 60


def test_a_guidance_of_ones_own_sees_all_the_rows_at_once():
    class Paste(Guidance):
        def shift(self, course, estimate, t):
            return targets - estimate.x

    targets = torch.rand(80, 1, 32, 32, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(1, 32, 32), network=Uniform())
    assert model.chunk_size < len(targets)
    assert torch.allclose(model.sample(80, guidance=Paste(), steps=3), targets, atol=1e-3)


def test_descent_survives_a_steep_cost():
    x = normal().sample(200, guidance=Descent(lambda x: 1e12 * (x - 1).square().sum(1)), seed=0)
    assert (x - 1).abs().max() < 0.05


@pytest.mark.parametrize("domain", [gd.Sphere(2), gd.Ball(3)], ids=repr)
def test_a_projection_holds_and_leaves_room(domain):
    def outside(x):
        return torch.stack([0.3 - x[:, 2], 1000 * x[:, 0]], 1)

    model = gd.ScoreModel(domain, network=Uniform())
    x = model.sample(300, guidance=Projection(outside), sampler="heun", seed=0)
    assert domain.contains(x).all()
    assert (x[:, 2] > 0.3 - 20 * model.sigma_range[0]).all()
    assert (x[:, 0] < 20 * model.sigma_range[0]).all()
    assert x[:, 1].std() > 0.2


def test_confined_samples_stay_in_a_region_that_the_model_never_saw():
    region = gd.Annulus(0.5, 1)
    x = normal().sample(300, guidance=Confine(region), sampler="sde", steps=60, seed=0)
    assert region.contains(x).all()
    assert x.norm(dim=1).std() > 0.1


@pytest.mark.parametrize(
    ("guidance", "message"),
    [
        (torch.sin, "wrap a function"),
        (Cost(torch.sum), "a row for each"),
        ([1, 2], "one number"),
        (Cost(lambda x: x[:, 0].log()), "cost is NaN"),
        (Observed([1, 2, 3]), r"a measurement has shape \(2,\)"),
        (Observed([1, math.nan]), "mask= does not hide"),
    ],
)
def test_bad_guidance_is_named(guidance, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normal().sample(3, guidance=guidance)


@pytest.fixture(scope="module")
def two_clumps():
    """Three parts of class 0 on the left, and one of class 1 on the right. Only the prior knows."""
    labels = (torch.arange(2000) % 4 == 0).long()
    data = 0.08 * torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    data[:, 0] += labels - 0.5
    model = gd.ScoreModel(gd.Ball(2), condition=gd.Classes(2, dropout=0.1), network={"width": 8})
    model.calibrate(data, condition=labels)
    return model


@pytest.mark.parametrize(
    ("guidance", "share"),
    [
        (1.0, 1),
        (0.0, 1 / 4),
        ([0.0, Cost(lambda x: -math.log(3) * (20 * x[:, 0]).sigmoid())], 1 / 2),
        ([0.0, Constraint(lambda x: -x[:, 0])], 1),
    ],
)
def test_guidance_sets_the_shares_of_a_prior_that_follows_the_data(two_clumps, guidance, share):
    assert two_clumps.sde.follows_data
    x = two_clumps.sample(1000, condition=1, guidance=guidance, steps=4, seed=0)
    assert float((x[:, 0] > 0.2).float().mean()) == pytest.approx(share, abs=0.045)


def test_a_file_with_no_pooled_table_opens(two_clumps, tmp_path):
    state = two_clumps.state_dict()
    state["sde.prior.heights"] = state["sde.prior.heights"][:2]
    gd.storage.write(tmp_path / "model", two_clumps.parts(), state)
    draws = [m.sample(20, condition=1, seed=0) for m in (two_clumps, gd.load(tmp_path / "model"))]
    assert torch.equal(*draws)


def test_a_list_of_one_measured_number_is_a_batch_of_one():
    guidance = Observed([0.7], operator=lambda x: x.sum(1))
    samples = normal().sample(4, guidance=guidance, seed=0)
    torch.testing.assert_close(samples.sum(2), torch.full((4, 1), 0.7), atol=1e-3, rtol=0)

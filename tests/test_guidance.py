"""Guidance against laws that are known, with exact scores in place of a network."""

import math

import pytest
import torch
from torch import nn

import geodiff as gd
from geodiff.sampling import Confine, Constraint, Cost, Langevin


class StandardNormal(nn.Module):
    def forward(self, x, sigma):
        return -sigma[:, None] * x / (1 + sigma[:, None] ** 2)


class Uniform(nn.Module):
    def forward(self, x, sigma):
        return 0 * x


def normal_model(sde=gd.Brownian):
    return gd.ScoreModel(gd.Euclidean(2), sde=sde(1e-3, 50), network=StandardNormal())


@pytest.mark.parametrize("sampler", ["rk4", "ddim", "multistep_sde"])
@pytest.mark.parametrize("sde", [gd.Brownian, gd.VariancePreserving])
def test_a_linear_cost_shifts_a_normal_law_by_its_slope(sde, sampler):
    cost = Cost({lambda x: x[:, 0]: 0.5, lambda x: x[:, 1]: -1.0})
    x = normal_model(sde).sample(8000, guidance=cost, sampler=sampler, seed=0)
    assert x.mean(0).tolist() == pytest.approx([-0.5, 1.0], abs=0.06)
    assert x.std(0).tolist() == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("at", ["state", "estimate"])
def test_a_cost_on_the_sphere_gives_von_mises_fisher(at):
    model = gd.ScoreModel(gd.Sphere(2), sde=gd.Brownian(0.05, 0.3), network=Uniform())
    cost, sampler = Cost(lambda x: -2 * x[:, 2], at=at), Langevin(corrections=40, strength=5)
    x = model.sample(2000, guidance=cost, sampler=sampler, steps=10, seed=0)
    assert gd.Sphere(2).contains(x).all()
    assert x[:, 2].mean() == pytest.approx(1 / math.tanh(2) - 0.5, abs=0.04)


def test_a_quadratic_cost_gives_the_product_of_normal_laws():
    x = normal_model().sample(4000, guidance=Cost(lambda x: 1.5 * (x - 1).square().sum(1)), seed=0)
    assert [*x.mean(0), *x.std(0)] == pytest.approx([0.75, 0.75, 0.5, 0.5], abs=0.03)


def test_a_steep_cost_does_not_blow_up():
    x = normal_model().sample(200, guidance=Cost(lambda x: 1e12 * (x - 1).square().sum(1)), seed=0)
    assert (x - 1).abs().max() < 0.05


@pytest.mark.parametrize(
    ("domain", "network"),
    [(gd.Euclidean(3), StandardNormal()), (gd.Sphere(2), Uniform()), (gd.Ball(3), Uniform())],
    ids=repr,
)
def test_a_constraint_holds_and_leaves_room(domain, network):
    def outside(x):
        return torch.stack([0.3 - x[:, 2], 1000 * x[:, 0]], 1)

    model = gd.ScoreModel(domain, network=network)
    x = model.sample(300, guidance=Constraint(outside), sampler="heun", seed=0)
    assert domain.contains(x).all()
    assert (x[:, 2] > 0.3 - 20 * model.sigma_range[0]).all()
    assert (x[:, 0] < 20 * model.sigma_range[0]).all()
    assert x[:, 1].std() > 0.2


def test_guidance_sees_the_users_units_and_pose():
    model = gd.ScoreModel(
        gd.Euclidean(2), symmetry=gd.Cyclic(4), condition=gd.Vector(2, turns=True)
    )
    data = 100 * torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    model.calibrate(data, condition=data.flip(0))
    x = model.sample(condition=data, guidance=Constraint(lambda x: 50 - x[:, 0]), seed=0)
    assert 48 < x[:, 0].min() < 60


def test_confined_samples_stay_in_a_region_that_the_model_never_saw():
    region = gd.Annulus(0.5, 1)
    x = normal_model().sample(300, guidance=Confine(region), sampler="sde", steps=60, seed=0)
    assert region.contains(x).all()
    assert x.norm(dim=1).std() > 0.1


@pytest.mark.parametrize(
    ("guidance", "message"),
    [(torch.sin, "wrap a function"), (Cost(torch.sum), "a row for each"), ([1, 2], "one number")],
)
def test_bad_guidance_is_named(guidance, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normal_model().sample(3, guidance=guidance)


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

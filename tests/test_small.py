"""The vectorised routines for small matrices, against LAPACK; and the ball against geoopt."""

import geoopt
import pytest
import torch
from truth import seeded, untrained

import geodiff as gd
from geodiff.manifolds import small
from geodiff.manifolds.rows import rows_last


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=seeded(len(shape)), dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [(5,), (300,), (2, 150)])
@pytest.mark.parametrize("side", [1, 2, 3, 4, 5])
def test_routines_agree_with_lapack(side, batch, dtype):
    a, b = normal(*batch, side, side, dtype=dtype), normal(side, 2, dtype=dtype)
    x = a @ a.mT + torch.eye(side)
    torch.testing.assert_close(small.times(a, a.mT, b), a @ a.mT @ b)
    root = small.cholesky(x)
    torch.testing.assert_close(root, torch.linalg.cholesky(x))
    torch.testing.assert_close(small.inverse_of_lower(root), root.inverse())
    assert not (small.cholesky(x - 100 * torch.eye(side))[..., -1, -1] > 0).any()
    for symmetric in (a + a.mT, 0 * x + torch.eye(side)):
        values, axes = small.eigh(symmetric)
        torch.testing.assert_close(values.sort().values, torch.linalg.eigvalsh(symmetric))
        torch.testing.assert_close(axes * values[..., None, :] @ axes.mT, symmetric)


def test_the_ball_agrees_with_geoopt():
    ours, theirs = gd.PoincareBall(3, 2.0), geoopt.Stereographic(torch.tensor(-2.0).double())
    x, v, u = 0.15 * normal(3, 200, 3)
    end, velocity, (carried,) = ours.move(ours.locate(x), v, u)
    torch.testing.assert_close(end.x, theirs.expmap(x, v))
    torch.testing.assert_close(velocity, theirs.transp(x, end.x, v))
    torch.testing.assert_close(carried, theirs.transp(x, end.x, u))
    torch.testing.assert_close(ours.logmap(x, u), theirs.logmap(x, u))
    torch.testing.assert_close(ours.dist(x, u), theirs.dist(x, u))


@pytest.mark.parametrize(
    "domain",
    [gd.Rotations(), gd.Stiefel(3, 2), gd.PositiveDefinite(2), gd.Annulus(0.2, 1)],
    ids=repr,
)
def test_the_layout_changes_no_result_and_users_get_their_own_back(domain):
    x = domain.walk(domain.origin().expand(300, *domain.shape).clone(), 0.3, 2, generator=seeded())
    v = 0.3 * domain.to_tangent(x, normal(*x.shape, dtype=x.dtype))
    torch.testing.assert_close(domain.exp(rows_last(x), rows_last(v)), domain.exp(x, v))
    results = (
        x,
        domain.exp(x, v),
        domain.project(x),
        untrained(domain).sample(300, sampler="euler", steps=2),
    )
    assert all(each.is_contiguous() for each in results)


def test_a_network_of_ones_own_may_view_its_input():
    class Flattening(torch.nn.Linear):
        def forward(self, x, sigma):
            return super().forward(x.view(-1, 3)).view_as(x)

    domain = gd.Rotations()
    model = gd.ScoreModel(domain, network=Flattening(3, 3))
    gd.fit(model, domain.sample_uniform(300, generator=seeded()), steps=2, progress=False)
    assert domain.contains(model.sample(300, steps=2, seed=0)).all()


def test_so_may_a_cost_a_constraint_and_a_drift():
    def pairs(x, t=None):
        return (x.view(-1, 2) ** 2).view_as(x) - 0.5

    models = (
        untrained(gd.Constrained(gd.Box(-1, [1] * 4), pairs)),
        untrained(gd.Euclidean(4), sde=gd.SDE(lambda x, t: -x + 0 * pairs(x))),
    )
    for model in models:
        x = model.sample(20, steps=2, guidance=gd.sampling.Cost(pairs), seed=0)
        assert model.domain.contains(x).all()


@pytest.mark.parametrize("sampler", ["rk4", "heun", "sde"])
def test_long_steps_stay_near_the_rotations(sampler):
    domain, seen = gd.Rotations(), []

    class Pull(torch.nn.Module):
        def forward(self, x, sigma):
            seen.append((x.mT @ x - torch.eye(3)).abs().max())
            return 2 * torch.eye(3).expand_as(x)

    x = gd.ScoreModel(domain, network=Pull()).sample(300, sampler=sampler, steps=4, seed=0)
    assert domain.contains(x).all()
    assert max(seen) < 0.05

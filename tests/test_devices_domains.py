"""Every domain takes points on either device, also once its model has moved."""

import copy

import geoopt
import kinds
import pytest
import torch
from test_contracts import DOMAINS
from torch import nn
from toys import TwoChartCircle
from truth import seeded

import geodiff as gd
from geodiff.manifolds import Region


class Ring(gd.Domain):
    """A user's domain that keeps a tensor in torch's usual way."""

    def __init__(self):
        super().__init__((2,), 1)
        self.register_buffer("middle", torch.tensor([0.5, 0.0]))

    def project(self, x):
        return self.middle + nn.functional.normalize(x - self.middle, dim=-1)


class Ellipse(nn.Module):
    """Stands for a learned signed distance function."""

    def __init__(self):
        super().__init__()
        self.rates = nn.Parameter(torch.tensor([1.0, 1.5]), requires_grad=False)

    def forward(self, x):
        return (x * self.rates).square().sum(-1) - 1


HOLDERS = [Ring(), gd.ZeroSet(Ellipse(), [-2, -2], 2), gd.Constrained(gd.Euclidean(2), Ellipse())]
MODELLED = [
    *HOLDERS,
    gd.from_geoopt(geoopt.Lorentz(), 3),
    gd.PositiveDefinite(2),
    gd.Stiefel(3, 2),
    gd.Simplex(2),
    TwoChartCircle(),
]


def some_points(domain, n):
    if domain.compact:
        return domain.sample_uniform(n, generator=seeded())
    return domain.project(domain.origin() + 0.1 * torch.randn(n, *domain.shape, generator=seeded()))


def geometry(domain, x, noise):
    state = domain.locate(x)
    v = 0.1 * domain.length_scale * domain.random_tangent(state, noise)
    y = domain.exp(x, v)
    found = {
        "exp": y,
        "project": domain.project(x + v / 10),
        "contains": domain.contains(x + noise),
        "beyond_walls": domain.beyond_walls(x + noise),
        "to_tangent": domain.to_tangent(x, noise),
        "raise_gradient": domain.raise_gradient(x, noise),
        "norm": domain.norm(x, v),
        "log_volume_element": domain.log_volume_element(x),
    }
    if domain.has_logmap:
        found |= {"dist": domain.dist(x, y), "transp": domain.transp(x, y, v)}
    if domain.has_exact_kernel:
        found["kernel"] = domain.heat_kernel.log_prob(y, x, 0.2 * domain.length_scale)
    if isinstance(domain, Region):
        found["clearance"] = domain.clearance(x)
    return found


@pytest.mark.parametrize("domain", DOMAINS + HOLDERS, ids=repr)
def test_a_domain_that_has_moved_works_where_its_points_are(domain, second_device):
    x = some_points(domain, 8)
    noise = torch.randn(x.shape, generator=seeded(1))
    moved = copy.deepcopy(domain).to(second_device)
    expected = geometry(domain, x, noise)
    for place in ("cpu", second_device):
        found = geometry(moved, x.to(place), noise.to(place))
        if domain.compact:
            drawn = moved.sample_uniform(4, generator=torch.Generator(place).manual_seed(0))
            assert drawn.device.type == place
            assert domain.contains(drawn.cpu()).all()
        assert {each.device.type for each in found.values()} == {place}
        torch.testing.assert_close(found, expected, check_device=False, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("domain", MODELLED, ids=repr)
def test_a_model_that_has_moved_agrees_with_its_copy_on_the_cpu(domain, second_device):
    sde = kinds.short_walk() if domain.compact and not domain.has_exact_kernel else None
    model = gd.ScoreModel(copy.deepcopy(domain), sde=sde, network=kinds.POINTS)
    x = some_points(domain, 60)
    gd.fit(model, x, steps=2, **kinds.OPTIONS | {"device": second_device})
    samples = model.sample(3, steps=2, seed=0)
    assert samples.device.type == second_device
    assert model.domain.contains(samples).all()
    on_cpu, sigma = copy.deepcopy(model).cpu(), 0.9 * model.sigma_range[1]
    torch.testing.assert_close(model.score(x, sigma), on_cpu.score(x, sigma), atol=1e-3, rtol=1e-3)
    options = {"tolerance": 1.0, "blur": model.sigma_range[1] * 0.99}
    found, expected = (each.log_prob(x[:2], **options) for each in (model, on_cpu))
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0)

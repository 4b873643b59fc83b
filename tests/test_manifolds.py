"""The curved domains against closed forms and other libraries."""

import json
import math
from pathlib import Path

import geoopt
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation
from toys import OwnSphere, peanut
from truth import seeded

import geodiff as gd

REFERENCE = json.loads((Path(__file__).parent / "data" / "heat_kernels.json").read_text())


def test_rotation_kernel_agrees_with_the_reference():
    domain, identity = gd.Rotations(), torch.eye(3).double()
    for row in REFERENCE["rotations"]:
        x = torch.tensor(Rotation.from_rotvec([0, 0, row["angle"]]).as_matrix())
        found = domain.heat_kernel.log_prob(x, identity, row["sigma"])
        slope = (x.T @ domain.heat_kernel.score(x, identity, row["sigma"]))[1, 0]
        assert float(found) == pytest.approx(row["log_prob"], rel=1e-6, abs=1e-6)
        assert float(slope) == pytest.approx(row["score"], rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("sigma", [0.3, 1.0, 2.0])
def test_rotation_draws_decay_as_the_first_mode(sigma):
    x = gd.Rotations().heat_kernel.sample(
        torch.eye(3).expand(50_000, 3, 3), sigma, generator=seeded()
    )
    assert torch.allclose(x.mean(0), math.exp(-(sigma**2)) * torch.eye(3), atol=0.01)


def test_quaternions_agree_with_scipy():
    theirs = Rotation.random(200, random_state=0)
    quaternions, matrices = (torch.tensor(each) for each in (theirs.as_quat(), theirs.as_matrix()))
    assert torch.allclose(gd.Rotations.from_quaternions(quaternions, order="xyzw"), matrices)
    back = gd.Rotations.to_quaternions(matrices, order="wxyz").roll(-1, 1)
    assert torch.allclose(back, quaternions * quaternions[:, 3:].sign())
    angles = gd.Rotations().dist(torch.eye(3).double().expand_as(matrices), matrices)
    assert torch.allclose(angles, torch.tensor(theirs.magnitude()))


def test_traced_geodesics_are_great_circles():
    sphere, own = gd.Sphere(2), OwnSphere()
    x = sphere.sample_uniform(500, generator=seeded())
    v, u = sphere.to_tangent(x, 0.7 * torch.randn(2, 500, 3, generator=seeded(1)))
    found, exact = (each.move(each.locate(x), v, u) for each in (own, sphere))
    assert torch.allclose(found.state.x, exact.state.x, atol=0.01)
    assert torch.allclose(found.carried[0], exact.carried[0], atol=0.03)
    assert own.volume == pytest.approx(4 * math.pi, rel=0.005)
    assert own.mixing_length == pytest.approx(0.5**0.5, rel=0.1)


def test_long_walk_on_a_torus_is_uniform_by_area():
    domain = gd.EmbeddedTorus(1, 0.6)
    ends = domain.walk(torch.tensor([1.6, 0, 0]).expand(10_000, 3), 4.5, 20, generator=seeded())
    around, across = (angle / (2 * math.pi) + 0.5 for angle in domain.to_angles(ends))
    assert stats.kstest(around, "uniform").statistic < 0.02
    by_area = across - 0.6 * (2 * math.pi * across).sin() / (2 * math.pi)
    assert stats.kstest(by_area, "uniform").statistic < 0.02


def test_long_walk_and_sampler_on_a_zero_set_are_uniform_by_area():
    domain = gd.ZeroSet(peanut, [-1.2] * 3, 1.2)
    along = torch.cos(torch.linspace(math.pi, 0, 4001).double())
    radius = (-peanut(along[:, None] * torch.eye(3)[0])).clamp(min=0).sqrt()
    areas = (math.pi * (radius[1:] + radius[:-1]) * along.diff().hypot(radius.diff())).cumsum(0)
    assert domain.volume == pytest.approx(float(areas[-1]), rel=0.005)
    ends = domain.walk(torch.tensor([1.0, 0, 0]).expand(6000, 3), 4.0, 24, generator=seeded())
    for x in (ends, domain.sample_uniform(6000, generator=seeded())):
        assert peanut(x).abs().max() < 1e-5
        share = areas[torch.searchsorted(along[1:-1], x[:, 0].double())] / areas[-1]
        assert stats.kstest(share, "uniform").statistic < 0.025


@pytest.mark.parametrize(
    ("manifold", "shape"),
    [
        (geoopt.EuclideanStiefelExact(), (4, 2)),
        (geoopt.PoincareBall(0.5), (3,)),
        (geoopt.SymmetricPositiveDefinite(), (3, 3)),
        (geoopt.Lorentz(), (3,)),
    ],
)
def test_geoopts_manifolds_keep_their_geodesics_and_metric(manifold, shape):
    domain = gd.from_geoopt(manifold, shape)
    start, noise = 0.2 * torch.randn(2, 50, *shape, generator=seeded())
    x = domain.project(start + (torch.eye(*shape) if len(shape) == 2 else 0))
    v = domain.random_tangent(domain.locate(x), noise)
    assert torch.allclose(domain.exp(x, v), manifold.expmap(x, v), atol=0.02)
    expected = manifold.inner(x, v, v, keepdim=True).flatten()
    assert torch.allclose(domain.inner(x, v), expected, rtol=1e-3)


def test_divergence_in_a_metric_that_is_not_ambient():
    ball, x = gd.PoincareBall(2), 0.6 * torch.rand(100, 2, generator=seeded())
    radius = 2 * x.norm(dim=1).atanh()
    expected = 1 + radius / radius.tanh()  # the Laplacian of distance^2 / 2

    def outward(x):
        return -ball.logmap(x, torch.zeros_like(x))

    assert torch.allclose(gd.divergence(outward, x, ball), expected, atol=1e-3)
    for method in ("rademacher", "gaussian"):
        found = gd.divergence(outward, x, ball, method=method, probes=100, seed=0)
        assert float((found - expected).mean()) == pytest.approx(0, abs=0.06)


class Ellipsoid(OwnSphere):
    def project(self, x):
        return x / (x / torch.tensor([2, 1, 1])).norm(dim=-1, keepdim=True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gd.ScoreModel(Ellipsoid()), "does not find the nearest point"),
        (lambda: gd.EmbeddedTorus(1, 1), "hole closes"),
        (lambda: gd.ZeroSet(peanut, [-0.8] * 3, 0.8), "leaves the box"),
        (lambda: gd.ZeroSet(lambda x: x.square().sum(-1) + 1, [-1] * 3, 1), "no point"),
        (lambda: gd.from_geoopt(geoopt.Stiefel(), (4, 2)), "canonical=False"),
        (lambda: gd.from_geoopt(geoopt.Sphere(), (4, 2)), "not the shape of one point"),
        (lambda: gd.Rotations.from_quaternions([1, 0, 0, 0], order="ijkw"), "order must be"),
        (lambda: gd.ScoreModel(gd.Rotations()).calibrate(-torch.eye(3)), "determinant 1"),
        (lambda: gd.Product(gd.Sphere(2), gd.Torus(1)).join([0, 0, 1]), "join needs"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()

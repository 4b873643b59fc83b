import math

import geoopt
import pytest
import torch
from toys import Interval, StretchedCircle, TwoChartCircle
from truth import seeded

import geodiff as gd

BUILT_IN = [gd.Sphere(1), gd.Sphere(2), gd.Sphere(5, 3.0), gd.Torus(3), gd.Euclidean(2, 3)]
ALL = [*BUILT_IN, StretchedCircle(), TwoChartCircle(), Interval()]


def points_and_tangents(domain, count):
    noise = torch.randn(count + 1, 500, *domain.shape, generator=seeded())
    state = domain.locate(
        domain.sample_uniform(500, generator=seeded(1)) if domain.compact else noise[0]
    )
    return state, *(domain.random_tangent(state, each) for each in noise[1:])


@pytest.mark.parametrize("domain", ALL, ids=repr)
def test_moving_keeps_inner_products_and_can_be_undone(domain):
    state, v, u = points_and_tangents(domain, 2)
    end, velocity, (carried,) = domain.move(state, v, u)
    assert domain.contains(end.x, tolerance=1e-5).all()
    assert torch.allclose(domain.to_tangent(end.x, carried), carried, atol=1e-5)
    for before, after in (((v, u), (velocity, carried)), ((u, u), (carried, carried))):
        assert torch.allclose(
            domain.inner(state.x, *before), domain.inner(end.x, *after), atol=1e-4
        )
    back, _, (returned,) = domain.move(end, -velocity, carried)
    assert torch.allclose(back.x, state.x, atol=1e-4)
    assert torch.allclose(returned, u, atol=1e-4)


@pytest.mark.parametrize("domain", ALL, ids=repr)
def test_frame_spans_the_tangent_space(domain):
    state, v = points_and_tangents(domain, 1)
    frame, flat = domain.tangent_frame(state).flatten(2), v.flatten(1)
    assert torch.allclose((frame * (frame * flat).sum(2, keepdim=True)).sum(0), flat, atol=1e-5)
    assert torch.allclose(frame.square().sum((0, 2)), torch.tensor(float(domain.dim)))


@pytest.mark.parametrize("domain", BUILT_IN, ids=repr)
def test_geoopts_optimisers_find_a_point(domain):
    state, v = points_and_tangents(domain, 1)
    goal = domain.exp(state.x, 0.3 * v)
    point = geoopt.ManifoldParameter(state.x.clone(), manifold=domain)
    optimizer = geoopt.optim.RiemannianSGD([point], lr=0.1, momentum=0.3)
    for _ in range(60):
        optimizer.zero_grad()
        domain.inner(point, domain.logmap(point, goal)).sum().backward()
        optimizer.step()
    assert domain.dist(point.detach(), goal).max() < 1e-4
    assert domain.check_point_on_manifold(point)


def test_sphere_agrees_with_geoopt_where_that_is_accurate():
    ours, theirs = gd.Sphere(3), geoopt.SphereExact()
    state, v = points_and_tangents(ours, 1)
    assert torch.allclose(ours.exp(state.x, v), theirs.expmap(state.x, v), atol=1e-5)


@pytest.mark.parametrize("angle", [0.0, 1e-6, 1e-3, 1.0, math.pi - 1e-3, math.pi])
def test_sphere_distance_is_accurate_at_both_ends(angle):
    domain, x = gd.Sphere(2), torch.tensor([1.0, 0, 0])
    y = -x if angle == math.pi else torch.tensor([math.cos(angle), math.sin(angle), 0])
    assert float(domain.dist(x, y)) == pytest.approx(angle, rel=1e-5)
    assert torch.allclose(domain.exp(x, domain.logmap(x, y)), y, atol=1e-6)


def test_sphere_exp_has_a_gradient_at_zero():
    x = torch.tensor([0.0, 0, 1])
    jacobian = torch.autograd.functional.jacobian(lambda v: gd.Sphere(2).exp(x, v), torch.zeros(3))
    assert torch.allclose(jacobian[:2, :2], torch.eye(2))


def test_volumes():
    assert gd.Sphere(2, 3.0).volume == pytest.approx(36 * math.pi)
    assert gd.Sphere(3).volume == pytest.approx(2 * math.pi**2)
    assert gd.Torus(2).volume == pytest.approx(4 * math.pi**2)
    assert gd.Torus(1000).compact
    assert not gd.Euclidean(1).compact


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_angles_are_half_open(dtype):
    angles = torch.tensor([math.pi, -math.pi, 3 * math.pi, -1e-30, 7.0], dtype=dtype)[:, None]
    wrapped = gd.Torus(1).project(angles).double()
    assert ((wrapped >= -math.pi) & (wrapped < math.pi)).all()
    assert ((wrapped - angles).cos() > 1 - 1e-10).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda: gd.Sphere(0),
        lambda: gd.Sphere(2.5),
        lambda: gd.Sphere(2, -1),
        lambda: gd.Torus(True),
        lambda: gd.Euclidean(2, 0),
    ],
)
def test_senseless_sizes_are_refused(build):
    with pytest.raises(ValueError, match="must be"):
        build()

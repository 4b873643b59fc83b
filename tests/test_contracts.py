"""Everything that is exported keeps the contracts, and the contracts catch mistakes."""

import math

import geoopt
import pytest
import torch
from shapes import cube, icosphere, sheet
from toys import L_ROOM, Interval, OwnSphere, StretchedCircle, TwoChartCircle, circle, peanut
from truth import shaken

import geodiff as gd
from geodiff.manifolds import Moved, State
from geodiff.testing import check_domain, check_equivariance, check_group

DOMAINS = [
    gd.Sphere(2),
    gd.Sphere(5, 3.0),
    gd.Torus(3),
    gd.Euclidean(2, 3),
    gd.Rotations(),
    gd.EmbeddedTorus(3, 1),
    gd.ZeroSet(peanut, [-1.2] * 3, 1.2),
    gd.Stiefel(3, 2),
    gd.Stiefel(4, 2),
    gd.PoincareBall(3, c=0.5),
    gd.PositiveDefinite(3),
    gd.Product(gd.Rotations(), gd.Euclidean(3), gd.Torus(2)),
    gd.Product(gd.Sphere(2), gd.Torus(1)),
    gd.from_geoopt(geoopt.Lorentz(), 3),
    gd.Box([0, -1], [3, 1]),
    gd.Box(0, 1, shape=(2, 3)),
    gd.Ball(3, 2.0, centre=[1, 0, 0]),
    gd.Annulus(0.25, 1),
    gd.Polytope([[-1, 0], [0, -1], [1, 3]], [0, 0, 3]),
    gd.Simplex(3),
    gd.Polygon(L_ROOM, holes=[circle(0.2, 5) + 0.5]),
    gd.Polygon(circle(1, 200), holes=[circle(0.3, 50)]),
    gd.Constrained(gd.Sphere(2), lambda x: 0.5 - x[:, 2]),
    gd.Constrained(gd.Euclidean(2), lambda x: (x**4).sum(1) - 1),
    gd.Constrained(gd.Box([0, 0], [1, 1]), lambda x: 0.3 - x.norm(dim=1), lipschitz=1),
    gd.Constrained(gd.Torus(2), lambda x: x.cos().sum(1) - 0.5),
    gd.Product(gd.Ball(2), gd.Torus(1)),
    icosphere(2),
    gd.Mesh(*cube()),
    gd.Mesh(*sheet(5, 5, lambda u, v: (u, v, u * v))),
    OwnSphere(),
    StretchedCircle(),
    TwoChartCircle(),
    Interval(),
]
GROUPS = [
    gd.SO2(),
    gd.SO3(),
    gd.Flip(),
    gd.Tetrahedral(),
    gd.Octahedral(),
    gd.Icosahedral(),
    gd.Cyclic(5),
    gd.Dihedral(4),
    gd.SymmetryGroup([[[1.0]], [[-1.0]]]),
]


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_domain_keeps_the_contracts(domain):
    check_domain(domain)


@pytest.mark.parametrize("group", GROUPS, ids=repr)
def test_group_keeps_the_contracts(group):
    check_group(group)


def test_nothing_exported_escapes_the_contracts():
    exported = {getattr(m, name) for m in (gd, gd.manifolds, gd.groups) for name in m.__all__}
    classes = {each for each in exported if isinstance(each, type)}
    bound = {each for each in classes if issubclass(each, gd.Domain | gd.SymmetryGroup)}
    assert bound - {type(each) for each in DOMAINS + GROUPS} == {
        gd.Domain,
        gd.manifolds.Region,
        gd.groups.ContinuousGroup,
    }


def planted(**methods):
    """The built-in sphere with no kernel to lean on, and some methods replaced."""
    domain = type("Planted", (gd.Sphere,), {"tangent_frame": gd.Domain.tangent_frame} | methods)(2)
    domain.heat_kernel, domain.log_volume = None, methods.get("log_volume", domain.log_volume)
    return domain


def in_a_cube(self, n, *, generator=None):
    return self.project(torch.rand(n, 3, generator=generator) - 0.5)


def by_latitude(self, n, *, generator=None):
    latitude, longitude = math.pi * (torch.rand(2, n, generator=generator) - 0.5)
    return gd.data.geography.from_lat_lon(latitude, 2 * longitude)


def by_retraction(self, state, v, *carried):
    end = self.project(state.x + v)
    velocity, *rest = (self.to_tangent(end, u) for u in (v, *carried))
    return Moved(State(end), velocity, tuple(rest))


@pytest.mark.parametrize(
    ("methods", "culprit"),
    [
        ({"to_tangent": lambda self, x, v: v}, "to_tangent"),
        ({"to_tangent": lambda self, x, v: v + (x * v).sum(-1, keepdim=True) * x}, "to_tangent"),
        ({"to_tangent": lambda self, x, v: v * torch.tensor([1, 1, 0])}, "to_tangent"),
        ({"sample_uniform": in_a_cube}, "sample_uniform"),
        ({"sample_uniform": by_latitude}, "sample_uniform"),
        ({"log_volume": math.log(1.15 * 4 * math.pi)}, "volume"),
        ({"log_volume": math.log(4 / 3 * math.pi)}, "volume"),
        ({"move": by_retraction}, "move"),
        ({"log_volume_element": lambda self, x: x[..., 0]}, "log_volume_element"),
        ({"logmap": lambda self, x, y: y - x}, "logmap"),
    ],
)
def test_a_planted_mistake_is_named(methods, culprit):
    with pytest.raises(AssertionError, match=f"^{culprit} "):
        check_domain(planted(**methods))


def test_a_wrong_kernel_is_named():
    domain = gd.Sphere(2)
    domain.heat_kernel.score = lambda x, x0, sigma: domain.logmap(x, x0) / sigma
    with pytest.raises(AssertionError, match=r"^heat_kernel\.score"):
        check_domain(domain)


def test_a_spoiled_group_is_named():
    group = gd.Cyclic(6)
    group.matrices = group.matrices[:5]
    with pytest.raises(AssertionError, match="lack the product"):
        check_group(group)


def test_a_model_without_the_symmetry_fails():
    with pytest.raises(AssertionError, match=r"^score is off"):
        check_equivariance(shaken(gd.ScoreModel(gd.Sphere(2))), gd.Cyclic(3))
    with pytest.raises(ValueError, match="score is zero"):
        check_equivariance(gd.ScoreModel(gd.Sphere(2)), gd.Cyclic(3))

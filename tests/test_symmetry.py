import math

import pytest
import torch
from scipy.spatial.transform import Rotation
from truth import kl, quick_fit, seeded, shaken, untrained

import geodiff as gd


def turn(axis, n):
    axis = torch.tensor(axis, dtype=torch.float64)
    return torch.tensor(
        Rotation.from_rotvec(axis / axis.norm() * 2 * math.pi / n).as_matrix()
    ).float()


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("domain", "group", "matrix"),
    [
        (gd.Sphere(2), gd.Cyclic(16), turn([0, 0, 1], 16)),
        (gd.Sphere(2), gd.Dihedral(3), turn([0, 0, 1], 3) * torch.tensor([1, -1, 1])),
        (gd.Sphere(2, 5.0), gd.Cyclic(3, axis=[1, 1, 1]), turn([1, 1, 1], 3)),
        (gd.Sphere(1), gd.Cyclic(5), turn([0, 0, 1], 5)[:2, :2]),
        (gd.Euclidean(4, 3), gd.Cyclic(4, axis=[1, 0, 0]), turn([1, 0, 0], 4)),
        (
            gd.Euclidean(4),
            gd.SymmetryGroup(torch.stack([torch.eye(4), -torch.eye(4)])),
            -torch.eye(4),
        ),
    ],
)
def test_score_is_equivariant_and_density_invariant(domain, group, matrix):
    x = domain.project(torch.randn(40, *domain.shape, generator=seeded()) + 0.7)
    plain, model = (shaken(gd.ScoreModel(domain, symmetry=each)) for each in (None, group))
    model.calibrate(x)
    assert relative_error(plain.score(x @ matrix.T, 0.1), plain.score(x, 0.1) @ matrix.T) > 0.05
    assert relative_error(model.score(x @ matrix.T, 0.1), model.score(x, 0.1) @ matrix.T) < 1e-5
    assert torch.allclose(model.log_prob(x[:5] @ matrix.T), model.log_prob(x[:5]), atol=0.03)


def test_a_centre_away_from_the_origin():
    centre, matrix = torch.tensor([3.0, -2.0]), turn([0, 0, 1], 6)[:2, :2]
    x = torch.randn(40, 2, generator=seeded())
    model = shaken(gd.ScoreModel(gd.Euclidean(2), symmetry=gd.Cyclic(6, centre=centre)))
    model.calibrate(x)
    turned = (x - centre) @ matrix.T + centre
    assert relative_error(model.score(turned, 0.3), model.score(x, 0.3) @ matrix.T) < 1e-5


@pytest.mark.parametrize("turns", [True, False])
def test_a_condition_turns_only_if_declared(turns):
    matrix, (x, c) = turn([0, 0, 1], 4), torch.randn(2, 40, 3, generator=seeded()) + 1
    condition = gd.Vector(3, turns=turns)
    model = shaken(gd.ScoreModel(gd.Euclidean(3), symmetry=gd.Cyclic(4), condition=condition))
    model.calibrate(x, condition=c)
    expected = model.score(x, 0.5, condition=c) @ matrix.T
    for given, matches in ((c @ matrix.T, turns), (c, not turns)):
        error = relative_error(model.score(x @ matrix.T, 0.5, condition=given), expected)
        assert (error < 1e-5) == matches


@pytest.mark.learning
def test_one_sector_of_data_teaches_the_whole_orbit():
    domain, first = gd.Sphere(2), torch.tensor([0.8, 0.0, 0.6])
    centres = torch.stack([torch.matrix_power(turn([0, 0, 1], 4), k) @ first for k in range(4)])
    model = gd.ScoreModel(domain, symmetry=gd.Cyclic(4))
    quick_fit(model, gd.distributions.KernelMixture(domain, first, 0.15).sample(5000, seed=0))
    assert abs(kl(gd.distributions.KernelMixture(domain, centres, 0.15), model, 500)) < 0.12


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gd.ScoreModel(gd.Torus(2), symmetry=gd.Cyclic(4)), "no plain action"),
        (lambda: gd.ScoreModel(gd.Sphere(3), symmetry=gd.Cyclic(4)), "no plain action on 4"),
        (lambda: gd.ScoreModel(gd.Sphere(2), symmetry=gd.Cyclic(4, centre=[1, 0, 0])), "centre"),
        (lambda: gd.ScoreModel(gd.Rotations(), symmetry=gd.Cyclic(4)), "side="),
        (lambda: gd.ScoreModel(gd.Rotations(), symmetry=gd.Dihedral(2, side="left")), "not map"),
        (lambda: gd.ScoreModel(POSE, symmetry=gd.Cyclic(4)), "which factors"),
        (lambda: gd.Cyclic(0), "whole number"),
        (lambda: gd.SymmetryGroup(gd.Cyclic(4).matrices[:3]), "not a group"),
        (lambda: gd.SymmetryGroup(2 * torch.eye(2)[None]), "orthogonal"),
    ],
)
def test_unsound_symmetries_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


QUARTER = turn([0, 0, 1], 4)
POSE = gd.Product(gd.Rotations(), gd.Euclidean(3), gd.Torus(1))


def turn_pose(x):
    rotation, place, torsion = POSE.split(x)
    return POSE.join(QUARTER @ rotation, place @ QUARTER.T, torsion)


@pytest.mark.parametrize(
    ("domain", "options", "act"),
    [
        (gd.Rotations(), {"side": "left"}, lambda x: QUARTER @ x),
        (gd.Rotations(), {"side": "right"}, lambda x: x @ QUARTER.T),
        (gd.Stiefel(3, 2), {}, lambda x: QUARTER @ x),
        (gd.PositiveDefinite(3), {}, lambda x: QUARTER @ x @ QUARTER.T),
        (gd.EmbeddedTorus(1, 0.4), {}, lambda x: x @ QUARTER.T),
        (POSE, {"side": "left", "factor": [0, 1]}, turn_pose),
    ],
)
def test_groups_act_on_matrices_surfaces_and_products(domain, options, act):
    x = untrained(domain).sample(60, sampler="rk4", steps=1, seed=0)
    model = shaken(gd.ScoreModel(domain, symmetry=gd.Cyclic(4, **options)))
    model.calibrate(x)
    assert relative_error(model.score(act(x), 0.05), act(model.score(x, 0.05))) < 1e-4
    assert torch.allclose(model.log_prob(act(x[:3])), model.log_prob(x[:3]), atol=0.05)
    assert gd.testing.check_equivariance(model, tolerance=1e-3) < 1e-3


@pytest.mark.parametrize(
    ("group", "order", "corner", "corners"),
    [
        (gd.Tetrahedral(), 12, [1, 1, 1], 4),
        (gd.Octahedral(), 24, [1, 0, 0], 6),
        (gd.Icosahedral(), 60, [0, 1, (1 + 5**0.5) / 2], 12),
        (
            gd.SymmetryGroup.from_generators([turn([0, 0, 1], 7), turn([1, 0, 0], 2)]),
            14,
            [1, 0, 0],
            7,
        ),
    ],
)
def test_generated_groups_turn_their_solids(group, order, corner, corners):
    orbit = group.matrices @ torch.tensor(corner, dtype=torch.float64)
    assert group.order == order
    assert len(orbit.round(decimals=3).unique(dim=0)) == corners
    assert torch.allclose(group.matrices.det(), torch.ones(order).double(), atol=1e-5)


def test_generators_of_an_infinite_group_are_refused():
    with pytest.raises(ValueError, match="infinite or too large"):
        gd.SymmetryGroup.from_generators([turn([0, 0, 1], 5), turn([1, 0, 0], 5)])


@pytest.mark.parametrize(
    ("shape", "group", "act"),
    [
        ((1, 6, 6), gd.Cyclic(4), lambda x: x.rot90(1, (-2, -1))),
        ((2, 5, 5), gd.Dihedral(4), lambda x: x.mT),
        ((3, 4, 7), gd.Flip(), lambda x: x.flip(-1)),
    ],
)
def test_groups_act_on_pixels(shape, group, act):
    x = torch.rand(20, *shape, generator=seeded())
    for domain in (gd.Euclidean(*shape), gd.Box(0, 1, shape=shape)):
        model = shaken(gd.ScoreModel(domain, symmetry=group))
        model.calibrate(x)
        assert relative_error(model.score(act(x), 0.1), act(model.score(x, 0.1))) < 1e-5
        assert (
            relative_error(model.score(x.roll(1, -1), 0.1), model.score(x, 0.1).roll(1, -1)) > 0.01
        )


@pytest.mark.parametrize(("shape", "group"), [((1, 6, 6), gd.Cyclic(5)), ((1, 4, 6), gd.Cyclic(4))])
def test_a_group_that_cannot_act_exactly_on_pixels_is_refused(shape, group):
    with pytest.raises(ValueError, match="cannot act exactly"):
        gd.ScoreModel(gd.Euclidean(*shape), symmetry=group)

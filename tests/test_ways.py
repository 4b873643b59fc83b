"""Every way to symmetry, judged with turns that are written out here."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation
from truth import blobs, image_error, lopsided_sphere, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.testing import check_drift, check_equivariance

SMALL = {"widths": (8, 8, 8)}


@pytest.mark.parametrize(
    ("by", "group", "side"),
    [
        (None, gd.Cyclic(4), 28),
        (None, gd.Dihedral(4), 29),
        (None, gd.Cyclic(4), 64),
        ("tied", gd.Dihedral(4), 28),
        ("tied", gd.Cyclic(4), 29),
        ("tied", gd.Cyclic(4), 64),
        ("frames", gd.Cyclic(4), 29),
        ("frames", gd.Cyclic(4), 64),
        ("frames_at_sampling", gd.Dihedral(4), 28),
    ],
)
def test_exact_ways_stay_exact_through_training_and_saving(by, group, side, tmp_path):
    model = gd.ScoreModel(gd.Euclidean(2, side, side), symmetry=group, by=by, network=SMALL)
    gd.fit(model, blobs(8, 2, side), steps=6, batch_size=2, validation=0, progress=False)
    model.save(tmp_path / "model")
    loaded = gd.load(tmp_path / "model")
    assert loaded.by == (by or "network")
    for each in (model, shaken(loaded)):
        assert image_error(each, mirror=group.order == 8) < 1e-5
    if group.order == 4:
        assert image_error(loaded, mirror=True) > 1e-3


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 12), (1, 13, 6), (2, 1, 9)])
def test_a_mirror_holds_at_any_size(shape):
    model = shaken(gd.ScoreModel(gd.Euclidean(*shape), symmetry=gd.Flip(), network=SMALL))
    x = torch.randn(shape, generator=seeded())
    assert torch.allclose(model.score(x.flip(2), 0.5).flip(2), model.score(x, 0.5), atol=1e-5)


def test_a_condition_turns_only_if_declared():
    x, picture = torch.randn(2, 1, 8, 8, generator=seeded())
    cases = [
        (gd.Image(), picture, picture.rot90(1, (1, 2)), "network"),
        (gd.Image(turns=False), picture, picture, "frames"),
        (gd.Vector(2, turns=True), [1.0, 0.5], [-0.5, 1.0], "frames"),
        (gd.Classes(3, dropout=0.1), 2, 2, "network"),
    ]
    for declared, before, after, by in cases:
        model = gd.ScoreModel(gd.Euclidean(1, 8, 8), symmetry=gd.Cyclic(4), condition=declared)
        score = shaken(model).score(x, 0.5, condition=before).rot90(1, (1, 2))
        assert model.by == by
        assert torch.allclose(
            model.score(x.rot90(1, (1, 2)), 0.5, condition=after), score, atol=1e-4
        )


@pytest.mark.learning
def test_augmentation_is_near_and_the_regulariser_twice_as_near():
    data, errors = lopsided_sphere().sample(2000, seed=0), {}
    for by in (None, "augmentation", "regulariser"):
        group = by and gd.Cyclic(3)
        model = gd.ScoreModel(gd.Sphere(2), symmetry=group, by=by, network={"grid_levels": 0})
        quick_fit(model, data, steps=200, batch_size=256)
        errors[by] = check_equivariance(model, gd.Cyclic(3), tolerance=math.inf)
    assert errors["regulariser"] < errors["augmentation"] / 2 < errors[None] / 4


@pytest.mark.learning
def test_so3_learns_a_direction_given_a_vector(tmp_path):
    """A heat kernel about the condition, trained with every condition near one pole."""
    law = gd.distributions.KernelMixture(gd.Sphere(2), [[0, 0, 1]], 0.25)
    turns = Rotation.from_rotvec(0.1 * torch.randn(4000, 3, generator=seeded()).numpy())
    data, given = turns.apply(law.sample(4000, seed=0).numpy()), turns.apply([0, 0, 1.0])
    model = gd.ScoreModel(gd.Sphere(2), symmetry=gd.SO3(), condition=gd.Vector(3, turns=True))
    quick_fit(model, data, steps=200, batch_size=512, condition=given)
    model.save(tmp_path / "model")

    far, test = Rotation.from_rotvec([2.0, 0.7, 0.3]), law.sample(300, seed=1)
    options = {"condition": far.apply([0, 0, 1.0])}
    claimed = gd.load(tmp_path / "model").log_prob(far.apply(test.numpy()), **options)
    assert abs((law.log_prob(test) - claimed).mean()) < 0.05
    assert check_equivariance(model, **options) < 1e-5


@pytest.mark.learning
def test_so3_tells_a_set_from_its_mirror_image():
    frames = torch.tensor(Rotation.random(2000, random_state=0).as_matrix()).float()
    data = frames + 0.1 * torch.randn(frames.shape, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(3, 3), symmetry=gd.SO3())
    quick_fit(model, data, steps=300, batch_size=256)
    assert (model.sample(300, seed=0).det() > 0.3).float().mean() > 0.95


@pytest.mark.parametrize(
    ("domain", "group"),
    [
        (gd.Euclidean(4, 2), gd.SO2(centre=[1, 2])),
        (gd.Sphere(2), gd.SO2(axis=[1, 1, 0])),
        (gd.Annulus(0.3, 1), gd.SO2()),
        (gd.Rotations(), gd.SO2(side="left")),
        (gd.Product(gd.Sphere(2), gd.Torus(1), gd.Euclidean(2, 3)), gd.SO3(factor=[0, 2])),
    ],
    ids=repr,
)
def test_continuous_groups_hold_on_every_kind_of_domain(domain, group):
    model = shaken(gd.ScoreModel(domain, symmetry=group))
    assert check_equivariance(model, group.redrawn(seeded())) < 2e-5


@pytest.mark.learning
def test_augmentation_covers_a_continuous_group():
    data = torch.tensor([2.0, 0]) + 0.1 * torch.randn(1000, 2, generator=seeded())
    model = gd.ScoreModel(gd.Euclidean(2), symmetry=gd.SO2(), by="augmentation")
    quick_fit(model, data, steps=150)
    points = torch.view_as_complex(model.sample(2000, seed=0))
    assert points.abs().median() == pytest.approx(2, abs=0.1)
    assert max((points.sgn() ** k).mean().abs() for k in (1, 2, 16)) < 0.1


def test_a_drift_must_preserve_the_group():
    def swirl(x, t):  # not mirror-symmetric, but it leaves a round law alone
        return -5 * x + x.flip(1) * torch.tensor([-1, 1])

    def lopsided(x, t):
        return -5 * x * torch.tensor([1, 1.2])

    plane = gd.Euclidean(2)
    check_drift(gd.SDE(swirl), plane, gd.Dihedral(4))
    check_drift(gd.SDE(lopsided), plane, gd.Flip())
    with pytest.raises(AssertionError, match=r"^drift"):
        check_drift(gd.SDE(swirl), plane, gd.Dihedral(4), log_density=lambda x, t: -(x**4).sum(1))
    model = gd.ScoreModel(plane, sde=gd.SDE(lopsided, 10**0.5), symmetry=gd.Cyclic(4))
    with pytest.raises(ValueError, match="does not preserve"):
        model.calibrate(torch.randn(100, 2, generator=seeded()))


@pytest.mark.parametrize(
    ("domain", "options", "message"),
    [
        (gd.Euclidean(1, 8, 8), {"symmetry": gd.Cyclic(5)}, "cannot act exactly"),
        (gd.Euclidean(1, 8, 8), {"symmetry": gd.SO2()}, "cannot act exactly"),
        (gd.Euclidean(1, 8, 6), {"symmetry": gd.Cyclic(4)}, "cannot act exactly"),
        (gd.Sphere(2), {"symmetry": gd.SO3()}, "uniform law"),
        (gd.Box([-1, -1], [1, 1]), {"symmetry": gd.SO2()}, "to itself"),
        (gd.Euclidean(3), {"symmetry": gd.SO3(), "by": "frames"}, "too many"),
        (gd.Euclidean(3), {"symmetry": gd.SO3(), "network": gd.nn.PointNetwork(3)}, "too many"),
        (gd.Euclidean(2), {"symmetry": gd.Cyclic(4), "by": "tied"}, "frames"),
        (gd.Euclidean(2), {"by": "frames"}, "needs a group"),
        (gd.Euclidean(2), {"symmetry": gd.Flip(), "by": "luck"}, "regulariser"),
        (
            gd.Euclidean(1, 8, 8),
            {"symmetry": gd.Cyclic(4), "by": "network", "network": gd.nn.UNet(1, group=gd.Flip())},
            "equivariant under",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused(domain, options, message):
    with pytest.raises(ValueError, match=message):
        gd.ScoreModel(domain, **options)


def test_pixels_turn_alike_by_index_and_by_flips():
    group, x = gd.Dihedral(4), torch.arange(9).view(1, 3, 3)
    by_flips = torch.stack([gd.groups.action.turn_pixels(x, g) for g in group.matrices])
    assert torch.equal(by_flips, gd.groups.PixelAction(group, 3, 3).orbit(x))


@pytest.mark.learning
def test_a_factor_that_does_not_turn_leaves_something_to_learn():
    domain = gd.Product(gd.Sphere(2), gd.Torus(1))
    model = gd.ScoreModel(domain, symmetry=gd.SO3(factor=0), network={"width": 8})
    x = domain.sample_uniform(500, generator=seeded())
    x[:, 3] = 1 + x[:, 3] / 10
    gd.fit(model, x, steps=60, batch_size=128, progress=False)
    assert (model.sample(200, seed=0)[:, 3] - 1).cos().mean() > 0.7

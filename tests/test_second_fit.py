"""A second fit follows its data, or is refused and says what to do."""

import copy

import kinds
import pytest
import torch
from truth import blobs, quick_fit, seeded

import geodiff as gd

NOISE = torch.randn(1000, 3, generator=seeded())
FLAT, SPHERE = NOISE[:, :2], gd.Sphere(2)


class Scaling(torch.nn.Linear):
    def forward(self, x, sigma):
        return super().forward(x)


def clump(centre, width):
    return SPHERE.project(torch.tensor(centre) + width * NOISE)


def calibrated(domain, data, **parts):
    model = gd.ScoreModel(domain, **{"network": kinds.POINTS} | parts)
    model.calibrate(data)
    return model


BROAD, NORTH = clump([0.0, 0, 1], 0.6), clump([0.0, 0, 1], 0.01)
PAIRS = gd.Product(SPHERE, gd.Euclidean(2))
OWN = {"network": Scaling(2, 2)}


@pytest.mark.parametrize(
    ("domain", "first", "second", "parts", "message"),
    [
        (kinds.PLANE, FLAT, 10 + 0.3 * FLAT, {}, "far outside"),
        (kinds.PLANE, FLAT, 10 + 0.3 * FLAT, OWN, "far outside"),
        (kinds.PLANE, FLAT, 10 * FLAT, {}, "much wider"),
        (kinds.PLANE, FLAT, 1e60 * FLAT.double(), {}, "much wider"),
        (kinds.PLANE, FLAT, FLAT / 1000, {}, "much narrower"),
        (kinds.PLANE, FLAT, 1 + FLAT.double() / 1e12, {}, "much narrower"),
        (kinds.PLANE, FLAT, FLAT / torch.tensor([1, 1000]), {}, "much narrower"),
        (SPHERE, BROAD, clump([1.0, 0, 0], 1e-3), {}, "much narrower"),
        (SPHERE, BROAD, torch.cat([BROAD, clump([1.0, 0, 0], 1e-3)[:200]]), {}, "clumps"),
        (SPHERE, NORTH, clump([1.0, 0, 0], 0.01), {}, "far outside"),
        (gd.Torus(2), FLAT, (torch.pi + FLAT / 1000), {}, "much narrower"),
        (gd.Box(0, [1, 1]), FLAT.sigmoid(), (FLAT / 1000).sigmoid(), {}, "much narrower"),
        (gd.PoincareBall(2), FLAT / 100, 0.5 + FLAT / 100, {}, "far outside"),
        (PAIRS, torch.cat([BROAD, FLAT], 1), torch.cat([BROAD, 10 + FLAT], 1), {}, "far outside"),
        (kinds.PICTURES, blobs(20, 1, 8), 255 * blobs(20, 1, 8), {"network": None}, "much wider"),
        (kinds.PICTURES, 255 * blobs(20, 1, 8), blobs(20, 1, 8), {"network": None}, "narrower"),
    ],
)
def test_data_beyond_the_calibration_is_refused_until_it_is_made_anew(
    domain, first, second, parts, message
):
    model = calibrated(domain, first, **parts)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=rf"{message}.*model\.calibrate\(data\)"):
        gd.fit(model, second, steps=1, **kinds.OPTIONS)
    assert kinds.same_weights(model, before)
    model.calibrate(second)
    gd.fit(model, second, steps=1, **kinds.OPTIONS)


def test_like_data_subsets_and_single_classes_are_taken():
    labels = torch.arange(1000) % 20
    line = torch.stack([labels + 0.1 * FLAT[:, 0], FLAT[:, 1], (labels == 3).float()], 1)
    cases = [
        (gd.Euclidean(3), line, {}, [line[labels == 3], line[labels == 19], line[:5]]),
        (kinds.PLANE, FLAT[:30], {}, [FLAT, 2 * FLAT, FLAT / 10]),
        (kinds.PLANE, FLAT**5, {}, [FLAT.flip(1) ** 5]),
        (kinds.PLANE, FLAT, {"sde": gd.Brownian(sigma_min=0.5)}, [FLAT]),
        (SPHERE, torch.cat([NORTH, BROAD]), {}, [NORTH, BROAD]),
    ]
    for domain, first, parts, seconds in cases:
        model = calibrated(domain, first, **parts)
        for second in seconds:
            gd.fit(copy.deepcopy(model), second, steps=1, **kinds.OPTIONS)


def test_a_shift_within_reach_is_followed_and_spoils_nothing_learned():
    model, data = gd.ScoreModel(kinds.PLANE), torch.tensor([4.5, 0]) + 0.3 * FLAT
    quick_fit(model, FLAT, steps=30, batch_size=256)
    before = model.score(FLAT, 0.3)
    quick_fit(model, data, steps=1, learning_rate=1e-12, batch_size=4)
    assert torch.allclose(model.score(FLAT, 0.3), before, atol=1e-3)
    quick_fit(model, data, steps=250, batch_size=256)
    samples = model.sample(2000, seed=0)
    assert (samples.mean(0) - data.mean(0)).abs().max() < 0.1 * 0.3
    assert (samples.std(0) / data.std(0) - 1).abs().max() < 0.15

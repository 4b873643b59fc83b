"""Copies of a row count as its weight, and stay on one side of every split."""

import math

import kinds
import numpy as np
import pytest
import torch
from kinds import same_weights
from torch.utils.data import TensorDataset
from truth import blobs, quick_fit, seeded

import geodiff as gd
from geodiff.repeats import first_copies, row_hashes
from geodiff.training.rows import as_training_rows
from geodiff.training.smoothing import fit_smoothing
from geodiff.training.splitting import split

POINTS = torch.randn(300, 2, generator=seeded())
COPIES = 1 + torch.arange(300) % 3


def parts(data, given=None, validation=None, **model):
    model = gd.ScoreModel(**{"domain": kinds.PLANE, "network": kinds.POINTS} | model)
    return split(model, as_training_rows(model, "data", data, given), validation, 0)


def distinct(points):
    return {tuple(row) for row in points.flatten(1).tolist()}


def test_hashes_find_the_copies_and_no_others():
    rows = np.random.default_rng(0).integers(-1, 2, (100_000, 12)) * -1.0  # with -0 among them
    rows[::2] += 0.0
    _, firsts, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    assert first_copies(row_hashes(rows)).tolist() == firsts[inverse].tolist()
    assert torch.equal(row_hashes(POINTS), row_hashes(POINTS.double().T.contiguous().T))


@pytest.mark.parametrize("kind", ["sphere", "torus, classes", "product", "tied"])
def test_copies_give_the_model_that_weights_give(kind):
    (first, data, given), second = kinds.KINDS[kind](), kinds.KINDS[kind]()[0]
    copies = COPIES[: len(data)]
    rows = torch.arange(len(data)).repeat_interleave(copies)
    gd.fit(first, data, condition=given, weights=copies, steps=4, **kinds.OPTIONS)
    given = None if given is None else given[rows]
    gd.fit(second, TensorDataset(data[rows]), condition=given, steps=4, **kinds.OPTIONS)
    assert same_weights(first, second)


def test_a_markov_chain_is_learned_and_not_copied():
    generator, chain = seeded(), [torch.zeros(2)]
    for _ in range(1200):  # Metropolis, on the standard normal
        offer = chain[-1] + 2 * torch.randn(2, generator=generator)
        odds = (chain[-1].square().sum() - offer.square().sum()).div(2).exp()
        chain.append(offer if torch.rand((), generator=generator) < odds else chain[-1])
    data, copied, models = torch.stack(chain), {}, {}
    for recurring in (False, True):
        models[recurring] = model = gd.ScoreModel(kinds.PLANE)
        quick_fit(model, data, recurring=recurring, steps=200, batch_size=512)
        gaps = torch.cdist(model.sample(300, steps=16, seed=0), data).amin(1)
        copied[recurring] = float((gaps < 0.02).float().mean())
    assert copied[False] < 0.07 < 0.14 < copied[True]
    truth = -POINTS.square().sum(1) / 2 - math.log(2 * math.pi)
    assert (truth - models[False].log_prob(POINTS)).mean() < 0.1


def test_a_point_under_several_conditions_stays_on_one_side_and_is_smoothed_as_one():
    data, given = POINTS.repeat(2, 1), torch.arange(600.0)
    train, held = parts(data, given, condition=gd.Vector(1))
    assert (len(train), len(held)) == (540, 60)
    assert not distinct(train.points) & distinct(held.points)
    model = gd.ScoreModel(kinds.PLANE)
    twice = fit_smoothing(model, parts(data, given, 0, condition=gd.Vector(1))[0])
    once = fit_smoothing(model, parts(POINTS, validation=0)[0])
    assert torch.equal(twice.cumulative_odds, once.cumulative_odds)
    assert torch.equal(twice.radii, once.radii.repeat(2, 1))


@pytest.mark.parametrize(
    ("own", "sizes"),
    [
        (torch.cat([POINTS[:50], -POINTS[:40]]), (300, 40)),
        (torch.cat([POINTS[:50], -POINTS[:10]]).double(), (280, 30)),
        (POINTS[:9], (291, 9)),
        (POINTS, (270, 30)),
    ],
)
def test_a_users_validation_set_shares_no_row_with_training(own, sizes):
    train, held = parts(POINTS, validation=own)
    assert (len(train), len(held)) == sizes
    assert not distinct(train.points) & distinct(held.points)


def test_copies_of_an_image_stay_on_one_side():
    images, model = blobs(40, 1, 8), {"domain": kinds.PICTURES, "network": kinds.PIXELS}
    doubled = images.repeat(2, 1, 1, 1)
    for data, own in [(doubled.numpy(), None), (gd.images.Augmented(doubled), None), (images,) * 2]:
        train, held = parts(data, validation=own, **model)
        assert len(distinct(held.points)) == 4
        assert len(distinct(train.some().points) - distinct(held.points)) == 36


def test_heavy_rows_stay_in_training():
    data = torch.cat([POINTS[:30].repeat(200, 1), POINTS[30:]])
    assert parts(data, validation=0.5)[1].weights.max() == 1
    assert distinct(POINTS[:30]) <= distinct(gd.datasets.split(data, 0)[0])
    model = gd.ScoreModel(kinds.PLANE, network=kinds.POINTS)
    quick_fit(model, torch.cat([POINTS[:1].repeat(50_000, 1), POINTS]), steps=1)
    assert float(model.units.scale.max()) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("sides", [(6, 1), (12, 12)])
def test_discrete_data_keeps_all_its_values(sides):
    data = (torch.rand(3000, 2, generator=seeded()) * torch.tensor(sides)).floor()
    train, held = parts(data)
    assert (len(train), len(held)) == (2700, 300)
    assert distinct(train.points) == distinct(data) == distinct(gd.datasets.split(data, 0)[0])


def test_named_splits_part_copies_only_if_they_recur():
    data = POINTS.repeat_interleave(COPIES, 0)
    sets = gd.datasets.split(data, 0)
    assert [len(distinct(each)) for each in sets] == [240, 30, 30]
    assert sorted(torch.cat(sets).tolist()) == sorted(data.tolist())
    for points, recurring in [(data, True), (POINTS, False)]:
        order = np.random.default_rng(3).permutation(len(points))
        sets = gd.datasets.split(points, 3, recurring=recurring)
        assert torch.equal(torch.cat(sets), points[order])
        assert len(sets[0]) == 8 * len(sets[1])

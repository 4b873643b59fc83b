"""Outliers and skew do not blind a model to its condition, and what it never saw is refused."""

import math
from pathlib import Path

import pytest
import torch
from kinds import OPTIONS, PICTURES, PIXELS, PLANE, POINTS
from truth import blobs, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.planning import Planner, Scene

Z = torch.randn(4000, 2, generator=seeded())
LINE = gd.Euclidean(1)


def calibrated(condition, rows):
    condition = condition.on(gd.Euclidean(*rows.shape[1:]))
    condition.calibrate(rows)
    return condition


def with_every(step, value, rows):
    return rows.index_fill(0, torch.arange(0, len(rows), step), value)


def standardised(rows):
    pooled = [0, *range(2, rows.ndim)]
    scale, shift = torch.std_mean(rows.double(), pooled, correction=0, keepdim=True)
    return (rows - shift) / scale


def small_model(given, condition=None, **parts):
    model = gd.ScoreModel(PLANE, condition=condition or gd.Vector(2), network=POINTS, **parts)
    model.calibrate(Z[: len(given)], condition=given)
    return model


def test_a_model_follows_a_sentinel_ridden_column_and_a_skewed_one():
    x = Z.sum(1, keepdim=True) + 0.2 * torch.randn(len(Z), 1, generator=seeded(1))
    given = torch.stack([Z[:, 0], (2 * Z[:, 1]).exp()], 1)
    given[500::20, 0] = -9999
    model = gd.ScoreModel(LINE, condition=gd.Vector(2))
    quick_fit(model, x[500:], condition=given[500:], steps=300, batch_size=256)
    truth = torch.distributions.Normal(Z[:500].sum(1), 0.2).log_prob(x[:500, 0])
    kl = (truth - model.log_prob(x[:500], condition=given[:500])).mean()
    assert abs(kl) < 0.15  # a model that is blind to either column has 1.6


@pytest.mark.parametrize(
    "rows",
    [
        Z,
        1e9 + torch.rand(500, 3, generator=seeded()).double(),
        (Z > 2.5).float(),
        Z * (Z.flip(0) > 2),
        blobs(20, 3, 8),
        (blobs(20, 1, 16) > 0.9).float(),
        (255 * (8 * blobs(20, 1, 16) - 4).clamp(0, 1)).round(),
    ],
    ids=["normal", "uniform", "rare flags", "mostly zero", "pictures", "masks", "strokes"],
)
def test_ordinary_conditions_are_only_standardised(rows):
    condition = calibrated(gd.Image() if rows.ndim == 4 else gd.Vector(rows.shape[1]), rows)
    torch.testing.assert_close(condition.encode(rows), standardised(rows), atol=1e-5, rtol=0)


@pytest.mark.parametrize("step", [4000, 20, 3])
@pytest.mark.parametrize("sentinel", [-9999, 999, -3.4e38])
@pytest.mark.parametrize("clean", [Z, (Z > 0).float(), Z * (Z.flip(0) > 1)])
def test_a_sentinel_has_no_say_in_the_other_rows(clean, sentinel, step):
    rows, others = with_every(step, sentinel, clean), torch.arange(len(clean)) % step > 0
    features = calibrated(gd.Vector(2), rows).encode(rows)
    torch.testing.assert_close(features[others], standardised(clean[others]))
    assert features[others].abs().max() < features[0].abs().min() < 100


@pytest.mark.parametrize("missing", [None, -1, 0, -9999])
@pytest.mark.parametrize("sigma", [1, 3])
def test_log_normal_values_arrive_as_their_logarithms(sigma, missing):
    rows, others = (sigma * Z).exp(), torch.arange(len(Z)) % 3 > 0
    rows = rows if missing is None else with_every(3, missing, rows)
    features = calibrated(gd.Vector(2), rows).encode(rows)[others]
    assert torch.corrcoef(torch.stack([features[:, 0], Z[others, 0]]))[0, 1] > 0.995
    assert features.std(0).min() > 0.25


@pytest.mark.parametrize("rows", [with_every(20, -9999, Z), Z * (2 * Z[:, :1].flip(0)).exp()])
def test_a_turning_vector_is_mended_by_a_map_that_commutes_with_rotations(rows):
    condition = calibrated(gd.Vector(2, turns=True), rows)
    turn, rows = gd.SO2().random(1, seeded())[0], rows.double()
    features = condition.encode(rows)
    torch.testing.assert_close(condition.encode(rows @ turn), features @ turn)
    assert 0.5 < features.norm(dim=1).median() < 2
    assert not condition.encode(0 * rows).any()


@pytest.mark.parametrize("clean", [blobs(20, 1, 8), (blobs(20, 1, 8) > 0.5).float()])
@pytest.mark.parametrize("latent", [False, True])
def test_a_hot_pixel_leaves_a_bridge_its_other_sources(clean, latent):
    class Halving(gd.nn.Autoencoder):
        channels, latent_channels, factor = 1, 4, 2

        def encode(self, images):
            return torch.pixel_unshuffle(images, 2)

        def decode(self, latents):
            return torch.pixel_shuffle(latents, 2)

    def bridge(sources):
        parts = {"sde": gd.Bridge(), "autoencoder": Halving() if latent else None}
        model = gd.ScoreModel(PICTURES, network=PIXELS, **parts)
        model.calibrate(1 - clean, condition=sources)
        return model

    hot = clean.clone()
    hot[0, 0, 3, 3] = 1e7
    model = bridge(hot)
    errors = model.sample(condition=hot, steps=4, seed=0) - (1 - clean)
    assert errors[1:].std() < (0.7 if latent else 0.4) * clean.std()  # by its linear start alone
    with pytest.raises(ValueError, match=r"row 0 of .*condition has in channel \d"):
        bridge(clean).sample(condition=255 * clean)


def test_an_outlier_that_calibration_missed_cannot_swamp_the_network():
    assert calibrated(gd.Vector(2), Z).encode(torch.tensor([[1e30, -1e7]])).abs().max() < 20


@pytest.mark.parametrize("given", [Z, with_every(50, 1e7, Z)])
def test_a_far_condition_is_refused_by_row_column_and_range(given, tmp_path):
    small_model(given).save(tmp_path / "model")
    model, far = gd.load(tmp_path / "model"), [[0, 0], [0, 100]]
    for call in (
        lambda: model.sample(condition=far),
        lambda: model.log_prob(Z[:2], condition=far),
        lambda: model.score(Z[:2], 0.1, condition=far),
    ):
        with pytest.raises(
            ValueError, match=r"row 1 .* column 1 the value 100, .* -\d\.\d+ to \d\."
        ):
            call()
    assert model.sample(condition=[[7, -7], given[0].tolist()], steps=2).isfinite().all()


def test_a_long_turning_vector_is_refused():
    model = small_model(Z, gd.Vector(2, turns=True), symmetry=gd.Cyclic(4))
    with pytest.raises(ValueError, match="a length of 100,"):
        model.sample(condition=[60, 80])


@pytest.mark.parametrize("rows", [100, 2000])
@pytest.mark.parametrize(
    "law",
    [torch.exp, lambda z: (3 * z).exp(), lambda z: z / z.flip(0), lambda z: (z - 1).exp().floor()],
    ids=["log-normal", "wide log-normal", "Cauchy", "counts"],
)
def test_fresh_draws_from_heavy_tails_are_answered(law, rows):
    training, fresh = law(Z)[:rows], law(Z)[-rows:]
    condition = calibrated(gd.Vector(2), training)
    condition.require_seen(fresh, "fresh")
    with pytest.raises(ValueError, match="far outside"):
        condition.require_seen(1e4 * training, "far")


def test_a_second_fit_widens_the_range_and_keeps_the_first():
    model = small_model(Z)
    gd.fit(model, Z[:200], condition=Z[:200] + 40, steps=2, validation=0, **OPTIONS)
    assert model.sample(condition=[[0, 0], [42, 38]], steps=2).isfinite().all()
    features = model.features(torch.tensor([[40.0, 0], [41, 0]]))
    assert features[:, 0].diff().item() == pytest.approx(1, abs=0.05)
    with pytest.raises(ValueError, match=r"to 4\d\."):
        model.sample(condition=[0, -1000])


def test_a_class_is_refused_until_it_has_had_rows(tmp_path):
    model = small_model(["a", "c"] * 20, gd.Classes(["a", "b", "c", "d"]))
    with pytest.raises(ValueError, match=r"row 1 .* class b, .* \['a', 'c'\]"):
        model.sample(condition=["a", "b"])
    gd.fit(model, Z[:40], condition="b", steps=2, **OPTIONS)
    model.save(tmp_path / "model")
    model = gd.load(tmp_path / "model")
    model.sample(condition=["a", "b", "c"], steps=2)
    with pytest.raises(ValueError, match="class d"):
        model.log_prob(Z[:2], condition="d")
    model.loss(Z[:2], condition="d")  # a training loop of the user's own
    model.sample(condition="d", steps=2)


def test_held_out_rows_are_neither_refused_nor_counted_as_seen():
    model, held_out = small_model(Z), (Z[:8], with_every(4, 1e30, Z[:8]))
    history = gd.fit(model, Z[:40], condition=Z[:40], validation=held_out, steps=2, **OPTIONS)
    assert math.isfinite(history.validation_loss[-1])
    with pytest.raises(ValueError, match="far outside"):
        model.sample(condition=held_out[1])


def test_with_no_record_of_training_nothing_is_refused():
    pretrained = shaken(gd.ScoreModel(PLANE, condition=gd.Classes(3), network=POINTS))
    pretrained.mark_calibrated()
    gd.fit(pretrained, Z[:40], condition=0, steps=2, **OPTIONS)
    assert pretrained.sample(condition=2, steps=2).isfinite().all()
    old = gd.load(Path(__file__).parent / "data" / "released" / "so3.safetensors")
    data = Z[:42].reshape(-1, 3)
    gd.fit(old, 0.3 * data, condition=data, steps=2, **OPTIONS)
    far = torch.full((1, 3), 100.0)
    assert torch.equal(old.features(far), (far / old.condition.scale).float())
    assert old.sample(condition=far, steps=2).isfinite().all()


@pytest.mark.filterwarnings("ignore:none of the")
def test_a_planner_takes_ends_far_from_its_demonstrations():
    planner = Planner(Scene.example(), network={"width": 8})
    paths = torch.tensor([-0.85, -0.8]) + 1e-3 * torch.rand(20, 2, 2, generator=seeded())
    planner.fit(paths, steps=2, **OPTIONS)
    plans = planner.plan((-0.85, -0.8), (0.9, 0.75), 2, avoid=None, steps=2, seed=0)
    assert plans.paths.isfinite().all()

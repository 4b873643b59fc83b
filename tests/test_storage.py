import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from toys import TwoChartCircle
from truth import lopsided_plane, seeded, shaken

import geodiff as gd

STORED = Path(__file__).parent / "data"


@pytest.fixture
def path(tmp_path):
    gd.ScoreModel(gd.Torus(4)).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["geodiff"])
    change(description)
    tensors = {name: value.clone() for name, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(tensors, path, {"geodiff": json.dumps(description)})


@pytest.mark.parametrize(
    ("domain", "parts", "condition"),
    [
        (gd.Sphere(2, 3.0), {"symmetry": gd.Dihedral(3, axis=[1, 2, 3])}, None),
        (gd.Torus(2), {"sde": gd.Brownian(0.01), "condition": gd.Classes(["a", "b"])}, "b"),
        (gd.Euclidean(2, 3), {"sde": gd.VariancePreserving(), "condition": gd.Vector(2)}, [1, 2]),
        (
            gd.Euclidean(2),
            {"symmetry": gd.SymmetryGroup(gd.Cyclic(2).matrices, centre=[1, 1])},
            None,
        ),
        (gd.Rotations(), {"symmetry": gd.Cyclic(3, side="right")}, None),
        (gd.Stiefel(4, 2), {"loss": gd.ImplicitScoreMatching("exact", scaler=True)}, None),
        (gd.EmbeddedTorus(2, 1), {"symmetry": gd.Cyclic(2)}, None),
        (gd.PoincareBall(2, 1e-3), {}, None),
        (gd.PositiveDefinite(1), {}, None),
        (gd.Box(0, 9, shape=(1, 3, 4)), {"symmetry": gd.Flip()}, None),
        (gd.Sphere(2), {"symmetry": gd.Tetrahedral()}, None),
        (gd.Box([0, 5], [1, 500]), {"loss": gd.ConstrainedScoreMatching()}, None),
        (gd.Annulus(1, 6), {"sde": gd.RandomWalk(reflection="metropolis", wall="whole")}, None),
        (gd.Polygon([[0, 0], [9, 0], [0, 9]], holes=[[[1, 1], [2, 1], [1, 2]]]), {}, None),
        (gd.Product(gd.Sphere(2), gd.Product(gd.Euclidean(2), gd.Stiefel(3, 2))), {}, None),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_round_trip(tmp_path, domain, parts, condition, dtype):
    data = domain.project(5 + 3 * torch.randn(50, *domain.shape, generator=seeded()))
    model = shaken(gd.ScoreModel(domain, **parts))
    model = model.double() if dtype == torch.float64 else model
    model.calibrate(data, condition=condition)
    model.save(tmp_path / "model.safetensors")
    loaded = gd.load(tmp_path / "model.safetensors")
    samples = [each.sample(5, condition=condition, steps=4, seed=0) for each in (model, loaded)]
    assert torch.equal(*samples)
    assert samples[1].dtype == dtype
    assert loaded.calibrated


def test_a_file_of_format_1_opens_with_its_density():
    model = gd.load(STORED / "format_1.safetensors")
    expected = json.loads((STORED / "format_1.json").read_text())
    found = model.log_prob(expected["points"], tolerance=1e-4)
    assert torch.allclose(found, torch.tensor(expected["log_prob"]), atol=5e-3)


def test_a_bridge_of_format_1_opens_with_its_score():
    expected = json.loads((STORED / "format_1_bridge.json").read_text())
    model = gd.load(STORED / "format_1_bridge.safetensors")
    found = model.score(expected["x"], 0.2, condition=expected["y"])
    assert torch.allclose(found.float(), torch.tensor(expected["score"]), atol=1e-4)


class OwnNetwork(torch.nn.Linear):
    def forward(self, x, sigma):
        return super().forward(x)


def test_own_parts_are_passed_to_load(tmp_path):
    def parts():
        return {"domain": TwoChartCircle(), "sde": gd.SDE(duration=14), "network": OwnNetwork(2, 2)}

    model, path = gd.ScoreModel(**parts()), tmp_path / "own.safetensors"
    model.calibrate(model.domain.project(lopsided_plane().sample(100, seed=0)))
    model.save(path)
    assert torch.equal(gd.load(path, **parts()).sample(5, seed=0), model.sample(5, seed=0))
    for role in parts():
        with pytest.raises(ValueError, match=rf"load\(path, {role}=\.\.\.\)"):
            gd.load(path, **(parts() | {role: None}))


@pytest.mark.parametrize("kept", [0, 5, 500, -1])
def test_a_truncated_file_is_named(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
        gd.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=2), "has format 2"),
        (lambda d: d.pop("parts"), "damaged"),
        (lambda d: d["parts"]["domain"].update(type="fractions.Fraction"), "no domain called"),
        (lambda d: d["parts"]["network"]["settings"].update(width=7), "size mismatch"),
    ],
)
def test_a_description_that_cannot_be_followed(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        gd.load(path)


def test_other_files_are_refused(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickle.pt")
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "bare.safetensors")
    with pytest.raises(ValueError, match="not a model file"):
        gd.load(tmp_path / "pickle.pt")
    with pytest.raises(ValueError, match="no description"):
        gd.load(tmp_path / "bare.safetensors")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        gd.ScoreModel(gd.Sphere(2)).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_another_domain_than_the_saved_one_is_refused(tmp_path):
    def half(side, radius=1):
        return gd.Constrained(gd.Ball(2, radius), lambda x: side * x[:, 0])

    gd.ScoreModel(half(1)).save(tmp_path / "model")
    assert gd.load(tmp_path / "model", domain=half(1)).domain.contains(torch.tensor([-0.5, 0]))
    for other in (half(-1), half(1, radius=2)):
        with pytest.raises(ValueError, match="not the domain that the model was saved on"):
            gd.load(tmp_path / "model", domain=other)

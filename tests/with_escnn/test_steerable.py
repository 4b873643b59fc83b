"""What needs escnn. `make test` runs these apart, under NumPy 1."""

import pickle
import subprocess
import sys

import escnn
import pytest
import torch
from scipy.spatial.transform import Rotation
from truth import blobs, image_error, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.groups import from_escnn, to_escnn

SLANTED_MIRROR = gd.SymmetryGroup.from_generators([[[0, 1], [1, 0]]])


def same_elements(first, second):
    gaps = torch.cdist(first.matrices.flatten(1), second.matrices.flatten(1))
    return first.order == second.order and gaps.amin(1).max() < 1e-6


@pytest.mark.parametrize(
    "group", [gd.Cyclic(5), gd.Dihedral(3), gd.Flip(), SLANTED_MIRROR, gd.Octahedral()], ids=repr
)
def test_a_finite_group_goes_there_and_back(group):
    representation = to_escnn(group)
    assert representation.group.order() == group.order
    assert same_elements(from_escnn(representation), group)


def test_escnns_own_groups_convert():
    assert same_elements(from_escnn(escnn.group.dihedral_group(4)), gd.Dihedral(4))
    assert same_elements(from_escnn(escnn.gspaces.rot2dOnR2(6)), gd.Cyclic(6))
    assert from_escnn(escnn.group.cyclic_group(3).regular_representation).matrices.shape == (
        3,
        3,
        3,
    )
    for kind in (gd.SO2, gd.SO3):
        assert isinstance(from_escnn(to_escnn(kind()).group), kind)
    with pytest.raises(ValueError, match="SO2 and SO3"):
        from_escnn(escnn.group.o2_group())
    with pytest.raises(ValueError, match="no group"):
        to_escnn(gd.Tetrahedral())


@pytest.mark.parametrize(
    ("group", "side"), [(gd.Cyclic(4), 28), (gd.Dihedral(4), 29), (gd.Cyclic(4), 64)]
)
def test_the_unet_stays_exact_and_exports(group, side, tmp_path):
    domain, mirror = gd.Euclidean(1, side, side), group.order == 8
    model = gd.ScoreModel(domain, symmetry=group, by="steerable", network={"widths": (8, 8, 8)})
    x, before = blobs(8, 1, side), None
    for _ in range(2):  # a filter cached in eval mode would not change the second time
        gd.fit(model, x, steps=4, batch_size=2, validation=0, progress=False)
        assert before is None or not torch.allclose(before, model.score(x, 0.3))
        before = model.score(x, 0.3)
    assert image_error(model, mirror=mirror) < 1e-5
    shaken(model).save(tmp_path / "model")
    loaded, score = gd.load(tmp_path / "model"), model.score(x, 0.3)
    assert image_error(loaded, mirror=mirror) < 1e-5
    loaded.network = pickle.loads(pickle.dumps(loaded.network)).export()
    assert type(loaded.network) is gd.nn.UNet
    assert (loaded.score(x, 0.3) - score).norm() < 1e-5 * score.norm()


def test_an_exported_model_loads_without_escnn(tmp_path):
    model = shaken(gd.ScoreModel(gd.Euclidean(1, 8, 8), symmetry=gd.Flip(), by="steerable"))
    model.save(tmp_path / "steerable")
    model.network = model.network.export()
    model.save(tmp_path / "plain")
    script = (
        "import sys; sys.modules['escnn'] = None; import geodiff as gd;"
        f"print(gd.load(r'{tmp_path}/plain').sample(1, seed=0).sum().item());"
        f"gd.load(r'{tmp_path}/steerable')"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(run.stdout) == pytest.approx(float(model.sample(1, seed=0).sum()), 1e-3)
    assert "extra [escnn]" in run.stderr


@pytest.mark.learning
def test_the_vector_network_learns_handedness_and_stays_exact(tmp_path):
    frames = torch.tensor(Rotation.random(2000, random_state=0).as_matrix()).float()
    model = gd.ScoreModel(gd.Euclidean(3, 3), symmetry=gd.SO3(), by="steerable")
    quick_fit(
        model, frames + 0.1 * torch.randn(frames.shape, generator=seeded()), 300, batch_size=128
    )
    model.save(tmp_path / "model")
    loaded = gd.load(tmp_path / "model")
    assert (loaded.sample(200, seed=0).det() > 0.3).float().mean() > 0.9
    x, turn = frames[:50] * 1.1, frames[-1]
    expected = loaded.score(x, 0.3) @ turn
    assert (loaded.score(x @ turn, 0.3) - expected).norm() < 1e-5 * expected.norm()


def test_the_vector_network_serves_the_plane():
    model = shaken(gd.ScoreModel(gd.Euclidean(3, 2), symmetry=gd.SO2(), by="steerable"))
    assert gd.testing.check_equivariance(model) < 1e-5
    with pytest.raises(AssertionError):
        gd.testing.check_equivariance(model, gd.Flip())

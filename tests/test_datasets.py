import functools
import hashlib
import http.server
import math
import threading

import pooch
import pytest
import torch
from truth import fibonacci_sphere, lopsided_sphere, total_variation

import geodiff as gd
from geodiff.data import datasets
from geodiff.data.distributions import CheckerboardSphere, DottedSphere
from geodiff.groups import CoordinateAction

CONTENT = b"# a source\nlat,long\n90,0\n0,90\n"
EXPECTED = torch.tensor([[0.0, 0, 1], [0, 1, 0]])


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A stand-in for the flood set, on a local server."""
    (tmp_path / "earth").mkdir()
    (tmp_path / "earth" / "flood.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(
            datasets, "_EARTH_SOURCE", f"http://127.0.0.1:{server.server_port}/earth/"
        )
        monkeypatch.setitem(datasets._SHA256, "flood.csv", hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GEODIFF_DATA", raising=False)
        yield tmp_path / "earth" / "flood.csv"
        server.shutdown()


def test_a_set_is_downloaded_once(published):
    assert torch.allclose(datasets.earth("flood"), EXPECTED, atol=1e-6)
    published.unlink()
    assert torch.allclose(datasets.earth("Flood"), EXPECTED, atol=1e-6)
    with pytest.raises(OSError, match=r"GEODIFF_DATA/earth/fire\.csv"):
        datasets.earth("fire")


def test_a_local_copy_is_used_and_both_are_verified(published, tmp_path, monkeypatch):
    published.write_bytes(CONTENT + b"1,1\n")
    with pytest.raises(ValueError, match="hash"):
        datasets.earth("flood")
    monkeypatch.setenv("GEODIFF_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="not the published file"):
        datasets.earth("flood")
    published.write_bytes(CONTENT)
    assert torch.allclose(datasets.earth("flood"), EXPECTED, atol=1e-6)
    assert not (tmp_path / "cache" / "flood.csv").exists()


def test_splits_partition_the_rows():
    parts = datasets.split(torch.arange(100), seed=0)
    assert [len(part) for part in parts] == [80, 10, 10]
    assert torch.cat(parts).sort().values.tolist() == list(range(100))
    assert not torch.equal(parts[2], datasets.split(torch.arange(100), seed=1)[2])


@pytest.mark.parametrize("law", [DottedSphere(), CheckerboardSphere(), lopsided_sphere()])
def test_known_densities_integrate_to_one_and_match_their_samples(law):
    grid = fibonacci_sphere(400_000 if hasattr(law, "entropy") else 40_000)
    masses = law.log_prob(grid).exp() * 4 * math.pi / len(grid)
    assert float(masses.sum()) == pytest.approx(1, abs=3e-3)
    assert total_variation(law.sample(100_000, seed=0), grid, masses) < 0.03


@pytest.mark.parametrize("law", [DottedSphere(), CheckerboardSphere()])
def test_patterns_have_their_entropy_and_symmetry(law):
    x = law.sample(20_000, seed=0)
    log_prob = law.log_prob(x)
    assert float(-log_prob.mean()) == pytest.approx(law.entropy, abs=0.015)
    same = law.log_prob(CoordinateAction(law.symmetry, 3).orbit(x)) == log_prob
    assert same.float().mean() > 0.9999


def test_an_unknown_set_lists_the_known():
    with pytest.raises(ValueError, match="earthquake"):
        gd.datasets.earth("tsunami")

import pytest
import torch
from truth import lopsided_sphere, lopsided_torus, quick_fit

import geodiff as gd


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="for the tests that take one: cpu or cuda")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True, scope="session")
def cpu_unless_asked():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gd.team.Team, "device", torch.device("cpu"))
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEODIFF_CACHE", str(tmp_path / "cache"))


def _trained(truth):
    model = gd.ScoreModel(truth.domain)
    return model, quick_fit(model, truth.sample(50_000, seed=0), steps=500)


@pytest.fixture(scope="session")
def sphere_run():
    return _trained(lopsided_sphere())


@pytest.fixture(scope="session")
def sphere_model(sphere_run):
    return sphere_run[0]


@pytest.fixture(scope="session")
def torus_model():
    return _trained(lopsided_torus())[0]

import pytest
import torch
from truth import lopsided_sphere, lopsided_torus, quick_fit

import geodiff as gd
from geodiff.training.optimizer import Soap


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        help="cuda or emulated: run only the tests that take a device, and on that one",
    )
    parser.addoption(
        "--optimizer-off",
        action="store_true",
        help="run only the tests of learning, with the optimiser off, and expect each to fail",
    )


def pytest_configure(config):
    if config.getoption("--device") == "emulated":
        import emulated  # noqa: F401  (registers the device)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") != "cpu":
        items[:] = [item for item in items if "device" in item.fixturenames]
    else:
        items[:] = [item for item in items if "second_device" not in item.fixturenames]
    if config.getoption("--optimizer-off"):
        items[:] = [item for item in items if item.get_closest_marker("learning")]
        for item in items:
            raises = item.get_closest_marker("learning").kwargs.get("raises", AssertionError)
            item.add_marker(pytest.mark.xfail(raises=raises, strict=True))


@pytest.fixture(autouse=True, scope="session")
def optimizer_off_if_asked(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--optimizer-off"):
            step = Soap.step
            # Not zero: a planner whose weights never moved would refuse to plan, and prove nothing.
            patch.setattr(Soap, "step", lambda self, learning_rate: step(self, 1e-12))
            patch.setattr(torch.optim.SGD, "step", lambda self: None)
        yield


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def second_device(device):
    """For the tests that need a device beside the CPU. Without one they are left out."""
    return device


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

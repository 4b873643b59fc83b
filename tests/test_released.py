"""What the released geodiff stored opens whole, and its names resolve."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import released
import safetensors.torch
import torch
from kinds import OPTIONS

import geodiff as gd

FOLDER = Path(__file__).parent / "data" / "released"
EXPECTED = safetensors.torch.load_file(FOLDER / "expected.safetensors")


def require_same_results(name, model):
    data, condition = EXPECTED[f"{name} data"], EXPECTED.get(f"{name} condition")
    for key, found in released.results(model, data, condition).items():
        expected = EXPECTED[f"{name} {key}"]
        assert (found - expected).abs().max() < 2e-3 * expected.abs().max()


@pytest.mark.parametrize("name", released.MODELS)
def test_a_model_opens_with_its_score_and_samples(name):
    require_same_results(name, gd.load(FOLDER / f"{name}.safetensors"))


@pytest.mark.parametrize("name", released.INTERRUPTED)
def test_a_checkpoint_resumes_to_the_model_of_the_unbroken_run(name, tmp_path):
    shutil.copy(FOLDER / f"{name}.checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    model, checks = released.MODELS[name]()[0], []
    gd.fit(
        model,
        EXPECTED[f"{name} data"],
        condition=EXPECTED.get(f"{name} condition"),
        steps=released.STEPS,
        checkpoint=tmp_path,
        callback=checks.append,
        **OPTIONS,
    )
    assert len(checks) == 1
    require_same_results(name, model)


@pytest.mark.filterwarnings("ignore:none of the")
@pytest.mark.parametrize("method", released.PLANNERS)
def test_a_planner_opens_with_its_paths(method):
    found = released.paths(gd.load(FOLDER / f"{method}.safetensors"))
    torch.testing.assert_close(found, EXPECTED[f"{method} paths"], atol=2e-3, rtol=0)


def test_a_scene_opens_with_its_obstacles():
    scenes = gd.planning.Scene.from_file(FOLDER / "scene.json"), gd.planning.Scene.example()
    points = torch.cartesian_prod(*[torch.linspace(-1, 1, 20)] * 2)
    torch.testing.assert_close(*(scene.clearance(points) for scene in scenes))


def test_every_name_resolves():
    for package, names in json.loads((FOLDER / "names.json").read_text()).items():
        assert not {*names.split()} - {
            *dir(import_module(package)),
            *import_module(package).__all__,
        }

"""The examples and the README run as printed, and the built package holds all that they need."""

import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import matplotlib.image
import pytest
import torch
import transformers
import trimesh
from kinds import POINTS, short_walk
from truth import blobs, lopsided_sphere, lopsided_torus, seeded

import geodiff as gd

ROOT = Path(__file__).parent.parent


@pytest.fixture
def folder(tmp_path, monkeypatch):
    gd.write_points(tmp_path / "quakes.csv", lopsided_sphere().sample(100, seed=0), gd.Sphere(2))
    gd.write_points(tmp_path / "angles.csv", lopsided_torus().sample(100, seed=0), gd.Torus(2))
    trimesh.creation.icosphere(4).export(tmp_path / "ball.stl")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "demo --seconds 0.3",
        "earth quakes.csv --seconds 0.3",
        "torsions angles.csv --columns angle0_deg angle1_deg --seconds 0.3",
        "symmetric_spheres --points 200 --shown 50 --seconds 0.3",
        "own_manifold --pixels 1000 --seconds 0.3",
        "orientations --seconds 0.3",
        "torus_walk --walkers 500",
        "divergence",
        "mesh_density ball.stl --mode 5 --pixels 500 --seconds 0.3",
        "mesh_modes",
        "reflected_checkerboard --points 300 --seconds 0.1",
        "reflected_walk --walkers 500",
        "proportions --seconds 0.3",
        "own_region --pixels 500 --seconds 0.3",
        "handed_points --shown 50 --seconds 0.1",
        "plane_walk",
        "level_set",
        "denoising --seconds 0.1",
        "plan_point --seconds 0.1",
        "plan_arm --seconds 1 --waypoints 16",
        "plan_habit --paths 100 --seconds 0.1",
    ],
)
def test_example_draws_its_picture(command, folder, monkeypatch):
    run_example(command, folder, monkeypatch)


@pytest.mark.parametrize(
    "command",
    [
        "schedules",
        "rotated_mnist first --shares 1 --by network --extractor features --seconds 0.1",
        "histology first --crop 6 --by tied --extractor features --seconds 0.1",
        "deblurring first --blurred second --seconds 0.1",
        "ct_to_pet first second --seconds 0.1",
        "vessels first second --crop 6 --dice 1 --seconds 0.1",
    ],
)
def test_image_example_draws_its_picture(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("first", "second")):
        gd.images.write_images(name, blobs(20, 1, 8, seed))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("features")
    run_example(command, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("command", "domain"),
    [
        ("demo", gd.Sphere(2)),
        ("symmetric_spheres --shown 20", gd.Sphere(2)),
        ("handed_points --shown 20", gd.Rotations()),
        ("own_region --pixels 100", gd.Ball(2, 0.2, centre=[-0.4, 0])),
    ],
)
def test_example_takes_a_file(command, domain, folder, monkeypatch):
    gd.write_points("own.csv", domain.sample_uniform(50, generator=seeded()), domain)
    fitted, fit = [], gd.fit
    monkeypatch.setattr(gd, "fit", lambda m, x, **_: fitted.append(len(x)) or fit(m, x, steps=2))
    run_example(f"{command} --file own.csv", folder, monkeypatch)
    assert {*fitted} in ({50}, {40})


def test_an_example_takes_its_samples_from_the_device(second_device, folder, monkeypatch):
    monkeypatch.setattr(gd.team.Team, "device", torch.device(second_device))
    monkeypatch.setattr(gd, "ScoreModel", partial(gd.ScoreModel, sde=short_walk(), network=POINTS))
    monkeypatch.setattr(gd, "fit", partial(gd.fit, steps=1, batch_size=16))
    run_example("proportions", folder, monkeypatch)


def test_the_stand_ins_are_pictures_that_vary():
    made = runpy.run_path(str(ROOT / "examples" / "stand_ins.py"))
    for images in (made["digits"](4), made["tissue"](4), *made["scans"](4), *made["retinas"](4)):
        assert (images.shape[0], images.ndim) == (4, 4)
        assert images.std(0).mean() > 0.01


def run_example(command, folder, monkeypatch):
    name, *arguments = command.split()
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert matplotlib.image.imread(folder / f"{name}.png")[..., :3].std() > 0.03


def test_the_readme_runs_from_a_built_wheel(folder):
    source, site = folder / "source", folder / "site"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name for path in site.iterdir() if not path.suffix} == {"geodiff"}

    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    check = "assert 'site' in gd.__file__ and 'site' in gd.manifolds.__file__"
    script = f"import sys; sys.path.insert(0, 'site')\n{example}\n{check}"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (folder / "quakes.png").is_file()
    assert gd.load(folder / "quakes.safetensors").calibrated

"""The source keeps its floors, and every combination of parts works or is refused at once."""

import ast
from pathlib import Path

import pytest
import torch
from kinds import PIXELS, POINTS
from shapes import icosphere
from truth import seeded

import geodiff as gd

ROOT = Path(__file__).parent.parent
FLOORS = [
    "manifolds groups extras",
    "tensors repeats noise team guard storage memory",
    "calculus summary robust",
    "sde conditions units",
    "nn",
    "sampling losses symmetry",
    "defaults latents hinting",
    "composition",
    "generation fingerprint",
    "model",
    "training data testing",
    "images metrics",
    "planning",
    "plot loading",
    "__init__",
]
FLOOR_OF = {name: floor for floor, names in enumerate(FLOORS) for name in names.split()}


def imports(path, package):
    """(part of geodiff, name) for each import from outside the file's own part."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == len(package):
            for alias in node.names:
                yield (node.module or alias.name).split(".")[0], alias.name
        elif isinstance(node, ast.ImportFrom | ast.Import):
            assert "geodiff" not in ast.unparse(node), path


def sources():
    for part in FLOOR_OF:
        folder = ROOT / "geodiff" / part
        for path in folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]:
            yield part, path, path.relative_to(ROOT).parts[:-1]


def test_imports_run_one_way():
    parts = {path.stem for path in (ROOT / "geodiff").iterdir() if path.suffix in ("", ".py")}
    assert parts - {"__pycache__"} == FLOOR_OF.keys()
    for part, path, package in sources():
        for other, _ in imports(path, package):
            assert FLOOR_OF[other] < FLOOR_OF[part], f"{path} imports {other}"


def test_the_loops_name_no_particular_domain():
    kinds = {name for name, kind in vars(gd).items() if isinstance(kind, type)}
    kinds = {name for name in kinds if issubclass(getattr(gd, name), gd.Domain)} - {"Domain"}
    for part, path, package in sources():
        if part in (
            "model",
            "generation",
            "composition",
            "sampling",
            "training",
            "losses",
            "hinting",
        ):
            assert not kinds & {name for _, name in imports(path, package)}, path


DOMAINS = {
    "Euclidean(3)": lambda: gd.Euclidean(3),
    "Euclidean(1, 4, 4)": lambda: gd.Euclidean(1, 4, 4),
    "Sphere(2)": lambda: gd.Sphere(2),
    "Torus(2)": lambda: gd.Torus(2),
    "EmbeddedTorus": lambda: gd.EmbeddedTorus(1, 0.4),
    "ZeroSet": lambda: gd.ZeroSet(lambda x: (x**4).sum(-1) - 1, [-1.2] * 3, 1.2),
    "Rotations": gd.Rotations,
    "Stiefel(3, 2)": lambda: gd.Stiefel(3, 2),
    "PoincareBall(3)": lambda: gd.PoincareBall(3),
    "PositiveDefinite(2)": lambda: gd.PositiveDefinite(2),
    "Product": lambda: gd.Product(gd.Sphere(2), gd.Euclidean(1)),
    "Box": lambda: gd.Box([-1] * 3, [1] * 3),
    "Ball(3)": lambda: gd.Ball(3),
    "Annulus": lambda: gd.Annulus(0.25, 1),
    "Simplex(2)": lambda: gd.Simplex(2),
    "Polytope": lambda: gd.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], [1] * 4),
    "Polygon": lambda: gd.Polygon([[1, 1], [-1, 1], [-1, -1], [1, -1]]),
    "Constrained": lambda: gd.Constrained(gd.Sphere(2), lambda x: -x[:, 2]),
    "Mesh": lambda: icosphere(1),
}
GROUPS = {
    "C4": lambda **where: gd.Cyclic(4, **where),
    "D2": lambda **where: gd.Dihedral(2, **where),
    "Flip": gd.Flip,
    "T": gd.Tetrahedral,
    "O": gd.Octahedral,
    "I": gd.Icosahedral,
    "SO2": gd.SO2,
    "SO3": gd.SO3,
}
PLACES = {"Rotations": {"side": "left"}, "Product": {"factor": 0}}
LOSSES = {
    "denoising": gd.DenoisingScoreMatching,
    "implicit": gd.ImplicitScoreMatching,
    "constrained": gd.ConstrainedScoreMatching,
    "Dice": gd.DiceScoreMatching,
}
SAMPLERS = ["adams_sde", "rk4", "adams", "heun", "euler", "sde", "langevin"]
DENOISING = ["ddim", "ddpm", "multistep", "multistep_sde", "hybrid"]


def built(domain, group, loss):
    small = PIXELS if len(domain.shape) == 3 else POINTS
    small = {"width": 8} if isinstance(group, gd.SO2 | gd.SO3) and small is POINTS else small
    try:
        return gd.ScoreModel(domain, symmetry=group, loss=loss(), network=small)
    except ValueError:
        return None


@pytest.mark.parametrize("name", DOMAINS)
def test_each_combination_works_or_is_refused_as_the_manual_says(name):
    domain, groups, losses, denoises = DOMAINS[name](), [], set(), False
    x = domain.project(0.3 + 0.2 * torch.randn(2, *domain.shape, generator=seeded()))
    x = x + torch.eye(2) if name.startswith("Positive") else x
    for label, group in {"": lambda **where: None, **GROUPS}.items():
        models = {k: built(domain, group(**PLACES.get(name, {})), v) for k, v in LOSSES.items()}
        models = {loss: model for loss, model in models.items() if model}
        if not models:
            continue
        losses, groups = losses or {*models}, [*groups, label]
        assert models.keys() == losses
        for model in models.values():
            model.loss(x, seed=0).backward()
            assert model.network.exit.weight.grad.isfinite().all()
        if name.startswith(("Positive", "Poincare")):  # whose noise, uncalibrated, is very wide
            model.calibrate(x)
        model.mark_calibrated()
        denoises, steps = model.sde.gaussian, 8 if name.startswith("Positive") else 1
        for sampler in SAMPLERS + DENOISING:
            if sampler in SAMPLERS or denoises:
                assert domain.contains(model.sample(2, sampler=sampler, steps=steps, seed=0)).all()
            else:
                with pytest.raises(ValueError, match="needs Gaussian noise"):
                    model.sample(2, sampler=sampler)
    listed = ", ".join(groups[1:]) or "none", ", ".join(k for k in LOSSES if k in losses)
    row = f"| `{name}` | {listed[0]} | {listed[1]} | {'all' if denoises else 'the seven'} |"
    assert row in (ROOT / "docs" / "choosing.md").read_text().splitlines()

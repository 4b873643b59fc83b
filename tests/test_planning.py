"""The planner, from demonstrations to checked paths."""

import math

import numpy as np
import pytest
import shapely
import torch
from kinds import same_weights
from test_scenes import ROOM, shapely_distance

import geodiff as gd
from geodiff.planning import (
    Disc,
    NoPathError,
    Obstacles,
    PlanarArm,
    Planner,
    Scene,
    costs,
    demonstrate,
)

SCENE, START, GOAL = Scene.example(), (-0.85, -0.8), (0.9, 0.75)


@pytest.fixture(scope="module")
def planner():
    planner = Planner(SCENE.fixed, network={"width": 96})
    planner.fit(steps=200, progress=False)
    return planner


@pytest.mark.learning
@pytest.mark.filterwarnings("ignore:none of the")
def test_unguided_paths_miss_the_obstacles_that_were_learned(planner):
    queries = SCENE.fixed.sample_free(40, clearance=0.05, seed=0).view(20, 2, 2)
    valid = [planner.plan(*ends, 32, avoid=None, seed=0).valid for ends in queries]
    assert torch.cat(valid).float().mean() > 0.62  # untrained, 0.49


def test_paths_are_free_among_new_obstacles(planner):
    plans, unguided = (
        planner.plan(START, GOAL, 64, scene=SCENE, avoid=a, seed=0) for a in ("constraint", None)
    )
    room = shapely_distance(SCENE, shapely.linestrings(plans.paths.cpu().double().numpy()))
    assert (room > 0.01).mean() > 0.9 > 0.5 > unguided.valid.float().mean()
    assert (room[plans.valid.cpu()] > 0.01).all()
    assert costs.length(plans.best()[None]) == costs.length(plans.paths[plans.valid]).min()
    by_cost = planner.plan(START, GOAL, 64, scene=SCENE, avoid="cost", seed=0)
    assert by_cost.valid.float().mean() > 0.6


@pytest.mark.filterwarnings("ignore:none of the")
@pytest.mark.parametrize("waypoints", [2, 17, 300])
def test_ends_are_exact_and_velocities_add_up_to_the_path(planner, waypoints):
    start = np.array([-0.85 + 1e-12, -0.8])
    plans = planner.plan(start, GOAL, 5, waypoints=waypoints, duration=2.0, seed=0)
    paths, velocities = plans.paths.cpu(), plans.velocities.cpu()
    assert paths.shape == velocities.shape == (5, waypoints, 2)
    assert (paths[:, 0].numpy() == start).all()
    assert (paths[:, -1].numpy() == GOAL).all()
    if waypoints > 100:
        moved = torch.cumulative_trapezoid(velocities, dx=2 / (waypoints - 1), dim=1)
        assert (paths[:, :1] + moved - paths[:, 1:]).abs().max() < 1e-3


def test_a_cost_bends_the_paths_and_they_stay_free(planner):
    def height(paths):
        return paths[..., 1].mean(1)

    low, high = (planner.plan(START, GOAL, 32, cost={height: w}, seed=0) for w in (50, -50))
    assert height(high.paths).mean() > height(low.paths).mean() + 0.3
    assert min(low.valid.sum(), high.valid.sum()) > 24


def test_an_unreachable_goal_gives_no_path_and_says_so(planner):
    walled = SCENE.with_extra(Obstacles(boxes=[((0.2, 0), (1e-4, 2))]))
    with pytest.warns(UserWarning, match="unreachable"):
        plans = planner.plan(START, GOAL, 16, scene=walled, seed=0)
    with pytest.raises(NoPathError, match="none of the 16"):
        plans.best()


@pytest.mark.parametrize(
    ("start", "message"),
    [((0.3, 0.27), "start .* collides"), ((2, 0), "out of bounds"), ((0, 0, 0), "shape")],
)
def test_a_bad_start_is_named(planner, start, message):
    with pytest.raises(ValueError, match=message):
        planner.plan(start, GOAL, scene=SCENE)


def test_colliding_demonstrations_are_named_by_index():
    good, through = [START, (-0.85, 0.9), (-0.8, 0.9)], [(-0.9, 0.5), (0, 0.3)]
    with pytest.raises(ValueError, match=r"2 of the 4 .* \[1, 3\]"):
        Planner(SCENE).fit([good, through, good[:2], [START, (-2, 0)]])


@pytest.mark.learning
def test_a_habit_of_the_demonstrations_is_kept():
    """They keep to the left both ways, so their mean path runs through the obstacle."""
    scene = Scene(*ROOM, Obstacles([((0, 0), 0.2)]), robot=Disc(0.01))
    rng, planner = np.random.default_rng(0), Planner(scene, network={"width": 64})
    shown = []
    for _ in range(40):
        x = np.linspace(-0.8, 0.8, rng.integers(8, 40))
        shown.append(np.stack([x, rng.uniform(0.4, 0.6) * np.cos(2 * x) + rng.normal(0, 0.03)], 1))
    planner.fit([*shown, *(-path for path in shown)], steps=100, progress=False)
    for side in (1, -1):
        plans = planner.plan((-0.8 * side, 0), (0.8 * side, 0), 50, seed=0)
        assert (plans.valid & (side * plans.paths[:, 32, 1] > 0)).sum() >= 46


def test_demonstrations_are_free_and_take_both_sides():
    scene = Scene(*ROOM, Obstacles([((0, 0), 0.2)]), robot=Disc(0.01))
    paths = demonstrate(scene, 2000, seed=0)
    assert (shapely_distance(scene, shapely.linestrings(paths.double().numpy())) > 0.01).all()
    straight = (paths[:, 0] - paths[:, -1]).norm(dim=1)
    assert 1.02 < (costs.length(paths) / straight).median() < 1.25
    places = torch.view_as_complex(paths)
    assert ((places[:, 1:] / places[:, :-1]).angle().sum(1).abs() > torch.pi).sum() > 10


@pytest.mark.filterwarnings("ignore:none of the")
@pytest.mark.parametrize("method", ["modes", "waypoints", "reflected"])
def test_a_planner_comes_back_from_its_file(method, tmp_path):
    planner, how = Planner(SCENE.fixed, method=method), {"scene": SCENE, "steps": 6, "seed": 0}
    planner.fit(steps=2, batch_size=4, validation=0, progress=False, device="cpu")
    planner.save(tmp_path / "planner.safetensors")
    first, second = (
        each.plan(START, GOAL, 3, **how).paths
        for each in (planner, gd.load(tmp_path / "planner.safetensors"))
    )
    assert torch.equal(first, second)
    if method == "reflected":
        knots = planner.model.sample(8, condition=[*START, *GOAL], sampler="sde", steps=5, seed=0)
        assert (shapely_distance(SCENE.fixed, shapely.points(knots.double().numpy())) > 0.01).all()


def test_an_arm_plans_from_the_limit_of_a_joint(device):
    planner = Planner(Scene.example(PlanarArm([0.15, 0.1])).fixed)
    with pytest.raises(TypeError, match="stpes"):
        planner.fit(stpes=2, steps=2)
    with pytest.raises(ValueError, match="call fit first"):
        planner.plan([0, 0], [1, 0])
    planner.fit(steps=10, progress=False, device=device)
    assert planner.plan([math.pi, 0], [0, 1], 16, seed=0).valid.sum() >= 12


def test_a_ball_plans_in_space():
    scene = Scene.random(dim=3, seed=0)
    planner, ends = Planner(scene.fixed), scene.sample_free(2, clearance=0.1, seed=3)
    planner.fit(steps=10, progress=False)
    assert planner.plan(*ends, 16, scene=scene, seed=0).valid.sum() >= 15


def test_demonstrations_are_held_out_only_as_asked():
    paths, options = demonstrate(SCENE, 12, seed=0), {"steps": 1, "progress": False}
    for validation, judged in ((0, False), (0.1, True), (paths[:2], True)):
        planner = Planner(SCENE, network={"width": 8})
        assert bool(planner.fit(paths, validation=validation, **options).validation_loss) == judged
    with pytest.raises(ValueError, match="no weights"):
        planner.fit(paths, weights=torch.ones(12))


def test_copies_of_a_demonstration_are_not_split():
    distinct = torch.arange(10.0).view(10, 1, 1).expand(-1, 3, 2)
    paths = torch.cat([distinct[:1].expand(30, -1, -1), distinct, distinct])
    trained, held = Planner(SCENE)._split(paths, 0.2)
    assert (len(trained), len(held)) == (46, 4)
    assert not (trained[:, None] == held).flatten(2).all(2).any()


def test_a_planner_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(gd.planning.planner, "_DEMONSTRATIONS", 500)
    whole, broken, resumed = (Planner(SCENE, network={"width": 8}) for _ in range(3))
    options = {"steps": 60, "batch_size": 16, "progress": False}

    def fail(history):
        if history.steps[-1] > 30:
            raise InterruptedError

    whole.fit(checkpoint=tmp_path / "whole", **options)
    with pytest.raises(InterruptedError):
        broken.fit(checkpoint=gd.Checkpoint(tmp_path, every=0), callback=fail, **options)
    seen = []
    resumed.fit(checkpoint=tmp_path, callback=lambda h: seen.append(h.steps[-1]), **options)
    assert seen[0] > 30
    assert same_weights(whole.model, resumed.model)

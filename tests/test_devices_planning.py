"""The planner on a device, and its geometry under the reduced precision that GPUs invite."""

import copy

import pytest
import shapely
import torch
from test_scenes import ROOM, arm_joints, shapely_distance
from tf32 import tf32
from truth import seeded
from waits import HostWaits

import geodiff as gd
from geodiff.planning import (
    Obstacles,
    Occupancy,
    PlanarArm,
    Planner,
    Robot,
    Scene,
    costs,
    demonstrate,
    metrics,
)

pytestmark = pytest.mark.filterwarnings("ignore:none of the")

LENGTHS = [0.3, 0.25, 0.2]
QUERIES = {
    "disc": (Scene.example(), (-0.85, -0.8), (0.9, 0.75)),
    "arm": (Scene.example(PlanarArm([0.2, 0.1, 0.05])), (-2.0, -0.4, 0.2), (1.3, -0.2, -0.2)),
}


@pytest.fixture(params=["TF32", "autocast"])
def reduced(request, device):
    """Makes a context in which float32 matrix products lose digits."""
    return tf32 if request.param == "TF32" else lambda: torch.autocast(device, torch.bfloat16)


class Slider(Robot):
    """A user's own robot, written with a matrix product: a point on two skew rails."""

    radii = torch.zeros(1, dtype=torch.float64)
    rails = torch.tensor([[0.8, 0.6], [-0.3, 0.7]], dtype=torch.float64)

    def centres(self, q):
        return (q @ self.rails.to(q))[:, None]

    def travel(self, step):
        return self.centres(step).norm(dim=2)


@pytest.mark.parametrize("robot", [PlanarArm(LENGTHS, apart=[]), Slider()], ids=["arm", "own"])
def test_the_check_does_not_depend_on_the_precision_of_products(robot, reduced, device):
    """Poses whose tip is within 6e-5 of touching a disc, where TF32 errs by 2e-4."""
    scene = Scene(*ROOM, Obstacles([((0.9, 0), 0.3)]), robot=robot)

    def room(q):
        q = q.double().numpy()
        tips = q @ robot.rails.numpy() if scene.joints == 2 else arm_joints(LENGTHS, q)[:, -1]
        return torch.from_numpy(
            shapely_distance(scene, shapely.points(tips)) - robot.radii[-1].item()
        )

    inside = torch.tensor([0.9, -0.6] if scene.joints == 2 else [0.0, 0, 0]).expand(500, -1)
    outside = inside + torch.tensor([-0.6, 0.4] if scene.joints == 2 else [0.9, 0, 0])
    outside = outside + 0.1 * torch.randn(outside.shape, generator=seeded())
    wanted = torch.tensor([-1e-5, 6e-5]).repeat(250)
    for _ in range(22):
        q = (inside + outside) / 2
        clear = (room(q) > wanted)[:, None]
        inside, outside = inside.where(clear, q), q.where(clear, outside)
    truth = scene.clearance(q.double())
    assert (truth <= room(q) + 1e-9).all()  # another sphere may be nearer than the tip
    with reduced():
        free = scene.is_free(q[:, None].expand(-1, 2, -1).to(device)).cpu()
        found, travel = scene.clearance(q.to(device)).cpu(), scene.travel(q.to(device)).cpu()
    assert not free[room(q) < 0].any()
    assert free[truth > 5e-5].sum() == (truth > 5e-5).sum() > 20
    assert (found - truth).abs().max() < 1e-6
    assert (travel - scene.travel(q.double())).abs().max() < 1e-6


def test_demonstrations_do_not_depend_on_the_precision_of_products(reduced):
    scene, curves = QUERIES["disc"][0], Planner(QUERIES["disc"][0]).curves
    paths = demonstrate(scene, 20, seed=0)
    with reduced():
        found, modes = demonstrate(scene, 20, seed=0), curves.encode(paths)
    assert torch.equal(found, paths)
    assert torch.equal(modes, curves.encode(paths))


@pytest.fixture(scope="module")
def fitted(request):
    """A planner on the device for a query and a method, fitted once and hardly at all."""
    device, planners = request.config.getoption("--device"), {}

    def get(query, method="modes"):
        if (query, method) not in planners:
            scene = QUERIES[query][0].fixed
            settings = {"width": 16} if method == "modes" else {"widths": (8, 8)}
            planner = planners[query, method] = Planner(scene, method=method, network=settings)
            paths = scene.sample_free(300, seed=0).view(100, 3, -1) * 0.3
            paths = paths[scene.is_free(paths)].to(device)
            planner.fit(paths, steps=1, batch_size=2, validation=0, device=device, progress=False)
        return planners[query, method]

    return get


def test_plans_far_from_the_origin_survive_reduced_precision(reduced, device):
    """At 20, TF32 rounds to steps of 0.016, which is more than the room that guidance asks for."""
    scene = Scene((19, 19), (21, 21), Obstacles([((20, 20), 0.3)]))
    planner = Planner(scene, network={"width": 8})
    planner.fit(demonstrate(scene, 20, seed=0), steps=1, device=device, progress=False)
    with reduced():
        plans = planner.plan((19.2, 20.0), (20.8, 20.1), 16, steps=12, seed=0)
    paths = plans.paths.cpu()
    assert paths.dtype == torch.float32
    assert plans.valid.sum() >= 15
    lines = shapely.linestrings(paths[plans.valid.cpu()].numpy())
    assert (shapely_distance(scene, lines) > 0).all()
    weights = planner.curves.weights(gd.planning.curves.rest_to_rest(64))
    on_the_curve = weights @ torch.linalg.lstsq(weights[None], paths.double()).solution
    assert (paths - on_the_curve).abs().max() < 1e-5


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("options", [{}, {"cost": {costs.length: 5}}, {"avoid": "cost"}])
def test_a_step_waits_for_the_device_at_most_once(query, options, fitted, monkeypatch):
    planner, (scene, start, goal) = fitted(query), QUERIES[query]
    # The check after the last step waits once for each halving, however many steps there were.
    monkeypatch.setattr(Scene, "is_free", lambda self, paths: paths.isfinite().flatten(1).all(1))
    counts = []
    for steps in (2, 2, 5):  # the first copies the scene to the device
        with HostWaits() as waits:
            planner.plan(start, goal, 2, scene=scene, steps=steps, seed=0, **options)
        counts.append(waits.places)
    assert counts[2].total() - counts[1].total() <= 3, counts[2] - counts[1]


@pytest.mark.parametrize("method", ["modes", "waypoints", "reflected"])
def test_each_method_plans_on_the_device(method, fitted, second_device):
    planner, (scene, start, goal) = fitted("disc", method), QUERIES["disc"]
    options = {"scene": scene, "steps": 1, "seed": 0, "cost": {costs.smoothness: 1e-3}}
    plans = planner.plan(start, torch.tensor(goal, device=second_device), 2, **options)
    for result in (plans.paths, plans.velocities, plans.valid):
        assert result.device.type == second_device
    assert torch.equal(plans.valid.cpu(), scene.is_free(plans.paths.cpu()))


def test_a_planner_comes_back_from_its_file_to_the_device(fitted, second_device, tmp_path):
    planner, ends = fitted("disc"), QUERIES["disc"][1:]
    planner.save(tmp_path / "planner.safetensors")
    loaded = gd.load(tmp_path / "planner.safetensors")
    loaded.model.to(second_device)
    paths = (each.plan(*ends, 2, steps=2, seed=0).paths for each in (loaded, planner))
    torch.testing.assert_close(*paths)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("avoid", ["constraint", "cost"])
def test_guidance_agrees_with_the_cpu(query, avoid, fitted, second_device, monkeypatch):
    def normal(self, *shape):
        return torch.randn(shape, generator=seeded()).to(self.generator.device)

    monkeypatch.setattr(gd.noise.Noise, "normal", normal)
    planner, (scene, start, goal) = fitted(query), QUERIES[query]
    on_cpu = copy.copy(planner)
    on_cpu.model = copy.deepcopy(planner.model).cpu()
    found, expected, unguided = (
        each.plan(start, goal, 16, scene=scene, steps=3, avoid=how).paths.cpu()
        for each, how in ((planner, avoid), (on_cpu, avoid), (on_cpu, None))
    )
    # Rounding may send a few paths round the other side of an obstacle.
    error, effect = ((each - expected).abs().amax((1, 2)).median() for each in (found, unguided))
    assert error < 0.01 * effect


def test_plans_on_the_device_are_measured_and_drawn(fitted, second_device, tmp_path):
    plans = fitted("arm").plan(*QUERIES["arm"][1:], 4, steps=4, waypoints=3, seed=0)
    paths, scene = plans.paths.cpu(), plans.scene
    assert plans.metrics() == pytest.approx(metrics.summarise(paths, plans.velocities, scene))
    shortest = costs.length(paths[plans.valid.cpu()]).min()
    assert costs.length(plans.best()[None]).item() == pytest.approx(shortest)
    assert gd.plot.paths(plans).axes[0].get_title() == f"{int(plans.valid.sum())} of 4 valid"
    gd.plot.animate(plans.best(), scene, tmp_path / "path.gif")


def test_a_planner_that_is_on_the_device_is_fitted_there(second_device):
    planner = Planner(QUERIES["disc"][0], network={"width": 8})
    paths, on_cpu = demonstrate(planner.scene, 20, seed=0), copy.deepcopy(planner)
    planner.model.to(second_device)
    for _ in range(2):
        for each, device in ((planner, second_device), (on_cpu, "cpu")):
            each.fit(paths, validation=paths[:2].to(device), steps=1, device=device, progress=False)
    placements = (each.model.network.placement.cpu() for each in (planner, on_cpu))
    torch.testing.assert_close(*placements)


def test_a_scene_takes_tensors_on_any_device_and_answers_there(second_device):
    def build(device):
        def put(values):
            return torch.as_tensor(values, device=device)

        grid = Occupancy(put(torch.eye(4).bool()), put([0.5, 0.5]), put([0.9, 0.9]))
        image = Occupancy.from_image(put(1 - torch.eye(4)), -0.9, -0.5)
        ball, box = (put([0.4, 0]), put(0.1)), (put([0, -0.5]), put([0.2, 0.1]))
        arm = PlanarArm(put(LENGTHS), base=put([0.0, 0.1]), low=put([-3, -2, -2]), high=3)
        fixed, extra = Obstacles([ball], [box], grid), Obstacles(occupancy=image)
        return Scene(put([-1, -1]), put([1, 1]), fixed, extra=extra, robot=arm)

    scene, on_cpu = build(second_device), build("cpu")
    paths = on_cpu.sample_free(20, seed=0)[:, None] + torch.tensor([[0.0], [0.5]])
    assert 0 < on_cpu.is_free(paths).sum() < 20
    for device in ("cpu", second_device):
        for method in (Scene.clearance, Scene.is_free):
            expected = method(on_cpu, paths).to(device)
            torch.testing.assert_close(method(scene, paths.to(device)), expected)


def test_a_robot_that_has_grown_is_not_checked_by_its_old_size(second_device):
    scene, path = Scene(*ROOM, robot=Slider()), torch.eye(2, device=second_device) / 2
    scene.robot.radii = scene.robot.radii.clone()
    assert scene.is_free(path)
    scene.robot.radii += 0.8
    assert not scene.is_free(path)

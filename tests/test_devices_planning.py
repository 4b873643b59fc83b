"""The planner on a device, and its geometry under the reduced precision that GPUs invite."""

import contextlib

import pytest
import shapely
import torch
from test_devices import HostWaits
from test_scenes import ROOM, arm_joints, shapely_distance
from torch.utils._python_dispatch import TorchDispatchMode
from truth import seeded

import geodiff as gd
from geodiff.planning import Obstacles, PlanarArm, Planner, Robot, Scene, costs, demonstrate

pytestmark = pytest.mark.filterwarnings("ignore:none of the")

LENGTHS = [0.3, 0.25, 0.2]
QUERIES = {
    "disc": (Scene.example(), (-0.85, -0.8), (0.9, 0.75)),
    "arm": (Scene.example(PlanarArm([0.2, 0.1, 0.05])), (-2.0, -0.4, 0.2), (1.3, -0.2, -0.2)),
}


class TF32(TorchDispatchMode):
    """Rounds the float32 operands of matrix products to 10 bits of mantissa, as TF32 does."""

    PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "_cdist_forward", "_euclidean_dist")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in self.PRODUCTS:
            args = [self.rounded(each) for each in args]
        return func(*args, **kwargs or {})

    @staticmethod
    def rounded(x):
        if getattr(x, "dtype", None) != torch.float32:
            return x
        mantissa, exponent = x.frexp()
        return (mantissa * 2**11).round() * (exponent - 11.0).exp2()


@contextlib.contextmanager
def real_tf32():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.fixture(params=["TF32", "autocast"])
def reduced(request, device):
    """Makes a context in which float32 matrix products lose digits."""
    if request.param == "TF32":
        return real_tf32 if device == "cuda" else TF32
    return lambda: torch.autocast(device, torch.bfloat16)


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
            paths = demonstrate(scene, 20, seed=0).to(device)
            planner.fit(paths, steps=2, batch_size=4, validation=0, device=device, progress=False)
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
@pytest.mark.parametrize("options", [{}, {"cost": {costs.length: 5}}, {"avoid": "cost"}], ids=str)
def test_a_step_waits_for_the_device_at_most_once(query, options, fitted, monkeypatch):
    planner, (scene, start, goal) = fitted(query), QUERIES[query]
    # The check after the last step waits once for each halving, however many steps there were.
    monkeypatch.setattr(Scene, "is_free", lambda self, paths: paths.isfinite().flatten(1).all(1))
    counts = []
    for steps in (2, 2, 5):  # the first copies the scene to the device
        with HostWaits() as waits:
            planner.plan(start, goal, 2, scene=scene, steps=steps, seed=0, **options)
        counts.append(waits.count)
    assert counts[2] - counts[1] <= 3

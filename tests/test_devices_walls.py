"""Regions and meshes on a second device: what they compute there, and how often the host waits."""

import copy
import functools
import pickle
import shutil

import pytest
import torch
from kinds import OPTIONS, POINTS
from shapes import hairpin, icosphere
from toys import L_ROOM, circle
from truth import seeded, shaken
from waits import HostWaits

import geodiff as gd
from geodiff.manifolds import all_pairs, devices
from geodiff.sde import matched, walk

DOMAINS = {
    "box": lambda: gd.Box(0, [1, 2]),
    "ball": lambda: gd.Ball(3, centre=[0.1, 0, 0]),
    "annulus": lambda: gd.Annulus(0.25, 1),
    "polygon": lambda: gd.Polygon(L_ROOM),
    "many edges": lambda: gd.Polygon(circle(1, 30), [circle(0.3, 5)]),
    "polytope": lambda: gd.Polytope([[1, 1], [1, -1], [-1, 0]], [1, 1, 0]),
    "simplex": lambda: gd.Simplex(2),
    "cap": lambda: gd.Constrained(gd.Sphere(2), lambda x: 0.3 - x[:, 2]),
    "slit": lambda: gd.Constrained(gd.Box(-1, [1, 1]), lambda x: 0.01 - x[:, 0].abs(), lipschitz=1),
    "mesh": lambda: icosphere(2),
    "open mesh": lambda: hairpin(0.1),
}
ONE_OF_EACH = [name for name in DOMAINS if name not in ("many edges", "slit", "mesh")]
CLOSED_FORM = "box", "ball", "annulus"
MOVES = {"adams_sde": 1, "rk4": 10}  # geodesics in a step


@functools.cache
def built(name):
    return DOMAINS[name]()


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(matched, "_VOLUME_POINTS", 2**12)
    monkeypatch.setattr(walk, "_MATCHED_WALKERS", 2**8)
    for dim in matched.LANDMARKS:
        monkeypatch.setitem(matched.LANDMARKS, dim, 2**8)


def on_device(name, device):
    return copy.deepcopy(calibrated(name)).to(device)


@functools.cache
def calibrated(name):
    model = gd.ScoreModel(built(name), network=POINTS)
    model.calibrate(built(name).sample_uniform(60, generator=seeded()))
    return shaken(model)


@pytest.mark.parametrize("sampler", MOVES)
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_step_of_sampling_seldom_waits(name, sampler, second_device):
    model, counts = on_device(name, second_device), []
    assert model.sde.sampler in MOVES

    class Counting(type(gd.sampling.as_sampler(sampler))):
        def times(self, process, steps, like):
            """Two steps of the usual length, at the most noise, where paths are longest."""
            return super().times(process, 2 * self.steps_per_decade, like)[:3]

        def step(self, *arguments):
            with HostWaits() as waits:
                result = super().step(*arguments)
            counts.append(waits.count)
            return result

    assert model.domain.contains(model.sample(32, sampler=Counting(), seed=0)).all()
    # A look for each geodesic, and two to spare. A constraint first asks who is near a wall.
    most = (
        0
        if name in CLOSED_FORM
        else MOVES[sampler] * (1 + (name == "cap" and sampler == "rk4")) + 2
    )
    assert counts[1] <= most  # the first step may copy the domain's constants


@pytest.mark.parametrize("name", DOMAINS)
def test_paths_and_their_gradients_are_the_cpus(name, second_device):
    domain = built(name)
    x = domain.sample_uniform(100, generator=seeded()).double()
    v, u, along = domain.to_tangent(x, torch.randn(3, *x.shape, generator=seeded(1)).double())
    # From no step at all, to more bounces than are ever made without a look.
    v = v * torch.linspace(0, 2.5, len(x))[:, None] ** 2 * domain.length_scale

    def results(device):
        step = v.to(device, copy=True).requires_grad_()
        state, velocity, (carried,) = domain.move(domain.locate(x.to(device)), step, u.to(device))
        assert domain.contains(state.x, tolerance=1e-6).all()
        (gradient,) = torch.autograd.grad(state.x, step, along.to(device))
        gradient = domain.to_tangent(x.to(device), gradient)
        return torch.cat([state.x, velocity, carried, gradient], 1).detach().cpu()

    torch.testing.assert_close(results(second_device), results("cpu"), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["ball", "annulus", "polygon", "polytope"])
def test_a_path_that_ends_on_a_wall_is_inside_once_it_is_rounded(name, second_device):
    domain = built(name)
    x = domain.sample_uniform(2000, generator=seeded())
    x = x[domain.clearance(x) < 0.01].double()
    distances, gradients = domain.walls(x)
    depth, wall = distances.min(1)
    v = depth[:, None] * domain.raise_gradient(x, gradients[torch.arange(len(x)), wall])
    for _ in range(3):
        ends = domain.exp(x.float().to(second_device), v.float().to(second_device))
        assert domain.inside(ends).all()
        assert (domain.clearance(ends) < 1e-3).all()
        v = v * (1 + 1e-5)


@pytest.mark.parametrize("name", DOMAINS)
def test_methods_answer_on_the_device_of_the_points(name, second_device):
    domain = built(name)
    x, y = domain.sample_uniform(40, generator=seeded()).chunk(2)
    v = 0.2 * torch.randn(x.shape, generator=seeded(1))
    methods = [
        lambda x, y, v: domain.contains(x + v),
        lambda x, y, v: domain.beyond_walls(x + v),
        lambda x, y, v: domain.project(x + v),
        lambda x, y, v: domain.exp(x, domain.to_tangent(x, v)),
        lambda x, y, v: domain.tangent_frame(domain.locate(x)),
        lambda x, y, v: domain.correct_score(domain.locate(x), v, v[:, 0].abs()),
    ]
    if domain.has_logmap:
        methods += [lambda x, y, v: domain.dist(x, y)]
    if isinstance(domain, gd.Mesh):
        methods += [lambda x, y, v: domain.interpolate(domain.vertices, x)]
        methods += [lambda x, y, v: domain.heat_kernel.mean(x, y, 1.0)]
    else:
        methods += [
            lambda x, y, v: domain.clearance(x),
            lambda x, y, v: domain.walls(x)[0].amin(1),
        ]
    if name in ("annulus", "mesh"):
        spectrum = domain.spectrum(6)
        methods += [
            lambda x, y, v: spectrum.eigenfunctions(x),
            lambda x, y, v: spectrum.gradients(x),
        ]
    if domain.heat_kernel:
        methods += [lambda x, y, v: domain.heat_kernel.log_prob(x, y, 1.0)]
        methods += [lambda x, y, v: domain.heat_kernel.score(x, y, 1.0)]
    for method in methods:
        found = method(*(each.to(second_device) for each in (x, y, v)))
        assert found.device.type == second_device
        torch.testing.assert_close(found.cpu(), method(x, y, v), rtol=1e-3, atol=1e-3)
    drawn = domain.sample_uniform(50, generator=torch.Generator(second_device).manual_seed(0))
    assert drawn.device.type == second_device
    assert domain.contains(drawn.cpu()).all()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_model_on_the_device_gives_the_cpus_values(name, second_device):
    models, x = (on_device(name, second_device), calibrated(name)), built(name).origin()[None]
    sigma = 0.9 * models[0].sigma_range[1]
    scores = (each.score(x, sigma).cpu() for each in models)
    torch.testing.assert_close(*scores, rtol=1e-3, atol=1e-3)
    logs = (each.log_prob(x, tolerance=0.5, blur=sigma).cpu() for each in models)
    torch.testing.assert_close(*logs, rtol=0, atol=0.02)


@pytest.mark.filterwarnings("ignore::geodiff.sampling.EffectiveSizeWarning")
@pytest.mark.parametrize("name", ["annulus", "polygon", "open mesh"])
def test_a_model_is_fitted_and_guided_on_the_device(name, second_device):
    model = gd.ScoreModel(built(name), network=POINTS)
    data = model.domain.sample_uniform(60, generator=seeded())
    gd.fit(model, data, steps=1, **OPTIONS | {"device": second_device})
    left = gd.sampling.Constraint(lambda x: x[:, 0] - 0.5)
    x = model.sample(16, guidance=left, particles=64, seed=0)
    assert model.domain.contains(x).all()
    assert x[:, 0].max() < 0.55


def test_a_constant_is_copied_once_and_not_pickled(second_device):
    constants, x = devices.Constants(torch.ones(2)), torch.ones(2, device=second_device)
    with torch.inference_mode():
        constants.like(x)
    with HostWaits() as waits:
        (x.requires_grad_() * constants.like(x)[0]).sum().backward()
    assert waits.count == 0
    assert len(pickle.dumps(constants)) == len(pickle.dumps(devices.Constants(torch.ones(2))))


COMPILED = pytest.mark.skipif(not shutil.which("g++"), reason="KeOps needs a compiler")


@pytest.mark.parametrize("search", ["dense", "tree", pytest.param("keops", marks=COMPILED)])
def test_each_search_on_a_gpu_locates_points_as_the_cpu_does(search, device, monkeypatch):
    if search == "keops" and device not in ("cpu", "cuda"):
        pytest.skip("KeOps reads the device's memory itself")
    mesh = built("open mesh")
    mesh = gd.Mesh(mesh.vertices + 1e6, mesh.faces)  # where squared lengths would cancel
    x = mesh.sample_uniform(500, generator=seeded()) + 0.02 * torch.randn(
        500, 3, generator=seeded()
    )
    expected, searches = mesh.project(x), []
    monkeypatch.setattr(devices, "_on_host", lambda x: False)
    if search != "dense":
        monkeypatch.setattr(all_pairs, "_MOST_DENSE_PAIRS", 0)
        # Each number of neighbours is compiled apart, so one is enough.
        suits = lambda x, kept: search == "keops" and kept == 2  # noqa: E731
        monkeypatch.setattr(all_pairs, "suits_keops", suits)
    squares = all_pairs.lazy_squares
    monkeypatch.setattr(all_pairs, "lazy_squares", lambda *xy: searches.append(1) or squares(*xy))
    torch.testing.assert_close(mesh.project(x.to(device)).cpu(), expected, rtol=0, atol=1e-8)
    assert bool(searches) == (search == "keops")

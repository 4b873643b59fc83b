import math

import pytest
import torch
from torch import nn
from truth import lopsided_sphere, quick_fit, seeded, shaken

import geodiff as gd
from geodiff.noise import Noise
from geodiff.sampling import Dynamics, as_sampler, integrate

DATA = lopsided_sphere().sample(20, seed=0)


def with_row(row, value):
    data = DATA.clone()
    data[row] = value
    return data


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.most_rows = 0

    def forward(self, x, sigma):
        self.most_rows = max(self.most_rows, len(x))
        return torch.zeros_like(x)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (with_row(7, math.nan), {}, r"row 7 of data.*NaN"),
        (with_row(3, 2 * DATA[3]), {}, r"row 3 of data.*not on Sphere"),
        (with_row(3, 0), {}, r"row 3 of data.*not on Sphere"),
        (DATA[:, :2], {}, r"shape \(20, 2\), but needs shape \(\.\.\., 3\)"),
        (DATA[:0], {}, "data is empty"),
        (DATA[:1].repeat(5, 1), {}, "two different points"),
        (DATA, {"validation": with_row(2, math.inf)}, "row 2 of validation"),
        (DATA, {"validation": 1.5}, "fraction"),
        (DATA, {"weights": [1, 2]}, "20 points but 2 weights"),
        (DATA, {"weights": [1] * 19 + [-1]}, r"row 19 of the weights.*negative"),
        (DATA, {"condition": DATA}, "takes no condition"),
        (DATA, {"steps": 0}, "steps must be"),
        (DATA, {"seconds": -1}, "seconds must be"),
    ],
)
def test_bad_training_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        quick_fit(gd.ScoreModel(gd.Sphere(2)), data, **options)


def test_degrees_on_a_torus_are_refused():
    with pytest.raises(ValueError, match=r"row 1 of data.*deg2rad"):
        quick_fit(gd.ScoreModel(gd.Torus(2)), [[1, 2], [-60, 45]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.sample(3), "condition is missing"),
        (lambda model: model.sample(condition=[0, 3]), "row 1 of condition.*0 to 2"),
        (lambda model: model.sample(condition=[0.5]), "not a class"),
        (lambda model: model.sample(-1, condition=0), "number of samples"),
        (lambda model: model.sample(condition=0, sampler="rk5"), "one of"),
        (lambda model: model.log_prob(DATA, condition=[0, 1]), "one for each point"),
        (lambda model: model.log_prob(with_row(4, 1), condition=0), "row 4 of x"),
        (lambda model: model.score(DATA, 0.0, condition=0), "sigma_range"),
    ],
)
def test_bad_queries_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(gd.ScoreModel(gd.Sphere(2), condition=gd.Classes(3)))


def test_models_that_share_a_declaration_keep_their_own_scales():
    declared = gd.Vector(3)
    first, second = (shaken(gd.ScoreModel(gd.Sphere(2), condition=declared)) for _ in range(2))
    first.calibrate(DATA, condition=DATA)
    before = first.score(DATA, 0.1, condition=DATA)
    second.calibrate(DATA, condition=100 * DATA)
    assert torch.equal(first.score(DATA, 0.1, condition=DATA), before)


def test_unsound_models_are_refused():
    with pytest.raises(ValueError, match="use Brownian"):
        gd.ScoreModel(gd.Sphere(2), sde=gd.VariancePreserving())
    with pytest.raises(TypeError, match=r"Classes\(10\)"):
        gd.ScoreModel(gd.Sphere(2), condition=10)
    with pytest.raises(TypeError, match="read_points"):
        gd.fit(gd.ScoreModel(gd.Sphere(2)), "quakes.csv")


def test_broken_weights_give_an_error_and_never_nan():
    model = gd.ScoreModel(gd.Sphere(2))
    model.network.exit.bias.data[0] = math.nan
    for call in (lambda: model.sample(2), lambda: model.log_prob(DATA)):
        with pytest.raises(FloatingPointError):
            call()


def test_work_is_done_in_chunks_and_an_untrained_model_is_uniform():
    model = gd.ScoreModel(gd.Sphere(2, 2.0), network=Recorder(), symmetry=gd.Cyclic(4))
    points = model.sample(9000, steps=1, seed=0)
    assert len(points.unique(dim=0)) == 9000
    assert torch.allclose(model.log_prob(points), torch.tensor(-math.log(16 * math.pi)))
    assert model.network.most_rows == 4096


def test_batch_axes_seeds_and_grad_modes(sphere_model):
    points = sphere_model.sample(6, seed=3)
    assert torch.equal(points, sphere_model.sample(6, seed=3))
    assert not torch.equal(sphere_model.sample(6), sphere_model.sample(6))
    flat = sphere_model.log_prob(points)
    assert torch.equal(sphere_model.log_prob(points.view(2, 3, 3)), flat.view(2, 3))
    assert torch.allclose(sphere_model.log_prob(points[4].tolist()), flat[4], atol=0.01)
    assert sphere_model.log_prob(points[:0]).shape == (0,)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(sphere_model.log_prob(points.clone()), flat)


class MetaNoise(Noise):
    def normal(self, *shape):
        return torch.empty(shape, device="meta")

    uniform = normal

    def permutation(self, n):
        return torch.arange(n, device="meta")


MODELS = {
    "sphere": lambda: gd.ScoreModel(gd.Sphere(2), symmetry=gd.Dihedral(3)),
    "torus": lambda: gd.ScoreModel(gd.Torus(2)),
    "flat": lambda: gd.ScoreModel(gd.Euclidean(5), sde=gd.VariancePreserving()),
    "own sde": lambda: gd.ScoreModel(gd.Euclidean(2), sde=gd.SDE(lambda x, t: -x / 2, duration=9)),
}


@pytest.mark.parametrize("name", MODELS)
def test_hot_loops_stay_on_the_models_device_and_never_read_a_value(name):
    """The meta device refuses both a stray CPU tensor and any wait for a value."""
    model, noise = MODELS[name]().to("meta"), MetaNoise(None)
    x = torch.empty(7, *model.domain.shape, device="meta")
    model(x, None, noise).mean().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    for sampler in ("rk4", "sde", "langevin"):
        dynamics = Dynamics(model.sde, model.field, noise)
        assert integrate(dynamics, as_sampler(sampler), model.domain.locate(x), 1).x.is_meta


@pytest.mark.parametrize("build", MODELS.values(), ids=[*MODELS])
def test_a_second_device_agrees_with_the_cpu(build, second_device):
    model, domain = shaken(build()), build().domain
    start = domain.origin().expand(50, *domain.shape)
    data = domain.walk(start, 0.3 * domain.length_scale, 2, generator=seeded())
    gd.fit(model, data, steps=2, batch_size=16, validation=0, progress=False, device=second_device)
    assert model.sample(5, sampler="euler", steps=8).device.type == second_device
    sigma = 10 * model.sigma_range[0]
    found, expected = model.score(data, sigma), model.cpu().score(data, sigma)
    assert (found - expected).norm() < 1e-3 * expected.norm()

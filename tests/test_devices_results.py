"""Inputs may be on any device. A result is on that of the points given, or else the model's."""

import copy
import functools
from itertools import cycle

import kinds
import numpy as np
import pytest
import torch
from shapes import icosphere
from torch.utils.data import TensorDataset
from truth import blobs, lopsided_sphere, seeded

import geodiff as gd
from geodiff import sampling
from geodiff.sampling.samplers import _BY_NAME
from geodiff.testing import check_domain, check_equivariance


def points(domain=kinds.PLANE, **parts):
    return lambda: kinds.points(domain, **parts)


# A mesh's prior is slow to match, and meshes have device tests of their own.
KINDS = {kind: build for kind, build in kinds.KINDS.items() if kind != "mesh"} | {
    "plane": points(condition=gd.Vector(2, dropout=0.2)),
    "turning vector": points(condition=gd.Vector(2, turns=True), symmetry=gd.Dihedral(3)),
    "SO3": points(gd.Euclidean(3), symmetry=gd.SO3(), network=None),
    "off-centre group": points(symmetry=gd.Cyclic(4, centre=[0.4, 0.4])),
    "group on a walk": points(gd.Annulus(0.25, 1), symmetry=gd.Cyclic(3), sde=kinds.short_walk()),
    "own drift": points(sde=gd.SDE(lambda x, t: -x, 2**0.5, duration=4, steps=12)),
    "variance preserving": points(sde=gd.VariancePreserving()),
    "image condition": lambda: kinds.pictures(condition=gd.Image(), symmetry=gd.Cyclic(4)),
}
HOLDING_DATA = ["torus, classes", "product", "group on a walk", "turning vector", "image condition"]


def to(place, *tensors):
    return [None if each is None else each.to(place) for each in tensors]


@functools.cache
def fitted(kind, device):
    """Trained on data that is on the device already. Tests must not change it."""
    model, data, given = KINDS[kind]()
    x, c, weights = to(device, data, given, torch.ones(len(data)))
    options = kinds.OPTIONS | {"device": device}
    gd.fit(model, x, condition=c, weights=weights, steps=2, **options)
    return model, data, given


def first(given, n=1):
    return None if given is None else given[:n]


def assert_agrees(found, expected, place):
    assert found.device.type == place
    assert (found.cpu() - expected).norm() <= 0.01 * expected.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_results_follow_the_points(kind, second_device, tmp_path):
    model, data, given = fitted(kind, second_device)
    model.save(tmp_path / "model")
    own = {"sde": KINDS[kind]()[0].sde} if kind == "own drift" else {}
    loaded, sigma = gd.load(tmp_path / "model", **own), 0.9 * model.sigma_range[1]
    for here, there in (("cpu", second_device), (second_device, "cpu")):
        (x,), (c,) = to(here, data[:2]), to(there, first(given, 2))
        assert model.sample(1, condition=c, steps=2).device.type == second_device
        assert model.loss(x, condition=c).device.type == here
        if model.latents:
            continue
        expected = loaded.score(x, sigma, condition=c)
        assert expected.device.type == here
        found = model.score(x, torch.full((2,), sigma, device=there), condition=c)
        assert_agrees(found, expected.cpu(), here)


@pytest.mark.parametrize(
    ("kind", "probes"), [("product", None), ("turning vector", None), ("image condition", 1)]
)
def test_the_likelihood_follows_the_points(kind, probes, second_device):
    model, data, given = fitted(kind, second_device)
    options = {"tolerance": 1.0, "blur": 0.9 * model.sigma_range[1], "probes": probes}
    expected = copy.deepcopy(model).cpu().log_prob(data[:2], condition=given[:2], **options)
    for here, there in (("cpu", second_device), (second_device, "cpu")):
        found = model.log_prob(data[:2].to(here), condition=given[:2].to(there), **options)
        assert_agrees(found, expected, here)


@pytest.mark.parametrize("sampler", _BY_NAME)
def test_each_sampler_repeats_its_draw(sampler, second_device):
    model, _, given = fitted("plane", second_device)
    options = {"condition": given[0], "sampler": sampler, "steps": 4, "guidance": 2.0}
    one, same, other = (model.sample(3, seed=seed, **options) for seed in (0, 0, 1))
    assert one.device.type == second_device
    assert torch.allclose(one, same)
    assert not torch.allclose(one, other)


def _height(x):
    return x.flatten(1)[:, 0] - 0.3


GUIDANCE = {
    "cost": lambda x: sampling.Cost(lambda x: 30 * _height(x) ** 2),
    "cost at the state": lambda x: sampling.Cost(lambda x: 30 * _height(x) ** 2, at="state"),
    "cost for each row": lambda x: sampling.Cost(lambda y: (y - x[:2].to(y)).flatten(1) ** 2),
    "constraint": lambda x: sampling.Constraint(_height),
    "observed": lambda x: sampling.Observed(x[:1], torch.arange(x[0].numel()).view_as(x[0]) < 1),
    "operator": lambda x: sampling.Observed(_height(x[:1]), operator=_height, noise=0.1),
    "descent": lambda x: sampling.Descent(lambda x: _height(x) ** 2),
    "projection": lambda x: sampling.Projection(_height),
}


@pytest.mark.filterwarnings("ignore::geodiff.sampling.EffectiveSizeWarning")
@pytest.mark.parametrize(("name", "kind"), [*zip(GUIDANCE, cycle(["frames", "sphere"]))])
def test_guidance_moves_the_samples(name, kind, second_device):
    model, data, _ = fitted(kind, second_device)
    guidance, options = GUIDANCE[name](data.to(second_device)), {"steps": 3, "seed": 0}
    guided = model.sample(2, guidance=guidance, particles=16, **options)
    assert guided.device.type == second_device
    assert model.domain.contains(guided).all()
    assert not torch.allclose(guided, model.sample(2, **options))


def test_confined_samples_stay_in_their_region(second_device):
    model, region = fitted("frames", second_device)[0], gd.Ball(2, 0.1)
    assert region.contains(model.sample(4, steps=3, guidance=sampling.Confine(region))).all()


@pytest.mark.parametrize("kind", ["network", "latent", "reflected pixels"])
def test_inpainting_keeps_the_known_pixels(kind, second_device):
    model, data, _ = fitted(kind, second_device)
    mask = torch.arange(8).expand(1, 8, 8) < 5
    known = sampling.Observed(data[:2], mask.to(second_device))
    filled = model.sample(guidance=known, steps=2, seed=0)
    assert torch.equal(filled.cpu()[..., :5], data[:2, ..., :5])


@pytest.mark.parametrize("kind", ["image condition", "bridge, dice loss"])
def test_tiles_give_a_result_where_sample_does(kind, second_device):
    model, sources = fitted(kind, second_device)[0], blobs(1, 1, 12)[..., :10]
    one, other = (
        gd.images.translate(model, sources.to(place), steps=2, seed=0)
        for place in ("cpu", second_device)
    )
    assert_agrees(one, other.cpu(), second_device)


@pytest.mark.parametrize("kind", ["product", "torus, classes", "region", "regulariser", "tied"])
def test_a_run_goes_on_from_either_device(kind, second_device, tmp_path):
    for steps, place in enumerate((second_device, second_device, "cpu", second_device), 1):
        model, data, given = KINDS[kind]()
        (x, c), options = to(place, data, given), kinds.OPTIONS | {"device": place}
        history = gd.fit(model, x, condition=c, steps=steps, checkpoint=tmp_path, **options)
        assert history.steps == list(range(1, steps + 1))


@pytest.mark.parametrize("kind", HOLDING_DATA)
def test_a_second_fit_stays_on_the_device(kind, second_device):
    before, data, given = fitted(kind, second_device)
    model, options = copy.deepcopy(before), kinds.OPTIONS | {"device": None}
    held_out = to(second_device, data[:4], first(given, 4))
    held_out = held_out[0] if given is None else tuple(held_out)
    history = gd.fit(model, data, condition=given, steps=1, validation=held_out, **options)
    assert (model.device.type, len(history.validation_loss)) == (second_device, 1)


@pytest.mark.parametrize("kind", HOLDING_DATA)
def test_a_model_that_has_moved_is_calibrated_as_on_the_cpu(kind, second_device):
    model, data, given = KINDS[kind]()
    moved = copy.deepcopy(model).to(second_device)
    model.calibrate(data, condition=given)
    x, c = to(second_device, data, given)
    moved.calibrate(x, condition=c)
    assert moved.sigma_range == pytest.approx(model.sigma_range, rel=0.3)


@pytest.mark.parametrize("kind", ["product", "image condition"])
def test_a_dataset_may_be_on_the_device(kind, second_device):
    histories = []
    for place in ("cpu", second_device):
        model, data, given = KINDS[kind]()
        items = TensorDataset(*to(place, data, given))
        if data.ndim == 4:
            items = gd.images.Augmented(items)
        torch.manual_seed(0)
        histories.append(gd.fit(model, items, steps=1, **kinds.OPTIONS | {"device": second_device}))
    assert histories[0].train_loss == pytest.approx(histories[1].train_loss, rel=0.01)


def test_an_autoencoder_learns_on_the_device(second_device, tmp_path):
    autoencoder = gd.nn.SmallAutoencoder(1, factor=2, width=8)
    model, data, given = kinds.pictures(
        autoencoder=autoencoder, sde=gd.Bridge(), symmetry=gd.Flip()
    )
    options = {"progress": False, "device": second_device, "checkpoint": tmp_path}
    before = copy.deepcopy(model)
    gd.fit_autoencoder(model, data.to(second_device), condition=given, steps=2, **options)
    assert model.device.type == second_device
    assert not kinds.same_weights(before.latents.autoencoder, model.cpu().latents.autoencoder)


def test_a_fit_with_dropout_repeats_and_leaves_torchs_generators_alone(second_device):
    class Field(torch.nn.Linear):
        def forward(self, x, sigma):
            return super().forward(torch.nn.functional.dropout(x, training=self.training))

    network, module, losses = Field(3, 3), torch.get_device_module(second_device), []
    for seed in range(2):
        torch.manual_seed(seed)
        model, data, _ = kinds.points(gd.Sphere(2), network=copy.deepcopy(network))
        before = module.get_rng_state()
        history = gd.fit(model, data, steps=2, **kinds.OPTIONS | {"device": second_device})
        assert torch.equal(module.get_rng_state(), before)
        losses.append(history.train_loss)
    assert losses[0] == pytest.approx(losses[1])


def test_a_refused_fit_brings_the_model_back(second_device):
    model, data, _ = KINDS["regulariser"]()
    before = copy.deepcopy(model)
    with pytest.raises(gd.DivergedError):
        gd.fit(model, data, steps=5, device=second_device, learning_rate=1e9, progress=False)
    assert model.device.type == "cpu"
    assert kinds.same_weights(model, before)


def test_own_parts_are_recognised_across_devices(second_device, tmp_path):
    class Field(torch.nn.Linear):
        def forward(self, x, sigma):
            return super().forward(x)

    class Globe(gd.Sphere):
        def project(self, x):
            return super().project(x)

    model, data, _ = kinds.points(Globe(2), network=Field(3, 3))
    gd.fit(model, data, steps=1, **kinds.OPTIONS | {"device": second_device})
    model.save(tmp_path / "model")
    for place in ("cpu", second_device):
        loaded = gd.load(tmp_path / "model", domain=Globe(2), network=Field(3, 3).to(place))
        assert_agrees(loaded.score(data, 0.5), model.score(data, 0.5), "cpu")
    with pytest.raises(ValueError, match="not the domain that"):
        gd.load(tmp_path / "model", domain=Globe(2, 2.0), network=Field(3, 3))


@pytest.mark.parametrize("kind", ["frames", "image condition", "SO2"])
def test_equivariance_is_measured_on_the_device(kind, second_device):
    model, _, given = fitted(kind, second_device)
    c = None if given is None else given[0]
    assert gd.metrics.equivariance_error(model, condition=c, steps=2) < 0.01
    check_equivariance(model, condition=c, tolerance=0.01)


def _pooled(images):
    return images.mean(3)


MEASURES = {
    "mmd": lambda a, b: gd.metrics.mmd(a, b, widths=b.new_tensor([1, 2])),
    "l1": gd.metrics.l1,
    "psnr": gd.metrics.psnr,
    "ssim": gd.metrics.ssim,
    "dice": gd.metrics.dice,
    "frechet": lambda a, b: gd.metrics.frechet(a, b, _pooled, symmetry=gd.Flip()),
    "invariance_frechet": lambda a, b: gd.metrics.invariance_frechet(a, gd.Cyclic(4), _pooled),
}


@pytest.mark.parametrize("name", MEASURES)
def test_a_metric_takes_sets_on_any_two_devices(name, second_device):
    measure, a, b = MEASURES[name], blobs(20, 1, 12), blobs(20, 1, 12, seed=1)
    for found in (measure(a.to(second_device), b), measure(a, b.to(second_device))):
        assert found == pytest.approx(measure(a, b), rel=1e-3)


PICTURES = {
    "density": lambda model, x: gd.plot.density(model, data=x, pixels=20),
    "score_field": lambda model, x: gd.plot.score_field(model, 0.5, data=x, arrows=20),
    "samples": lambda model, x: gd.plot.samples(x, model.domain),
    "values": lambda model, x: gd.plot.values(lambda y: y.to(x) @ x[0], model.domain, pixels=20),
    "ramachandran": lambda model, x: gd.plot.ramachandran(x, data=x),
    "images": lambda model, x: gd.plot.images(x.view(2, 1, 9, 10)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_the_same_from_either_device(name, second_device):
    model, data, _ = fitted("sphere", second_device)

    def drawn(model, x):
        ax = PICTURES[name](model, x).axes[0]
        parts = [each.get_array() for each in ax.images]
        parts += [each.get_offsets() for each in ax.collections]
        return torch.cat([torch.tensor(np.ma.filled(each, 0)).double().flatten() for each in parts])

    expected = drawn(copy.deepcopy(model).cpu(), data)
    assert_agrees(drawn(model, data.to(second_device)), expected, "cpu")


def test_files_are_written_from_the_device(second_device, tmp_path):
    x, images = lopsided_sphere().sample(5, seed=0), blobs(2, 1, 8)
    gd.write_points(tmp_path / "x.csv", x.to(second_device), gd.Sphere(2))
    assert_agrees(gd.read_points(tmp_path / "x.csv", gd.Sphere(2)), x, "cpu")
    gd.images.write_images(tmp_path / "images", images.to(second_device))
    assert_agrees(gd.images.read_images(tmp_path / "images"), images, "cpu")


LAWS = {
    "kernels": lambda put: gd.distributions.KernelMixture(
        gd.Sphere(2), put([[0, 0, 1], [1, 0, 0]]), put([0.3, 0.5]), put([1, 2])
    ),
    "bumps": lambda put: gd.distributions.Bumps(gd.Box(0, [1, 1]), put([[0, 0]]), put([0.5])),
    "vertices": lambda put: gd.distributions.VertexDensity(icosphere(0), put(range(12))),
    "dots": lambda put: gd.distributions.DottedSphere(),
    "checkerboard": lambda put: gd.distributions.CheckerboardSphere(),
    "rings": lambda put: gd.distributions.RadialCheckerboard(),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_known_law_takes_tensors_of_the_device(name, second_device):
    law, other = (
        LAWS[name](functools.partial(torch.tensor, device=place))
        for place in ("cpu", second_device)
    )
    x = other.sample(5, seed=0)
    assert_agrees(x, law.sample(5, seed=0), "cpu")
    assert_agrees(other.log_prob(x.to(second_device)), law.log_prob(x), second_device)


BUILT = {
    "box": lambda put: gd.Box(put([0, 0]), put([1, 2])),
    "ball": lambda put: gd.Ball(2, centre=put([1, 0])),
    "polytope": lambda put: gd.Polytope(put([[-1, 0], [0, -1], [1, 3]]), put([0, 0, 3])),
    "polygon": lambda put: gd.Polygon(put([[0, 0], [1, 0], [0, 1]])),
    "zero set": lambda put: gd.ZeroSet(lambda x: x.square().sum(-1) - 1, put([-2, -2]), put(2)),
    "mesh": lambda put: gd.Mesh(put([[0, 0, 0], [1, 0, 0], [0, 1, 0]]), put([[0, 1, 2]])),
}


@pytest.mark.parametrize("name", BUILT)
def test_a_domain_is_built_from_tensors_of_the_device(name, second_device):
    drawn = [
        BUILT[name](functools.partial(torch.tensor, device=place)).sample_uniform(
            3, generator=seeded()
        )
        for place in (second_device, "cpu")
    ]
    assert_agrees(*drawn, "cpu")


def test_a_group_is_built_from_tensors_of_the_device(second_device):
    matrices = gd.Cyclic(4).matrices.to(second_device)
    for group in (gd.SymmetryGroup(matrices), gd.SymmetryGroup.from_generators(matrices[1:2])):
        assert_agrees(group.matrices, matrices.cpu(), "cpu")


def test_helpers_follow_their_first_argument(second_device):
    sphere, x = gd.Sphere(2), lopsided_sphere().sample(20, seed=0)
    there, (latitude, longitude) = x.to(second_device), gd.to_degrees(x)
    assert_agrees(gd.from_degrees(latitude.to(second_device), longitude), x, second_device)
    pair = gd.Product(sphere, sphere)
    assert_agrees(pair.join(there, [0, 0, 1]), pair.join(x, [0, 0, 1]), second_device)
    assert_agrees(sphere.dist(there, x.flip(0)), sphere.dist(x, x.flip(0)), second_device)
    upward = gd.divergence(lambda x: sphere.to_tangent(x, x.new_tensor([0, 0, 1])), there, sphere)
    assert_agrees(upward, -2 * x[:, 2], second_device)
    check_domain(sphere, points=there)

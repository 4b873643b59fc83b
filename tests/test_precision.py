"""Geometry and exact symmetry do not depend on TF32, and chunks follow a GPU's free memory."""

import subprocess
import sys

import kinds
import pytest
import torch
from test_house import DOMAINS
from tf32 import tf32
from torch.nn import functional
from truth import blobs, seeded, shaken, untrained

import geodiff as gd
from geodiff.manifolds import small
from geodiff.nn.unet import halve


def gap(found, expected):
    return float((found - expected).norm() / expected.norm().clamp(min=1e-9))


def test_the_simulation_of_tf32_shows():
    x = torch.randn(5, 5, generator=seeded())
    with tf32():
        product = x @ x
    assert 1e-4 < gap(product, x @ x) < 2e-3


@pytest.mark.parametrize("name", DOMAINS)
def test_geometry_ignores_tf32(name, device):
    domain = DOMAINS[name]()
    start = domain.origin().expand(20, *domain.shape)
    x, y = (domain.walk(start, 0.3, 2, generator=seeded(seed)).to(device) for seed in range(2))
    u = 0.2 * torch.randn(x.shape, generator=seeded(2)).to(x)

    def results():
        v = domain.to_tangent(x, u)
        yield from (v, domain.project(x + u), domain.raise_gradient(x, u), domain.inner(x, v))
        yield from domain.expmap_transp(x, v, v)
        yield domain.logmap(x, y) if domain.has_logmap else v

    with tf32():
        found = [*results()]
    assert max(map(gap, found, results())) < 2e-5


@pytest.mark.parametrize("by", ["network", "tied", "frames"])
def test_an_image_model_stays_equivariant_under_tf32(by, device):
    group, x = gd.Cyclic(4), blobs(2, 1, 7)
    model = gd.ScoreModel(gd.Euclidean(1, 7, 7), symmetry=group, by=by, network=kinds.PIXELS)
    model.calibrate(blobs(20, 1, 7))
    shaken(model).to(device)
    with tf32():
        own, turned = model.score(x, 0.1), model.score(x.rot90(1, (2, 3)), 0.1)
        samples = model.sample(2, steps=3, seed=0)
    assert gap(turned, own.rot90(1, (2, 3))) < 2e-5
    assert gap(samples, model.sample(2, steps=3, seed=0)) < 2e-5


def test_the_likelihood_ignores_tf32(device):
    model, data, _ = kinds.fit("sphere", device=device)
    with tf32():
        found = shaken(model.cpu()).to(device).log_prob(data[:3], tolerance=0.3)
    assert gap(found, model.log_prob(data[:3], tolerance=0.3)) < 1e-5


def test_either_kind_of_flag_is_suspended_and_put_back():
    """In a process of its own, as torch never forgets that its newer flags were used."""
    program = """
import torch, geodiff.tensors
from torch.backends import cuda, cudnn
flags = lambda: (cuda.matmul.fp32_precision, cudnn.conv.fp32_precision)
for setting in (
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); cuda.matmul.allow_tf32 = True",
    "cuda.matmul.allow_tf32 = False; cuda.matmul.fp32_precision = 'tf32'",
    "cudnn.rnn.fp32_precision = 'ieee'",
):
    exec(setting)
    with geodiff.tensors.full_precision(torch.ones(1)):
        assert "tf32" not in flags(), setting
    assert flags() == ("tf32", "tf32"), setting
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_image_score_keeps_its_digits_in_bfloat16_at_the_least_noise(device):
    data = blobs(200, 1, 16)
    model = gd.ScoreModel(gd.Euclidean(1, 16, 16), network=kinds.PIXELS)
    gd.fit(model, data, steps=5, batch_size=4, device=device, progress=False)
    sigma = model.sigma_range[0]
    x = data[:4] + sigma * torch.randn(4, 1, 16, 16, generator=seeded())
    with model.running(precision="bfloat16"):
        found = model.score(x, sigma)
    assert 0 < gap(found, model.score(x, sigma)) < 0.03


@pytest.mark.parametrize("sides", [(7, 7), (6, 5), (4, 4)])
def test_halving_channels_last_images_has_the_right_gradient(sides, device):
    x = torch.randn(2, 8, *sides, generator=seeded()).requires_grad_()
    odd = [side % 2 for side in sides]
    expected = functional.avg_pool2d(x, [2 + each for each in odd], 2, odd)
    found = halve(x.to(device).contiguous(memory_format=torch.channels_last)).cpu()
    along = torch.randn(expected.shape, generator=seeded(1))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, along) for y in (found, expected)))


def test_more_matrices_than_cusolver_takes_at_once(device):
    x = torch.randn(2, 35_000, 4, 4, generator=seeded()).to(device)
    values, axes = small.eigh(x + x.mT)
    assert gap(axes * values[..., None, :] @ axes.mT, x + x.mT) < 1e-5


@pytest.mark.parametrize("guided", [False, True])
def test_backward_passes_fit_in_the_free_memory(guided, monkeypatch):
    model = untrained(gd.Euclidean(1, 8, 8), network=kinds.PIXELS)
    x, sizes = blobs(40, 1, 8), []
    model.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))

    def run():
        if guided:
            seen = gd.sampling.Observed(x, noise=0.1)
            return model.sample(guidance=seen, steps=2, seed=0)
        return model.log_prob(x, probes=1, tolerance=10)

    largest = []
    for free in (2**30, 2**20, 2**18):
        monkeypatch.setattr(gd.memory, "free_bytes", lambda device, free=free: free)
        sizes.clear()
        assert run().isfinite().all()
        largest.append(max(sizes))
    assert largest[0] == 40 > largest[1] > largest[2]

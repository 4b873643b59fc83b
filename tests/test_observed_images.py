"""Measurements of many values, against the closed-form posterior of Gaussian images."""

import pytest
import torch
from laws import Gaussian, gaussian_posterior, smooth_images
from torch.nn.functional import avg_pool2d
from truth import seeded

import geodiff as gd
from geodiff.sampling import Observed

COVARIANCE = smooth_images()
PIXELS = torch.eye(256).view(256, 1, 16, 16).double()
IMAGES = torch.randn(80, 256, generator=seeded()) @ torch.linalg.cholesky(COVARIANCE).float().T
IMAGES = IMAGES.view(80, 1, 16, 16)
LEFT = torch.arange(16).expand(1, 16, 16) < 8


@pytest.fixture
def model():
    process = gd.VarianceExploding(0.02, 60)
    return gd.ScoreModel(gd.Euclidean(1, 16, 16), sde=process, network=Gaussian(COVARIANCE))


def halved(x):
    return avg_pool2d(x, 2)


@pytest.mark.parametrize("job", ["inpainting", "super-resolution"])
def test_the_posterior_has_the_right_mean_and_spread(model, job):
    if job == "inpainting":
        guidance, parts = Observed(IMAGES[0], LEFT), (PIXELS[:, LEFT].T, IMAGES[0][LEFT], 0)
    else:
        guidance = Observed(halved(IMAGES[0]), operator=halved, noise=0.1)
        parts = halved(PIXELS).flatten(1).T, halved(IMAGES[0]).flatten(), 0.1
    mean, std = gaussian_posterior(COVARIANCE, *parts)
    with pytest.warns(gd.sampling.ApproximateGuidanceWarning, match="moment matching"):
        x, free = model.sample(500, guidance=guidance, seed=0).flatten(1), std > 1e-3
    assert ((x.mean(0) - mean) / std)[free].abs().max() < 0.2
    assert (x.std(0) / std - 1)[free].abs().max() < 0.2


def test_each_of_many_images_has_its_own_measurement_and_mask(model, monkeypatch):
    monkeypatch.setattr(gd.ScoreModel, "chunk_size", 32)
    masks = torch.rand(IMAGES.shape, generator=seeded(1)) < 0.5
    x = model.sample(guidance=Observed(IMAGES.where(masks, torch.nan), masks), seed=0)
    assert torch.equal(x[masks], IMAGES[masks])
    errors = []
    for sample, image, mask in zip(x, IMAGES, masks, strict=True):
        mean, std = gaussian_posterior(COVARIANCE, PIXELS[:, mask].T, image[mask], 0)
        errors.append(((sample.flatten() - mean) / std)[~mask.flatten()])
    assert torch.cat(errors).square().mean().sqrt() == pytest.approx(1, abs=0.1)
    assert model.sample(3, guidance=Observed(IMAGES[:2], LEFT), steps=2).shape == (3, 2, 1, 16, 16)


def test_an_ode_sampler_is_refused(model):
    with pytest.raises(ValueError, match="needs a stochastic sampler"):
        model.sample(guidance=Observed(IMAGES[0], LEFT), sampler="ddim")

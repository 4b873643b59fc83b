"""Made-up data, so that every example runs with no file and no download."""

import numpy as np
import torch
import trimesh
from PIL import Image, ImageDraw, ImageFont
from torch.nn.functional import avg_pool2d, interpolate

import geodiff as gd


def clouds(n, channels, side, cells, seed):
    """Smooth random images of about unit variance, with this many bumps across."""
    coarse = torch.randn(n, channels, cells, cells, generator=torch.Generator().manual_seed(seed))
    return interpolate(coarse, (side, side), mode="bicubic")


def digits(n=3000):
    """Printed digits of 28 pixels, each a little turned and shifted."""
    random, pictures = np.random.default_rng(0), []
    fonts = [ImageFont.load_default(size) for size in range(22, 28)]
    for _ in range(n):
        picture, font = Image.new("L", (28, 28)), fonts[random.integers(len(fonts))]
        place, digit = 14 + random.uniform(-2, 2, 2), str(random.integers(10))
        ImageDraw.Draw(picture).text(tuple(place), digit, 255, font, "mm")
        pictures.append(picture.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR))
    return gd.images.read_images(np.stack(pictures))


def tissue(n=400, side=32):
    """Purple nuclei in pink, with white gaps."""
    nuclei = (8 * (clouds(n, 1, side, side // 4, 0) - 0.7)).sigmoid()
    gaps = (6 * (clouds(n, 1, side, side // 10, 1) - 0.8)).sigmoid()
    pink, purple = torch.tensor([[0.9, 0.6, 0.75], [0.35, 0.2, 0.55]])[..., None, None]
    return pink.lerp(purple, nuclei).lerp(torch.ones(()), gaps)


def scans(n=400, side=32):
    """A CT with bone and a faint tumour, and the PET in which that tumour glows."""
    across = torch.linspace(-1, 1, side)
    body = (across**2 + 1.3 * across[:, None] ** 2 + 0.1 * clouds(n, 1, side, 3, 0) < 0.8).float()
    tumour = (4 * (clouds(n, 1, side, 5, 1) - 1.2)).sigmoid() * body
    bone = (clouds(n, 1, side, 8, 2) > 1.3) * body
    ct = 300 * (body - 1) + 150 * tumour + 500 * bone
    return ct, avg_pool2d(body + tumour * (6 + clouds(n, 1, side, 4, 3)), 3, 1, 1)


def retinas(n=20, side=128):
    """Dark, winding lines on uneven orange, and their masks."""
    masks = (clouds(n, 1, side, 7, 0).abs() < 0.07).float()
    light = 0.7 + 0.1 * clouds(n, 1, side, 3, 1) + 0.03 * clouds(n, 1, side, side, 2)
    photos = light * (1 - 0.3 * avg_pool2d(masks, 3, 1, 1))
    return photos.clamp(0, 1) * torch.tensor([1, 0.5, 0.2])[:, None, None], masks


def mesh():
    """A lumpy ball."""
    ball = trimesh.creation.icosphere(4)
    x, y, z = ball.vertices.T
    radius = 1 + 0.25 * np.sin(4 * x) * np.cos(3 * y) + 0.2 * np.sin(5 * z + x)
    return gd.Mesh(ball.vertices * radius[:, None], np.array(ball.faces))


def clusters(domain, n=5000):
    """Points in a dozen clumps of several sizes."""
    centres = domain.sample_uniform(12, generator=torch.Generator().manual_seed(0))
    law = gd.distributions.KernelMixture(domain, centres, torch.linspace(0.05, 0.3, 12))
    return law.sample(n, seed=0)

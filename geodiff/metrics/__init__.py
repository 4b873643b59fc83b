"""How far samples lie from data, from their partners, and from being symmetric."""

from .equivariance import equivariance_error
from .extractors import extractor
from .features import frechet, frechet_of_features, invariance_frechet
from .pairs import dice, l1, psnr, ssim
from .points import mmd

__all__ = [
    "dice",
    "equivariance_error",
    "extractor",
    "frechet",
    "frechet_of_features",
    "invariance_frechet",
    "l1",
    "mmd",
    "psnr",
    "ssim",
]

"""Image files, crops and augmentation, pretrained denoisers, and images larger than a model's."""

from .augmented import Augmented
from .files import ImageFolder, read_images, read_pairs, write_images
from .pretrained import from_diffusers
from .tiles import translate

__all__ = [
    "Augmented",
    "ImageFolder",
    "from_diffusers",
    "read_images",
    "read_pairs",
    "translate",
    "write_images",
]

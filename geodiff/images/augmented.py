"""Random crops, and the usual changes that leave a picture as plausible as it was."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..manifolds.checks import require_count, require_unmasked
from ..repeats import first_copies, is_discrete, row_hashes
from ..tensors import as_tensor

_ITEMS = 2**18  # so many that few runs meet one twice


class Augmented(Dataset):
    """Many random versions of each image. An index always gives the same one.

    A condition that is an image is cropped and turned with its partner. It then takes the changes
    of brightness, contrast and noise alone, so that the answer stays as it was.

    Args:
        images: Of shape (channels, height, width) each: an array, a list, or a `Dataset` of them
            or of (image, condition).
        condition: One for each image.
        crop: A side, or (height, width).
        mirror: Whether to swap left and right half of the time.
        turn: Whether to take random quarter turns.
        brightness: The most that is added to or taken from every value.
        contrast: The most that the spread about the mean changes, as a share of it.
        noise: The most standard deviation of Gaussian noise.
    """

    def __init__(
        self,
        images: Any,
        condition: Any = None,
        *,
        crop: int | tuple[int, int] | None = None,
        mirror: bool = False,
        turn: bool = False,
        brightness: float = 0.0,
        contrast: float = 0.0,
        noise: float = 0.0,
        seed: int = 0,
    ) -> None:
        if isinstance(images, str | os.PathLike):
            raise TypeError(
                f"images must be an array or a Dataset, such as ImageFolder({images!r})"
            )
        if not len(images) or (condition is not None and len(condition) != len(images)):
            got = f"{len(images)} and {'none' if condition is None else len(condition)}"
            raise ValueError(f"there must be images, and one condition for each or none; got {got}")
        require_unmasked(images, "images")
        require_unmasked(condition, "the condition of images")
        sides = (crop, crop) if isinstance(crop, int | np.integer) else crop
        self.crop = sides and [require_count("each side of the crop", side) for side in sides]
        self.images, self.condition, self.seed = images, condition, seed
        self.mirror, self.turn, self.most_changes = mirror, turn, (brightness, contrast, noise)
        self.origins = torch.arange(len(images)).repeat(max(8, _ITEMS // len(images)))

    @cached_property
    def originals(self) -> Tensor:
        """`origins`, with each image of an array or a list replaced by the first of its copies."""
        images = self.images
        if isinstance(images, Dataset):
            return self.origins
        pictures = (each[0] if isinstance(each, tuple) else each for each in images)
        hashes = [row_hashes(as_tensor(each, "images")[None]) for each in pictures]
        firsts = first_copies(torch.cat(hashes))
        return self.origins if is_discrete(firsts) else firsts[self.origins]

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: int) -> Tensor | tuple[Any, ...]:
        row = int(self.origins[index])
        random, item = np.random.default_rng([self.seed, index % len(self)]), self.images[row]
        parts = list(item) if isinstance(item, tuple) else [item]
        parts[1:] = parts[1:2] if self.condition is None else [self.condition[row]]
        pictures = [part for part in parts if np.ndim(part) == 3]
        sizes = {tuple(picture.shape[1:]) for picture in pictures}
        if np.ndim(parts[0]) != 3 or len(sizes) != 1:
            shapes = " and ".join(str(tuple(np.shape(part))) for part in parts)
            raise ValueError(
                f"image {row} and its condition need shape (channels, height, width), with the "
                f"same height and width; got {shapes}"
            )
        (size,), crop = sizes, self.crop
        if crop and (size[0] < crop[0] or size[1] < crop[1]):
            raise ValueError(f"image {row} has {size} pixels, too few for a crop of {tuple(crop)}")
        height, width = crop or size
        top, left = random.integers([size[0] - height + 1, size[1] - width + 1])
        turns = self.turn * int(random.integers(4) if height == width else 2 * random.integers(2))
        mirrored = [2] if self.mirror and random.integers(2) else []
        for place, picture in enumerate(pictures):
            cut = as_tensor(picture[:, top : top + height, left : left + width], f"image {row}")
            parts[place] = cut.rot90(turns, (1, 2)).flip(mirrored)
        if any(self.most_changes):
            parts[len(pictures) - 1] = self._reshade(parts[len(pictures) - 1], random)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _reshade(self, picture: Tensor, random: np.random.Generator) -> Tensor:
        lift, stretch, grain = random.uniform(-1, 1, 3) * self.most_changes
        speckle = torch.from_numpy(random.standard_normal(picture.shape)).to(picture)
        return picture + lift + stretch * (picture - picture.mean()) + grain * speckle

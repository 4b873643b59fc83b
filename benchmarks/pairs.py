"""The paired sets, split by region, patient or eye; and plain regression on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from common import image_file
from torch import Tensor
from torch.nn import functional

import geodiff as gd
from geodiff.noise import Noise
from geodiff.training.budget import Budget
from geodiff.training.job import Job, join
from geodiff.training.rows import Rows, as_training_rows
from geodiff.training.run import Run


class Pairs(NamedTuple):
    targets: Tensor
    sources: Tensor


def _split(targets: Tensor, sources: Tensor, parts: np.ndarray) -> list[Pairs]:
    """For training, validation and test."""
    return [Pairs(targets[parts == part], sources[parts == part]) for part in range(3)]


def histology() -> list[Pairs]:
    """Bands of one slide, and each patch after a bicubic round trip through a quarter its side."""
    path = image_file("cmu_he_64.npz")
    sharp, rows = gd.images.read_images(path, key="image"), np.load(path)["yx"][:, 0]
    small = functional.interpolate(sharp, scale_factor=0.25, mode="bilinear", antialias=True)
    blurred = functional.interpolate(small, scale_factor=4, mode="bicubic")
    return _split(sharp, blurred, np.digitize(rows, np.quantile(rows, [0.65, 0.8])))


def ct_and_pet() -> list[Pairs]:
    path = image_file("sts_ct_pet_64.npz")
    pet, ct = (gd.images.read_images(path, key=key) for key in ("pet_suv", "ct_hu"))
    patients = np.unique(np.load(path)["patient"], return_inverse=True)[1]
    return _split(pet, ct, np.array([0, 0, 2, 0, 1, 0, 0, 2, 0])[patients % 9])


def retinas() -> list[Pairs]:
    path = image_file("fives20_512.npz")
    masks, photos = (gd.images.read_images(path, key=key) for key in ("mask", "image"))
    parts = np.array([0, 0, 2, 0, 0, 0, 0, 2, 1, 0] * 2)
    parts[np.isin(np.load(path)["name"].astype(str), ["22_A.png", "23_A.png"])] = 0
    return _split((masks >= 0.5).float(), photos, parts)


def l1_loss(guess: Tensor, target: Tensor) -> Tensor:
    return (guess - target).abs().flatten(1).mean(1)


def dice_loss(guess: Tensor, target: Tensor) -> Tensor:
    """Soft Dice, over the whole batch since a crop may be empty. A guess above 1/2 means yes.

    Alone it saturates in the first steps, so cross-entropy is added, as is usual.
    """
    logits = 8 * (guess - 0.5)
    soft = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return entropy.flatten(1).mean(1) + 1 - 2 * (soft * target).sum() / (soft + target).sum()


class Regression(Run):
    """A bridge's U-Net, trained in the same loop to give the target outright."""

    loss: Callable[[Tensor, Tensor], Tensor]

    def losses(self, rows: Rows, noise: Noise) -> Tensor:
        model = self.module
        return self.loss(
            _decode(model, _guess(model, rows.conditions)), _decode(model, rows.points)
        )


def _decode(model: Any, z: Tensor) -> Tensor:
    """To the data's units, at any size of image."""
    return model.units.shift[:, :1, :1].float() + model.units.scale[:, :1, :1].float() * z


def _guess(model: Any, sources: Any) -> Tensor:
    features = model.features(sources)
    centre = model.network.centre(features)
    return centre + model.network.predict(0 * centre, centre.new_ones(len(centre)), features, None)


def regress(
    model: gd.ScoreModel, data: Any, condition: Any, held: Any, seconds: float, loss: Callable
) -> Any:
    """Train the network of an unused bridge, and return the function from sources to targets.

    The network must have no `size`, so that it takes a whole large image at once.
    """
    job = Job(Budget.of(None, seconds), *join(model, "", 0, None), progress=False, recurring=False)
    train = as_training_rows(model, "data", data, condition)
    some = train.some()
    model.calibrate(some.points, condition=some.conditions)
    held_out = as_training_rows(model, "validation", *held).some(256).encoded(model)
    batch = max(4, 12_544 // some.points.shape[2:].numel())
    run = Regression(model, train.encoded(model), held_out, batch, job)
    run.loss = loss
    run.until_done(0.01)

    @torch.no_grad()
    def predict(sources: Tensor) -> Tensor:
        return torch.cat([_decode(model, _guess(model, chunk)) for chunk in sources.split(16)])

    return predict

"""The Frechet distance between the features of two sets of images."""

from typing import Any

import torch
from torch import Tensor

from ..groups import PixelAction, SymmetryGroup
from ..tensors import as_rows, as_tensor
from . import extractors
from .extractors import Extractor

_BATCH = 64
_OVERSHOOT = 0.4  # beyond black or white; if many values lie further, they are in other units


def frechet(
    samples: Any,
    reference: Any,
    extractor: Extractor | str = "dinov2",
    *,
    symmetry: SymmetryGroup | None = None,
) -> float:
    """The squared distance between Gaussians fitted to the two sets' features.

    It is biased upward for small sets, so compare figures only at equal counts.

    Args:
        samples: (images, channels, height, width), from 0 to 1. Values beyond are clipped.
        extractor: A name that `metrics.extractor` knows, or any function from images to features.
        symmetry: Pool the reference's features over this group, so that its pose does not count.
    """
    pooled = torch.cat(_features(reference, "reference", extractor, symmetry))
    return frechet_of_features(_features(samples, "samples", extractor, None)[0], pooled)


def invariance_frechet(
    samples: Any, symmetry: SymmetryGroup, extractor: Extractor | str = "dinov2"
) -> float:
    """Inv-FID: the largest distance between the samples and the same samples turned."""
    turned = _features(samples, "samples", extractor, symmetry)
    return max(frechet_of_features(turned[symmetry.identity], each) for each in turned)


def frechet_of_features(first: Any, second: Any) -> float:
    """|m1 - m2|^2 + trace(C1 + C2 - 2 (C1 C2)^(1/2)), for two (rows, features) arrays."""
    shape = tuple(as_tensor(second, "second").shape[1:])
    sets = [as_rows(each, shape, "the features")[0].cpu().double() for each in (first, second)]
    if len(shape) != 1 or min(map(len, sets)) < 2:
        raise ValueError("each set needs two or more rows of features")
    # With C = R^T R, the root's trace is the sum of the singular values of R1 R2^T.
    one, other = (torch.linalg.qr((f - f.mean(0)) / (len(f) - 1) ** 0.5, "r").R for f in sets)
    spread = (
        one.square().sum() + other.square().sum() - 2 * torch.linalg.svdvals(one @ other.T).sum()
    )
    return float((sets[0].mean(0) - sets[1].mean(0)).square().sum() + spread.clamp(min=0))


@torch.no_grad()
def _features(
    images: Any, name: str, extractor: Extractor | str, group: SymmetryGroup | None
) -> list[Tensor]:
    """Of the images under each element of the group."""
    images = as_tensor(images, name)
    if images.ndim != 4 or len(images) < 2:
        raise ValueError(
            f"{name} needs shape (images, channels, height, width), with two or more images; "
            f"got {tuple(images.shape)}"
        )
    if not ((images - 0.5).abs() <= 0.5 + _OVERSHOOT).float().mean() > 0.9:
        low, high = images.aminmax()
        raise ValueError(f"{name} must run from 0 to 1, but run from {low:.4g} to {high:.4g}")
    extract = extractors.extractor(extractor) if isinstance(extractor, str) else extractor
    action = group and PixelAction(group, *images.shape[2:]).to(images.device)
    found = []
    for batch in images.split(_BATCH):
        batch = batch.float().clamp(0, 1)
        found.append(
            [extract(each).flatten(1) for each in (action.orbit(batch) if action else [batch])]
        )
    return [torch.cat(each) for each in zip(*found, strict=True)]

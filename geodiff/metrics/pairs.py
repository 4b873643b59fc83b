"""How closely images match their partners. Each is a mean over (..., channels, height, width)."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from ..extras import optional
from ..tensors import as_rows, as_tensor


def l1(images: Any, truth: Any) -> float:
    """The mean absolute difference."""
    first, second = _paired(images, truth)
    return float(np.abs(first - second).mean())


def psnr(images: Any, truth: Any, *, span: float = 1.0) -> float:
    """The peak signal-to-noise ratio in decibels, where `span` is from black to white."""
    measure = optional("skimage.metrics", "metrics").peak_signal_noise_ratio
    pairs = zip(*_paired(images, truth), strict=True)
    return float(np.mean([measure(true, image, data_range=span) for image, true in pairs]))


def ssim(images: Any, truth: Any, *, span: float = 1.0) -> float:
    """Structural similarity, with the Gaussian window of Wang et al. (2004)."""
    measure = optional("skimage.metrics", "metrics").structural_similarity
    options = {"channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    pairs = zip(*_paired(images, truth), strict=True)
    return float(np.mean([measure(*pair, data_range=span, **options) for pair in pairs]))


def dice(masks: Any, truth: Any, *, threshold: float = 0.5) -> float:
    """The overlap of the pixels from `threshold` up. Two empty masks agree fully."""
    values = _paired(masks, truth)
    if 0 < (top := values[1].max()) < threshold:
        raise ValueError(f"the true masks reach only {top:.3g}; give threshold={top / 2:.3g}")
    first, second = (each.reshape(len(each), -1) >= threshold for each in values)
    pairs = zip(first, second, strict=True)
    return float(np.mean([1 - distance.dice(a, b) if (a | b).any() else 1 for a, b in pairs]))


def _paired(images: Any, truth: Any) -> tuple[np.ndarray, np.ndarray]:
    images, truth = as_tensor(images, "images"), as_tensor(truth, "truth")
    if images.shape != truth.shape or truth.ndim < 3 or not truth.numel():
        raise ValueError(
            "images and truth need one shape, (..., channels, height, width); "
            f"got {tuple(images.shape)} and {tuple(truth.shape)}"
        )
    first, second = (
        as_rows(*each)[0].detach().cpu().double().numpy()
        for each in ((images, truth.shape[-3:], "images"), (truth, truth.shape[-3:], "truth"))
    )
    return first, second

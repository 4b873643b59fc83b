"""A linear denoiser, fitted to a set of images."""

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from ..groups import PixelAction, SymmetryGroup

_ITERATIONS = 3
_LEAST_SHARE = 1e-2  # of a pixel's variance, for a direction to count


class Modes(nn.Module):
    """A Gaussian with `count` directions of its own, and in the rest a spectrum for each hue.

    It sees a whole image at once, which convolutions take long to learn to do.
    """

    mean: Tensor
    directions: Tensor
    variances: Tensor
    hues: Tensor
    spectrum: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, shape: tuple[int, ...], count: int, group: SymmetryGroup | None) -> None:
        super().__init__()
        self.action = PixelAction(group or SymmetryGroup(torch.eye(2)[None]), *shape[1:])
        self.register_buffer("mean", torch.zeros(shape))
        count -= count % len(self.action.sources)
        self.register_buffer("directions", torch.zeros(count, self.mean.numel()))
        self.register_buffer("variances", torch.ones(count))
        self.register_buffer("hues", torch.eye(shape[0]))
        self.register_buffer("spectrum", torch.ones(shape))
        for name, side in zip(("down", "across"), shape[1:], strict=True):
            cosines = scipy.fft.dct(np.eye(side), norm="ortho", axis=0)
            self.register_buffer(name, torch.tensor(cosines).float(), persistent=False)

    def calibrate(self, images: Tensor) -> None:
        """Find the directions in half of the images, and their variances in the other half.

        Iterating on whole orbits keeps their span invariant, so the denoiser is equivariant.
        """
        action, count = self.action, len(self.variances)
        mean = action.orbit(images.double().mean(0)).mean(0)
        first, second = (
            action.orbit(half - mean).flatten(0, 1).flatten(1) for half in images.chunk(2)
        )
        seeds = torch.randn(
            count // len(action.sources), *mean.shape, generator=torch.Generator().manual_seed(0)
        )
        basis = action.orbit(seeds.to(mean)).reshape(count, mean.numel()).T
        # A small image has too few patterns of some symmetry for every orbit to be independent.
        basis, sizes, _ = torch.linalg.svd(basis, full_matrices=False)
        basis = basis[:, sizes > 1e-8 * sizes[:1]]
        # The ridge keeps directions that the images lack, so that the span stays whole.
        ridge = 1e-4 * first.square().sum() / mean.numel() + 1e-30
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(first.T @ (first @ basis) + ridge * basis).Q
        along = second @ basis
        variances, turn = torch.linalg.eigh(along.T @ along / len(along))
        # Where the images lack a direction, rounding has chosen it, and it would break symmetry.
        kept = variances > _LEAST_SHARE * second.square().mean()
        self.mean.copy_(mean)
        self.directions.zero_()[: len(kept)] = (basis @ turn * kept).T
        self.variances[: len(kept)] = variances.clamp(min=0)

        rest = self._split(second.to(self.mean).view(-1, *mean.shape))[1]
        colours = rest.transpose(0, 1).flatten(1).double()
        self.hues.copy_(torch.linalg.eigh(colours @ colours.T).eigenvectors.T)
        power = self._waves(rest).square().mean(0)
        self.spectrum.copy_(nn.functional.avg_pool2d(power, 3, 1, 1, count_include_pad=False))

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        (along, rest), noise = self._split(x - self.mean), sigma[:, None] ** 2
        waves = self._waves(rest) * self.spectrum / (self.spectrum + noise[..., None, None])
        rest = torch.einsum("kc,nkhw->nchw", self.hues, self.down.T @ waves @ self.across)
        along = (
            along * self.variances / (self.variances + noise) - rest.flatten(1) @ self.directions.T
        )
        return self.mean + rest + (along @ self.directions).view_as(x)

    def _split(self, offsets: Tensor) -> tuple[Tensor, Tensor]:
        along = offsets.flatten(1) @ self.directions.T
        return along, offsets - (along @ self.directions).view_as(offsets)

    def _waves(self, images: Tensor) -> Tensor:
        return self.down @ torch.einsum("kc,nchw->nkhw", self.hues, images) @ self.across.T

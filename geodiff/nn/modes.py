"""The best linear denoiser of a set of images, in their widest principal directions."""

import torch
from torch import Tensor, nn

from ..groups import PixelAction, SymmetryGroup

_ITERATIONS = 3


class Modes(nn.Module):
    """A Gaussian with `count` directions of its own, and one variance for all others.

    It sees a whole image at once, which convolutions take long to learn to do.
    """

    mean: Tensor
    directions: Tensor
    variances: Tensor
    floor: Tensor

    def __init__(self, shape: tuple[int, ...], count: int, group: SymmetryGroup | None) -> None:
        super().__init__()
        self.action = PixelAction(group or SymmetryGroup(torch.eye(2)[None]), *shape[1:])
        self.register_buffer("mean", torch.zeros(shape))
        count -= count % len(self.action.sources)
        self.register_buffer("directions", torch.zeros(count, self.mean.numel()))
        self.register_buffer("variances", torch.ones(count))
        self.register_buffer("floor", torch.ones(()))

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
        total = second.square().sum() / len(second)
        # The ridge keeps directions that the images lack, so that the span stays whole.
        ridge = 1e-4 * first.square().sum() / mean.numel() + 1e-30
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(first.T @ (first @ basis) + ridge * basis).Q
        along = second @ basis
        variances, turn = torch.linalg.eigh(along.T @ along / len(along))
        floor = (total - variances.sum()).clamp(min=0) / max(mean.numel() - count, 1)
        self.mean.copy_(mean)
        self.directions.copy_((basis @ turn).T)
        self.variances.copy_(variances.maximum(floor))
        self.floor.copy_(floor)

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        offsets, noise = (x - self.mean).flatten(1), sigma[:, None] ** 2
        rest = self.floor / (self.floor + noise)
        gains = self.variances / (self.variances + noise) - rest
        kept = rest * offsets + (offsets @ self.directions.T * gains) @ self.directions
        return self.mean + kept.view_as(x)

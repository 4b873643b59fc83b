"""The codec of a latent model: an autoencoder, made equivariant at both ends."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .groups import PixelAction, SymmetryGroup
from .groups.action import turn_pixels
from .manifolds import Domain, Euclidean, FreeVectors
from .manifolds.layout import is_image
from .nn import Autoencoder
from .robust import inlier_range, squash

_CHUNK_PIXELS = 2**17
_MOST_ERROR = 0.5  # of the images' own spread
_PROBED = 32


class Latents(nn.Module):
    """Between the users' images and their latents, for the data (0) and an image condition (1).

    Each has its own range of values, which is mapped to the autoencoder's -1 to 1.
    """

    ranges: Tensor

    def __init__(
        self,
        autoencoder: Autoencoder,
        domain: Domain,
        condition_channels: int | None,
        group: SymmetryGroup | None,
    ) -> None:
        super().__init__()
        if not is_image(domain.layout) or not isinstance(domain.layout, FreeVectors):
            raise ValueError(
                f"an autoencoder needs Euclidean(channels, height, width), not {domain!r}"
            )
        channels, *sides = domain.shape
        if any(side % autoencoder.factor for side in sides):
            raise ValueError(
                f"the autoencoder needs sides divisible by {autoencoder.factor}, got {sides}"
            )
        self.channels = [channels, condition_channels] if condition_channels else [channels]
        if not {*self.channels} <= {1, autoencoder.channels}:
            raise ValueError(
                f"the autoencoder takes {autoencoder.channels} channels, or grey images, and these "
                f"have {self.channels}"
            )
        small = [side // autoencoder.factor for side in sides]
        self.autoencoder, self.shape = autoencoder, (autoencoder.latent_channels, *small)
        if group is not None:
            PixelAction(group, *small)  # refuses one that cannot act exactly
        self.group = group
        self.rows = max(
            1, _CHUNK_PIXELS // (sides[0] * sides[1] * int(group.order if group else 1))
        )
        self.register_buffer("ranges", torch.zeros(2, 2))

    @property
    def domain(self) -> Domain:
        return Euclidean(*self.shape)

    def measure(self, *images: Tensor | None) -> None:
        """Take the ranges from training images, unless that has been done."""
        if not self.ranges.any():
            for role, values in enumerate(images[: len(self.channels)]):
                assert values is not None
                low, high = (
                    inlier_range(values.detach().cpu().numpy()) if role else values.aminmax()
                )
                self.ranges[role, 0], self.ranges[role, 1] = low, high if high > low else low + 1

    def require_faithful(self, images: Tensor) -> None:
        some = images[:: 1 + len(images) // _PROBED].to(self.ranges)
        error = float((self.decode(self.encode(some)) - some).norm() / (some - some.mean()).norm())
        if not error <= _MOST_ERROR:
            raise ValueError(
                f"the autoencoder loses these images (relative error {error:.2f}), as one does if "
                "it is untrained, or was not trained with this symmetry; call fit_autoencoder first"
            )

    @torch.no_grad()
    def encode(self, images: Tensor, role: int = 0) -> Tensor:
        chunks = images.split(self.rows)
        return torch.cat([self.squeeze(self.standard(chunk, role)) for chunk in chunks])

    def decode(self, latents: Tensor) -> Tensor:
        images = torch.cat([self.restore(chunk) for chunk in latents.split(self.rows)])
        low, high = self.ranges[0]
        grey = self.channels[0] == 1
        return low + (high - low) * ((images.mean(1, keepdim=True) if grey else images) + 1) / 2

    def standard(self, images: Tensor, role: int) -> Tensor:
        """As the autoencoder takes them."""
        low, high = self.ranges[role]
        images = 2 * (images.to(self.ranges) - low) / (high - low) - 1
        images = squash(images, -3, 3) if role else images  # a condition's hot pixels
        return images.expand(-1, self.autoencoder.channels, -1, -1)

    def squeeze(self, standard: Tensor) -> Tensor:
        return self._averaged(self.autoencoder.encode, standard)

    def restore(self, latents: Tensor) -> Tensor:
        latents = latents.to(self.ranges)
        return self._averaged(self.autoencoder.decode, latents)

    def _averaged(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if self.group is None:
            return function(x)
        matrices, results = self.group.matrices, []
        swaps = self.group.swaps_axes & (x.shape[2] != x.shape[3])
        for batch in (matrices[~swaps], matrices[swaps])[: 1 + bool(swaps.any())]:
            outputs = function(torch.cat([turn_pixels(x, g) for g in batch])).split(len(x))
            results += [turn_pixels(each, g.T) for each, g in zip(outputs, batch, strict=True)]
        return torch.stack(results).mean(0)

"""Autoencoders, in whose latents a model may diffuse."""

import math
import os
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..manifolds.checks import require_count
from .layers import GroupConv
from .pretrained import from_diffusers, plain_config


class Autoencoder(nn.Module, ABC):
    """Maps images with values from -1 to 1 to smaller ones, and back. It need have no symmetry.

    Attributes:
        channels: Of the images.
        latent_channels: Of the latents.
        factor: How many times narrower a latent is than its image.
        learning_rate: The default of `fit_autoencoder`.
    """

    channels: int
    latent_channels: int
    factor: int
    learning_rate = 0.005

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor: ...

    def settings(self) -> dict[str, Any] | None:
        """The constructor's arguments as plain data, or None where they hold code."""
        return None


class SmallAutoencoder(Autoencoder):
    """Residual convolutions on blocks of pixels, which a CPU trains in a minute or so."""

    def __init__(
        self, channels: int, *, latent_channels: int = 4, factor: int = 4, width: int = 32
    ) -> None:
        super().__init__()
        given = {"channels": channels, "latent_channels": latent_channels, "factor": factor}
        self._settings = {k: require_count(k, v) for k, v in (given | {"width": width}).items()}
        self.channels, self.latent_channels, self.factor = channels, latent_channels, factor
        generator, block = torch.Generator().manual_seed(0), channels * factor**2
        self.encoder = _Residual(block, width, latent_channels, generator)
        self.decoder = _Residual(latent_channels, width, block, generator)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(functional.pixel_unshuffle(images, self.factor))

    def decode(self, latents: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.decoder(latents), self.factor)

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        sizes = [(inputs, width), (width, width), (width, width), (width, outputs)]
        self.convs = nn.ModuleList(GroupConv(s, (False, False), 3, None, generator) for s in sizes)

    def forward(self, x: Tensor) -> Tensor:
        entry, first, second, last = self.convs
        x = entry(x.contiguous(memory_format=torch.channels_last))
        return last(x + second(functional.silu(first(functional.silu(x)))) / math.sqrt(2))


class PretrainedAutoencoder(Autoencoder):
    """diffusers' `AutoencoderKL`, with the mean of its latents.

    Args:
        source: Its name on the Hugging Face hub, or its folder; or its configuration alone.
            Weights in half precision are copied to float32.
        options: For `from_pretrained`, such as `subfolder="vae"`.
    """

    learning_rate = 1e-4

    def __init__(self, source: str | os.PathLike[str] | dict[str, Any], **options: Any) -> None:
        super().__init__()
        self.network = from_diffusers("AutoencoderKL", source, options)
        config = self.network.config
        if config.out_channels != config.in_channels:
            raise ValueError(
                f"an autoencoder must give back what it takes, but this has in_channels="
                f"{config.in_channels} and out_channels={config.out_channels}"
            )
        self.channels, self.latent_channels = config.in_channels, config.latent_channels
        self.factor = 2 ** (len(config.block_out_channels) - 1)

    def encode(self, images: Tensor) -> Tensor:
        return self.network.encode(images.to(self.network.dtype)).latent_dist.mode().to(images)

    def decode(self, latents: Tensor) -> Tensor:
        return self.network.decode(latents.to(self.network.dtype)).sample.to(latents)

    def settings(self) -> dict[str, Any]:
        return {"source": plain_config(self.network)}

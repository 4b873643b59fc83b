"""diffusers' networks. A saved model holds their configuration and weights, and needs no hub."""

import copy
import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..conditions import Classes, Condition, Image
from ..extras import optional
from ..manifolds import Domain
from ..manifolds.layout import is_image
from ..sde import Schedule
from ..tensors import evaluating
from .denoiser import Denoiser


def from_diffusers(kind: str, source: Any, options: dict[str, Any]) -> Any:
    """A network of this class: by name or folder, from its configuration, or as it is."""
    builder = getattr(optional("diffusers", "pretrained"), kind)
    if isinstance(source, str | os.PathLike):
        source = builder.from_pretrained(source, **options)
    elif isinstance(source, dict):
        with torch.random.fork_rng([]):
            return builder.from_config(source)
    if not isinstance(source, builder):
        raise TypeError(f"expected diffusers' {kind}, its name or its folder; got {type(source)}")
    # Half precision has too few digits for an optimiser's steps, and too small a range for scores.
    if any(weights.element_size() < 4 for weights in source.parameters()):
        return copy.deepcopy(source).float()
    return source


def plain_config(network: Any) -> dict[str, Any]:
    return {name: value for name, value in network.config.items() if not name.startswith("_")}


class DiffusersDenoiser(Denoiser):
    """A `UNet2DModel`, which reads the step of `schedule` in place of sigma.

    `geodiff.images.from_diffusers` builds a whole model around one. Weights in half precision
    are copied to float32; others are trained in place. The U-Net receives:

    - `Classes(n)` as labels, with label n for a hidden one. If its table has no such row, that
      label's embedding is zero.
    - An `Image` as further input channels, after the data's.
    - With `class_embed_type="identity"`, a `Vector` or one-hot `Classes`, padded with zeros.
    """

    learning_rate = 1e-4

    def __init__(self, network: Any, schedule: dict[str, Any], prediction: str = "noise") -> None:
        super().__init__(prediction, self_conditioning=False)
        self.network = from_diffusers("UNet2DModel", network, {})
        self._settings = {"schedule": schedule, "prediction": prediction}
        self.schedule = Schedule(**schedule)
        config = self.network.config
        self._whole_steps = config.time_embedding_type == "learned"
        if self._whole_steps and config.num_train_timesteps != self.schedule.steps:
            raise ValueError(
                f"the U-Net's learned time embedding has num_train_timesteps="
                f"{config.num_train_timesteps}, but the schedule has {self.schedule.steps} steps"
            )

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        unet, step = self.network, self.schedule.step_at(sigma).to(x)
        if self._whole_steps:
            step = step.round().clamp(0, self.schedule.steps - 1).long()
        if condition is not None and condition.ndim == x.ndim:
            x, condition = torch.cat([x, condition], 1), None
        inputs, table = (x.to(unet.dtype), step), unet.class_embedding
        if condition is None:
            return unet(*inputs).sample.to(x)
        if isinstance(table, nn.Identity):
            padded = functional.pad(condition, (0, self._embedding_size - condition.shape[1]))
            return unet(*inputs, padded).sample.to(x)
        # A hidden class is a row of zeros, and dropout's extra feature makes the last label n.
        last = condition.shape[1] - 1
        labels = condition.argmax(1).where(condition.any(1), last)
        if isinstance(table, nn.Embedding) and last == table.num_embeddings:
            longer = {"class_embedding.weight": functional.pad(table.weight, (0, 0, 0, 1))}
            return torch.func.functional_call(unet, longer, (*inputs, labels)).sample.to(x)
        return unet(*inputs, labels).sample.to(x)

    def require_suits(self, domain: Domain, condition: Condition | None) -> None:
        if not is_image(domain.layout):
            raise ValueError(f"a U-Net needs data of shape (channels, height, width): {domain!r}")
        config, (channels, *sides) = self.network.config, domain.shape
        if config.time_embedding_type == "fourier":
            raise ValueError(
                "a U-Net with time_embedding_type='fourier' reads sigma and divides by it, so it "
                "cannot read a schedule's steps, which start at 0"
            )
        factor = 2 ** (len(config.block_out_channels) - 1)
        if any(side % factor for side in sides):
            raise ValueError(f"the U-Net needs sides divisible by {factor}, got {sides}")
        picture = isinstance(condition, Image)
        size = condition.network_size if condition else 0
        if (config.in_channels, config.out_channels) != (channels + size * picture, channels):
            raise ValueError(
                f"the U-Net has in_channels={config.in_channels} and out_channels="
                f"{config.out_channels}, but this model needs {channels + size * picture} and "
                f"{channels}. The input holds the data's channels, then those of any "
                "condition=Image(...), and one more if that has dropout"
            )
        self._require_embeds(None if picture else condition)
        # diffusers builds some blocks that a UNet2DModel cannot call, which only a call reveals.
        x = torch.zeros(1, channels, 2 * factor, 2 * factor, device=self.network.device)
        given = x.new_zeros(1, size, *x.shape[2:] if picture else ()) if condition else None
        try:
            with torch.no_grad(), evaluating(self):
                self.predict(x, x.new_ones(1), given, None)
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError) as error:
            raise ValueError(f"diffusers cannot run this U-Net's configuration: {error}") from error

    def _require_embeds(self, condition: Condition | None) -> None:
        """Refuse a condition for which the class embedding has no place, or the lack of one."""
        table = self.network.class_embedding
        if table is None:
            takes, fits = "no class embedding", condition is None
        elif isinstance(table, nn.Identity):
            size = self._embedding_size
            takes = f"an 'identity' class embedding, for a Vector or Classes of up to {size} values"
            fits = condition is not None and condition.network_size <= size
        elif isinstance(table, nn.Embedding):
            takes = f"num_class_embeds={table.num_embeddings}, for up to that many Classes"
            fits = isinstance(condition, Classes) and condition.size <= table.num_embeddings
        else:
            takes, fits = (
                "a 'timestep' class embedding, for Classes",
                isinstance(condition, Classes),
            )
        if not fits:
            given = "no class or vector"
            if condition is not None:
                given = f"{type(condition).__name__}({condition.size}, dropout={condition.dropout})"
            raise ValueError(
                f"the U-Net has {takes}, but the model's condition= gives it {given}. Classes "
                "need num_class_embeds, and a Vector needs class_embed_type='identity', where "
                "dropout takes one more value"
            )

    @property
    def _embedding_size(self) -> int:
        return self.network.time_embedding.linear_2.out_features

    def settings(self) -> dict[str, Any]:
        return {"network": plain_config(self.network)} | self._settings

"""diffusers' networks. A saved model holds their configuration and weights, and needs no hub."""

import os
from typing import Any

import torch
from torch import Tensor

from ..extras import optional
from ..sde import Schedule
from .denoiser import Denoiser


def from_diffusers(kind: str, source: Any, options: dict[str, Any]) -> Any:
    """A network of this class: by name or folder, from its configuration, or as it is."""
    builder = getattr(optional("diffusers", "pretrained"), kind)
    if isinstance(source, str | os.PathLike):
        return builder.from_pretrained(source, **options)
    if isinstance(source, dict):
        with torch.random.fork_rng([]):
            return builder.from_config(source)
    if not isinstance(source, builder):
        raise TypeError(f"expected diffusers' {kind}, its name or its folder; got {type(source)}")
    return source


def plain_config(network: Any) -> dict[str, Any]:
    return {name: value for name, value in network.config.items() if not name.startswith("_")}


class DiffusersDenoiser(Denoiser):
    """A `UNet2DModel`, which reads the step of `schedule` in place of sigma.

    `geodiff.images.from_diffusers` builds a whole model around one.
    """

    learning_rate = 1e-4

    def __init__(self, network: Any, schedule: dict[str, Any], prediction: str = "noise") -> None:
        super().__init__(prediction, self_conditioning=False)
        self.network = from_diffusers("UNet2DModel", network, {})
        self._settings = {"schedule": schedule, "prediction": prediction}
        self.schedule = Schedule(**schedule)

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        labels = None if condition is None else condition.argmax(1)
        return self.network(x, self.schedule.step_at(sigma).to(x), labels).sample

    def settings(self) -> dict[str, Any]:
        return {"network": plain_config(self.network)} | self._settings

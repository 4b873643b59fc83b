"""A model from a pretrained diffusers pipeline."""

import os
from dataclasses import asdict
from typing import Any

from ..conditions import Classes
from ..extras import optional
from ..groups import SymmetryGroup
from ..manifolds import Euclidean
from ..model import ScoreModel
from ..nn.pretrained import DiffusersDenoiser
from ..sde import Schedule, VariancePreserving

_SCHEDULES = {"linear": "linear", "scaled_linear": "scaled_linear", "squaredcos_cap_v2": "cosine"}
_PREDICTIONS = {"epsilon": "noise", "sample": "data", "v_prediction": "velocity"}


def from_diffusers(source: Any, *, symmetry: SymmetryGroup | None = None) -> ScoreModel:
    """A model whose images run from 0 to 1, ready to sample or to fine-tune.

    Args:
        source: A pipeline with a `UNet2DModel` and a DDPM or DDIM scheduler, its name on the
            Hugging Face hub, or its folder.
        symmetry: A group to average over, which makes it equivariant with no training.
    """
    if isinstance(source, str | os.PathLike):
        source = optional("diffusers", "pretrained").DiffusionPipeline.from_pretrained(source)
    unet, config = source.unet.config, source.scheduler.config
    unsupported = {
        "its beta_schedule": config.get("beta_schedule") not in _SCHEDULES,
        "trained_betas": config.get("trained_betas") is not None,
        "rescale_betas_zero_snr": config.get("rescale_betas_zero_snr"),
        "a learned variance": unet.out_channels != unet.in_channels,
        "its class_embed_type": unet.get("class_embed_type"),
        "a pipeline that works in latents": {"vae", "vqvae"} & set(source.components),
    }
    if found := [name for name, present in unsupported.items() if present]:
        raise ValueError(f"from_diffusers cannot follow {' or '.join(found)}")
    name, leading = _SCHEDULES[config.beta_schedule], config.get("timestep_spacing") == "leading"
    schedule = Schedule(
        name,
        config.num_train_timesteps,
        discrete=True,
        betas=None if name == "cosine" else (config.beta_start, config.beta_end),
        spacing="leading" if leading else "trailing",
        offset=config.get("steps_offset", 0),
    )
    size = unet.sample_size
    model = ScoreModel(
        Euclidean(unet.in_channels, *((size, size) if isinstance(size, int) else size)),
        sde=VariancePreserving(schedule=schedule),
        network=DiffusersDenoiser(
            source.unet, asdict(schedule), _PREDICTIONS[config.prediction_type]
        ),
        symmetry=symmetry,
        by="frames" if symmetry else None,
        condition=Classes(unet.num_class_embeds) if unet.get("num_class_embeds") else None,
    )
    model.units.shift.fill_(0.5)
    model.units.scale.fill_(0.5)
    model.mark_calibrated()
    return model.to(source.unet.device).eval()

"""A model from a pretrained diffusers pipeline."""

import copy
import inspect
import math
import os
from typing import Any

from ..conditions import Classes, Condition
from ..extras import optional
from ..groups import SymmetryGroup
from ..manifolds import Euclidean
from ..model import ScoreModel
from ..nn.pretrained import DiffusersDenoiser
from ..sde import Schedule, VariancePreserving

_SCHEDULES = {"linear": "linear", "scaled_linear": "scaled_linear", "squaredcos_cap_v2": "cosine"}
_PREDICTIONS = {"epsilon": "noise", "sample": "data", "v_prediction": "velocity"}
# The schedulers that solve DDPM's process. The second kind lays out a step more than it takes.
_LIKE_DDPM = (
    "DDPM", "DDPMParallel", "DDIM", "DDIMParallel", "PNDM", "DPMSolverSDE", "EulerDiscrete",
    "EulerAncestralDiscrete", "HeunDiscrete", "LMSDiscrete", "KDPM2Discrete",
    "KDPM2AncestralDiscrete",
)  # fmt: skip
_LIKE_DPM_SOLVER = (
    "DPMSolverMultistep", "DPMSolverSinglestep", "DEISMultistep", "UniPCMultistep", "SASolver",
)  # fmt: skip
# Settings that change the noise or what the U-Net is told of it, and the values that we follow.
_FOLLOWED: dict[str, tuple[Any, ...]] = {
    "beta_schedule": tuple(_SCHEDULES),
    "prediction_type": tuple(_PREDICTIONS),
    "rescale_betas_zero_snr": (False,),
    "timestep_type": ("discrete",),
    "interpolation_type": ("linear",),
    "lambda_min_clipped": (-math.inf,),
    "use_lu_lambdas": (False,),
} | {f"use_{name}_sigmas": (False, None) for name in ("karras", "exponential", "beta", "flow")}


def from_diffusers(
    source: Any, *, symmetry: SymmetryGroup | None = None, condition: Condition | None = None
) -> ScoreModel:
    """A model whose images run from 0 to 1, ready to sample or to fine-tune.

    It has its own copy of the U-Net, `model.network.network`, and leaves the pipeline as it is.

    Args:
        source: A pipeline with a `UNet2DModel` and a scheduler of DDPM's process, its name on the
            Hugging Face hub, or its folder.
        symmetry: A group to average over, which makes it equivariant with no training.
        condition: What the U-Net is given; see `nn.DiffusersDenoiser`. Its values are not
            standardised. By default, one class for each of any `num_class_embeds`.
    """
    if isinstance(source, str | os.PathLike):
        source = optional("diffusers", "pretrained").DiffusionPipeline.from_pretrained(source)
    if not (hasattr(source, "unet") and hasattr(source, "scheduler")):
        raise TypeError(f"expected a pipeline with a unet and a scheduler, got {type(source)}")
    if {"vae", "vqvae", "movq"} & set(source.components):
        raise ValueError("from_diffusers cannot follow a pipeline that works in latents")
    schedule, prediction = _read_scheduler(source.scheduler)
    network = DiffusersDenoiser(copy.deepcopy(source.unet), schedule.settings(), prediction)
    config, size = source.unet.config, source.unet.config.sample_size
    if config.out_channels > config.in_channels:
        raise ValueError("from_diffusers cannot follow a learned variance")
    if size is None:
        raise ValueError(
            "the U-Net has no sample_size; set one by unet.register_to_config(sample_size=...)"
        )
    if condition is None and config.num_class_embeds and config.class_embed_type != "identity":
        condition = Classes(config.num_class_embeds)
    model = ScoreModel(
        Euclidean(config.out_channels, *((size, size) if isinstance(size, int) else size)),
        sde=VariancePreserving(schedule=schedule),
        network=network,
        symmetry=symmetry,
        by="frames" if symmetry else None,
        condition=condition,
    )
    model.units.shift.fill_(0.5)
    model.units.scale.fill_(0.5)
    model.mark_calibrated()
    return model.to(source.unet.device, network.network.dtype).eval()


def _read_scheduler(scheduler: Any) -> tuple[Schedule, str]:
    """Its schedule, and what the U-Net predicts."""
    known = {f"{name}Scheduler": name for name in _LIKE_DDPM + _LIKE_DPM_SOLVER}
    kind = next((each for each in type(scheduler).__mro__ if each.__name__ in known), None)
    if kind is None:
        raise ValueError(
            f"from_diffusers cannot follow {type(scheduler).__name__}; it takes {', '.join(known)}"
        )
    # A scheduler made by from_config also holds settings of the former one, which it ignores.
    own = inspect.signature(kind).parameters
    config = {name: value for name, value in scheduler.config.items() if name in own}
    found = [f"{k}={v!r}" for k, v in config.items() if k in _FOLLOWED and v not in _FOLLOWED[k]]
    if config["trained_betas"] is not None:
        found.append("trained_betas")
    if found:
        raise ValueError(f"from_diffusers cannot follow the scheduler's {' or '.join(found)}")
    clip, threshold = config["clip_sample_range"] if config.get("clip_sample") else None, None
    if config.get("thresholding"):
        clip, threshold = config["sample_max_value"], config["dynamic_thresholding_ratio"]
    name = _SCHEDULES[config["beta_schedule"]]
    schedule = Schedule(
        name,
        config["num_train_timesteps"],
        discrete=True,
        betas=None if name == "cosine" else (config["beta_start"], config["beta_end"]),
        spacing=config.get("timestep_spacing", "linspace"),
        offset=config.get("steps_offset", 0),
        skip_last=known[kind.__name__] in _LIKE_DPM_SOLVER,
        clip=clip,
        threshold=threshold,
    )
    return schedule, _PREDICTIONS[config["prediction_type"]]

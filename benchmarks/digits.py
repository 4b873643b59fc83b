"""Rotated MNIST, the features that judge it, and diffusers' way to learn it."""

import time

import numpy as np
import torch
from common import image_file
from diffusers import (
    DDIMPipeline,
    DDIMScheduler,
    DDPMPipeline,
    DDPMScheduler,
    DPMSolverMultistepScheduler,
    EMAModel,
    UNet2DModel,
)
from torch import Tensor, nn


def turned_at_random(images: Tensor, generator: torch.Generator | None = None) -> Tensor:
    turns = torch.randint(4, (len(images), 1, 1, 1), generator=generator, device=images.device)
    return sum(images.rot90(k, (2, 3)) * (turns == k) for k in range(4))


def rotated_mnist(part: str) -> tuple[Tensor, Tensor]:
    """Images from 0 to 1, each with a random quarter turn, and their labels."""
    with np.load(image_file("mnist.npz")) as file:
        images, labels = torch.tensor(file[f"x_{part}"]), torch.tensor(file[f"y_{part}"])
    return turned_at_random(images[:, None] / 255, torch.Generator().manual_seed(0)), labels.long()


def digit_classifier() -> nn.Sequential:
    """Two passes over the training set. All but its last layer give 64 features."""
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 64), nn.ReLU()),
        nn.Linear(64, 10),
    )
    images, labels = rotated_mnist("train")
    batches = torch.cat([torch.randperm(len(images)) for _ in range(2)]).split(128)
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def train_diffusers(
    images: Tensor,
    seconds: float,
    channels: tuple[int, ...] = (16, 32, 64),
    learning_rate: float = 3e-3,
    schedule: str = "squaredcos_cap_v2",
    batch_size: int = 32,
) -> DDIMPipeline:
    """DDPM with augmentation, averaged weights, and a rate that warms up and falls to zero.

    It trains on the device of the images.
    """
    started = time.perf_counter()
    torch.manual_seed(0)
    network = UNet2DModel(
        28,
        in_channels=1,
        out_channels=1,
        block_out_channels=channels,
        layers_per_block=1,
        norm_num_groups=8,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
    ).to(images.device, memory_format=torch.channels_last)
    scheduler = DDPMScheduler(beta_schedule=schedule)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    average, step = EMAModel(network.parameters(), decay=0.999), 0
    while (spent := (time.perf_counter() - started) / seconds) < 1:
        step += 1
        optimizer.param_groups[0]["lr"] = learning_rate * min(step / 50, 1 - spent)
        rows = torch.randint(len(images), (batch_size,), device=images.device)
        clean = 2 * turned_at_random(images[rows]) - 1
        noise, times = torch.randn_like(clean), torch.randint_like(rows, 1000)
        predicted = network(scheduler.add_noise(clean, noise, times), times).sample
        optimizer.zero_grad()
        nn.functional.mse_loss(predicted, noise).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        average.step(network.parameters())
    average.copy_to(network.parameters())
    return DDIMPipeline(network.eval(), DDIMScheduler.from_config(scheduler.config))


def with_dpm_solver(pipeline: DDIMPipeline, algorithm: str, clipped: bool) -> DDPMPipeline:
    """Second order, with the cut in log signal-to-noise ratio that a cosine schedule needs."""
    scheduler = DPMSolverMultistepScheduler.from_config(
        pipeline.scheduler.config,
        algorithm_type=algorithm,
        thresholding=clipped,
        lambda_min_clipped=-5.1,
    )
    return DDPMPipeline(pipeline.unet, scheduler)


def sample_diffusers(
    pipeline: DDIMPipeline | DDPMPipeline, n: int, calls: int, batch_size: int = 50
) -> Tensor:
    generator = torch.Generator(pipeline.device).manual_seed(0)
    pipeline.set_progress_bar_config(disable=True)
    options = {"num_inference_steps": calls, "output_type": "np"}
    if isinstance(pipeline, DDIMPipeline):
        options["use_clipped_model_output"] = True
    batches = [pipeline(batch_size, generator, **options).images for _ in range(n // batch_size)]
    return torch.from_numpy(np.concatenate(batches)).movedim(-1, 1)

"""Training or fine-tuning a latent model's autoencoder."""

from typing import Any

import torch
from torch import Tensor

from ..latents import Latents
from ..model import ScoreModel
from ..noise import Noise
from ..storage import PathLike
from .budget import Budget
from .checkpoint import Checkpoint
from .history import History
from .job import Job, join
from .rows import Rows
from .run import Run

_DEFAULT_STEPS = 2000
_JITTER = 0.05  # of the latents' spread; it keeps the decoder smooth where samples will land


class _Reconstruction(Run):
    module: Latents

    def losses(self, rows: Rows, noise: Noise) -> Tensor:
        latents, total = self.module, []
        for role, images in enumerate((rows.points, rows.conditions)[: len(latents.channels)]):
            assert images is not None
            standard = latents.standard(images, role)
            codes = latents.squeeze(standard)
            codes = codes + _JITTER * codes.std() * noise.normal(*codes.shape)
            total.append((latents.restore(codes) - standard).abs().flatten(1).mean(1))
        return torch.stack(total).mean(0)


def fit_autoencoder(
    model: ScoreModel,
    data: Any,
    *,
    condition: Any = None,
    recurring: bool = False,
    steps: int | None = None,
    seconds: float | None = None,
    validation: Any = None,
    batch_size: int = 8,
    learning_rate: float | None = None,
    seed: int | None = 0,
    device: torch.device | str | None = None,
    checkpoint: Checkpoint | PathLike | None = None,
    progress: bool = True,
) -> History:
    """Train the model's autoencoder, through its symmetric ends, to give back these images.

    It learns an `Image` condition too. Call it before `fit`, whose arguments these are.
    """
    budget = Budget.of(steps, seconds)
    if model.latents is None:
        raise ValueError("the model has no autoencoder; give ScoreModel(..., autoencoder=)")
    if model.calibrated:
        raise ValueError("the model has been fitted to the present latents; build a new one")
    job = Job(budget, *join(model, "latents.", seed, checkpoint), progress, bool(recurring))
    with job.guarding(model):
        train, held_out = job.prepare(model, job.rows(model, data, condition), validation, device)
        some = train.some()
        model.latents.measure(some.points, some.conditions)
        if budget.flexible:
            budget.steps = _DEFAULT_STEPS
        train, held_out = train.to(model.device), held_out and held_out.to(model.device)
        run = _Reconstruction(model.latents, train, held_out, batch_size, job)
        run.offer_current_weights()
        rate = model.latents.autoencoder.learning_rate if learning_rate is None else learning_rate
        return run.until_done(rate)

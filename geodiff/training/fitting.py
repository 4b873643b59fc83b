"""`fit`: from the user's arguments to a run."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..manifolds.layout import is_image
from ..model import ScoreModel
from ..storage import PathLike
from ..team import launched_precision
from .budget import Budget
from .checkpoint import Checkpoint
from .continuing import adapt_calibration
from .history import History
from .job import Job, join
from .rows import AnyRows, Rows
from .score_run import ScoreRun
from .smoothing import smoothed_from_the_start

_BATCH_ROWS, _BATCH_VALUES = 2048, 2**16
_BATCH_IMAGES, _BATCH_PIXELS = 32, 12_544
_GPU_BATCH_FACTOR = 8
_FEWEST_STEPS, _MOST_STEPS = 600, 3000


def fit(
    model: ScoreModel,
    data: Any,
    *,
    condition: Any = None,
    weights: Any = None,
    recurring: bool = False,
    steps: int | None = None,
    seconds: float | None = None,
    validation: Any = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = 0,
    device: torch.device | str | None = None,
    checkpoint: Checkpoint | PathLike | None = None,
    progress: bool = True,
    callback: Callable[[History], object] | None = None,
    accumulate: int = 1,
    precision: str | None = None,
    compile: bool | dict[str, Any] = False,
) -> History:
    """Train `model` in place, and leave it with the averaged weights that did best held out.

    Args:
        data: A tensor or array of points, or a `Dataset` of points or of (point, condition).
        condition: One for each point, if the model is conditional.
        weights: How much each point counts.
        recurring: Whether new data will repeat these rows exactly, as eruptions repeat volcanoes.
            Otherwise the copies of a row count as its weight, and stay on one side of the split.
        steps: A budget of optimiser steps.
        seconds: A budget of time. With both, the nearer one ends the run. With neither, the
            length follows from the data, and the run stops early once it overfits.
        validation: The fraction to hold out (by default a tenth, up to 16,384 points or 256
            images; 0 for none), or your own held-out points, or a tuple (points, conditions[,
            weights]).
        batch_size: Points in one pass through the network, in each process.
        learning_rate: The peak, by default 0.01 unless the network names its own. It falls
            linearly to zero over the budget.
        seed: Of the split, the batches and the noise.
        device: By default a GPU if there is one. The model stays there.
        checkpoint: A folder in which the run saves itself, and from which it resumes.
        progress: Whether to show a progress bar.
        callback: Called with the history at each check, in the first process, while the model
            holds its averaged weights.
        accumulate: How many batches make one step.
        precision: "bfloat16" runs the network in mixed precision.
        compile: Whether the network goes through `torch.compile`; or the options for that.

    Raises:
        DivergedError: If the loss blows up. The error holds the best weights from before, and
            the model is left as it was, as it is when the data or an argument is refused.
    """
    if compile and model.objective.differentiates:
        raise ValueError("torch.compile cannot differentiate twice, as this model's loss does")
    precision = precision or launched_precision()
    budget = Budget.of(steps, seconds)
    shared = join(model, "", seed, checkpoint)
    job = Job(budget, *shared, progress, bool(recurring), accumulate, callback)
    with job.guarding(model):
        rows = job.rows(model, data, condition, weights)
        train, held_out = job.prepare(model, rows, validation, device)
        continued = model.calibrated and not job.found
        if continued:
            adapt_calibration(model, _telling(train))
        elif not model.calibrated:
            telling = _telling(train)
            model.calibrate_rows(telling.points, telling.conditions)
        if budget.flexible:
            budget.steps = _default_steps(model, len(train))
        held_out = None if held_out is None else held_out.encoded(model)
        batch_size = _default_batch(model) if batch_size is None else batch_size
        run = ScoreRun(model, train.encoded(model), held_out, batch_size, job)
        with model.running(precision=precision, compile=compile):
            if continued:
                if model.condition and (given := run.train.some().conditions) is not None:
                    model.condition.extend(given)
                run.offer_current_weights()
            return run.until_done(
                model.traits.learning_rate if learning_rate is None else learning_rate
            )


def _telling(train: AnyRows) -> Rows:
    """Rows to take scales from: not those of next to no weight, unless one row has it all."""
    weighty = train.weights >= train.weights.mean() / 100
    return (train[weighty] if weighty.sum() > 1 else train).some()


def _default_batch(model: ScoreModel) -> int:
    shape = model.sde.domain.shape
    copies = model.sde.draws * (model.copies if model.way.averages_in_training else 1)
    if is_image(model.domain.layout):
        images = max(4, min(_BATCH_PIXELS // math.prod(shape[1:]), _BATCH_IMAGES) // copies)
        return images * (1 if model.device.type == "cpu" else _GPU_BATCH_FACTOR)
    return max(16, min(_BATCH_ROWS, _BATCH_VALUES // math.prod(shape)) // copies)


def _default_steps(model: ScoreModel, rows: int) -> int:
    if is_image(model.domain.layout):
        return _MOST_STEPS
    # With no smoothing, a run does best if it has cooled down by the time it would overfit.
    steps = (45 if smoothed_from_the_start(model) else 27) * math.sqrt(rows)
    return min(max(round(steps), _FEWEST_STEPS), _MOST_STEPS // model.sde.step_cost)

"""`fit`: from the user's arguments to a run."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from ..manifolds.domain import require_count
from ..model import ScoreModel
from ..tensors import Noise
from .history import History
from .rows import as_training_rows, split
from .run import Budget, Run
from .smoothing import smoothed_from_the_start

_BATCH_ROWS, _BATCH_VALUES = 2048, 2**16
_FEWEST_STEPS, _MOST_STEPS = 600, 3000


def fit(
    model: ScoreModel,
    data: Any,
    *,
    condition: Any = None,
    weights: Any = None,
    steps: int | None = None,
    seconds: float | None = None,
    validation: Any = None,
    batch_size: int | None = None,
    learning_rate: float = 0.01,
    seed: int | None = 0,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> History:
    """Train `model` in place, and leave it with the averaged weights that did best held out.

    Args:
        data: A tensor or array of points, or a `Dataset` of points or of (point, condition).
        condition: One for each point, if the model is conditional.
        weights: How much each point counts.
        steps: A budget of optimiser steps.
        seconds: A budget of time. With both, the nearer one ends the run. With neither, the
            length follows from the data, and the run stops early once it overfits.
        validation: The fraction to hold out (by default a tenth, up to 16,384 points; 0 for
            none), or your own held-out points, or a tuple (points, conditions[, weights]).
        batch_size: Points in a step.
        learning_rate: The peak. It falls linearly to zero over the budget.
        seed: Of the split, the batches and the noise.
        device: By default a GPU if there is one. The model stays there.
        progress: Whether to show a progress bar.

    Raises:
        DivergedError: If the loss blows up. The model keeps its best weights from before.
    """
    started = time.perf_counter()
    for name, value in (("seconds", seconds), ("learning_rate", learning_rate)):
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, got {value!r}")
    rows = as_training_rows(model, "data", data, condition, weights)
    train, held_out = split(model, rows, validation, seed)
    step_limit = math.inf if steps is None else require_count("steps", steps)
    if batch_size is None:
        network_rows = min(_BATCH_ROWS, _BATCH_VALUES // train.points[0].numel())
        batch_size = max(16, network_rows // (model.copies * model.sde.draws))
    batch_size = require_count("batch_size", batch_size)

    if device is None and model.device.type == "cpu" and torch.cuda.is_available():
        device = "cuda"
    model.to(model.device if device is None else device)
    continued = model.calibrated
    if not continued:
        telling = train[train.weights >= train.weights.mean() / 100]
        model.calibrate_rows(telling.points, telling.conditions)
    if flexible := steps is None and seconds is None:
        step_limit = _default_steps(model, len(train))
    budget = Budget(step_limit, seconds or math.inf, flexible, called=started)
    held_out = None if held_out is None else held_out.encoded(model)
    run = Run(model, train.encoded(model), held_out, batch_size, Noise.seeded(seed, model.device))
    if continued:
        _require_same_scale(model, run.train.points)
        run.offer_current_weights()
    return run.until(budget, learning_rate, progress)


def _require_same_scale(model: ScoreModel, encoded: Tensor) -> None:
    typical = model.sde.as_seen(encoded).flatten(1).abs().amax(1).median() * model.units.unit
    if not model.domain.compact and typical > model.sigma_range[1]:
        raise ValueError(
            "this data lies far outside what the model was calibrated on; build a new one"
        )


def _default_steps(model: ScoreModel, rows: int) -> int:
    # With no smoothing, a run does best if it has cooled down by the time it would overfit.
    steps = (45 if smoothed_from_the_start(model) else 27) * math.sqrt(rows)
    return min(max(round(steps), _FEWEST_STEPS), _MOST_STEPS // model.sde.step_cost)

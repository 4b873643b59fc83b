"""The record of a run."""

from dataclasses import dataclass, field

from torch import Tensor


class DivergedError(RuntimeError):
    """The training loss blew up. The model is as it was before the call.

    Attributes:
        best: The model's `state_dict` at the best check before that, or None if there was none.
    """

    best: dict[str, Tensor] | None = None


@dataclass
class History:
    """One entry in each list for every check of the averaged weights.

    Attributes:
        steps: Optimiser steps so far.
        seconds: Time since `fit` was called.
        train_loss: The mean loss since the last check.
        validation_loss: The loss on held-out points; empty if there were none. It can lie above
            the training loss with no overfitting, as held-out points are not smoothed.
        best_step: The step whose weights the model was left with; 0 for those it came with.
    """

    steps: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_step: int = 0

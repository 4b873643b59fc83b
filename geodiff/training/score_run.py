"""The training loop, on a score model's loss."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..manifolds.layout import is_image
from ..model import ScoreModel
from ..noise import Noise
from .rows import Rows
from .run import Run
from .smoothing import ClassSmoothing, Smoothing, fit_smoothing, smoothed_from_the_start


class ScoreRun(Run):
    """Trains a calibrated model on rows in its own units."""

    module: ScoreModel
    smoothing: Smoothing | ClassSmoothing | None = None
    smoothing_tried = False

    def losses(self, rows: Rows, noise: Noise) -> Tensor:
        return self.module(rows.points, rows.conditions, noise)

    def _prepare(self) -> None:
        if smoothed_from_the_start(self.module):
            self._overfitting()
        if not self.job.found:
            self.module.sde.match_prior(self._draw_for_prior)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "smoothing_tried": self.smoothing_tried,
            "regulariser": self.module.regulariser.average,
            "loss_batches": self.module.objective.batches,
        }

    def restore(self, state: dict[str, Any]) -> None:
        if state["smoothing_tried"]:
            self._overfitting()
        super().restore(state)
        averages = state["regulariser"].items()
        self.module.regulariser.average = {k: torch.as_tensor(v) for k, v in averages}
        self.module.objective.batches = state["loss_batches"]

    def _trained(self) -> Iterable[nn.Parameter]:
        return (p for name, p in self.module.named_parameters() if not name.startswith("latents."))

    def _chunks(self, n: int) -> Iterator[slice]:
        return self.module.chunks(n)

    def _overfitting(self) -> None:
        model, train = self.module, self.train
        # Spreading an image by noise would only teach the model to make noisy ones.
        if self.smoothing_tried or is_image(model.domain.layout) or not isinstance(train, Rows):
            return
        if model.sde.follows_data and train.conditions is not None:
            self.smoothing = ClassSmoothing(model, train, train.conditions)
        else:
            self.smoothing = fit_smoothing(model, train)
        self.smoothing_tried, self.changed_at = True, self.step

    def _draw(self, shares: Tensor, batches: int, size: int) -> tuple[Rows, Tensor]:
        """Some batches of rows, and how far to spread each."""
        places = self._draw_rows(shares, batches, size)
        rows = self.train[places].loaded()
        if self.smoothing is None:
            return rows, rows.points.new_zeros(len(rows))
        return rows, self.smoothing.draw(places, self.noise)

    def _draw_for_prior(self, label: int | None, n: int) -> tuple[Tensor, Tensor] | None:
        labels = self.train.loaded().conditions
        totals = (self.train.weights * (label is None or labels == label)).cumsum(0)
        if not totals[-1]:
            return None
        rows, blur = self._draw(totals / totals[-1], 1, n)
        return self.module.augment(rows.points, self.noise), blur

    def _batch_losses(self) -> Iterator[Tensor]:
        while True:
            # Looking further ahead only as the run goes on keeps a short one short.
            batches, each = min(self.module.sde.lookahead, max(self.step, 4)), self.job.accumulate
            batches = max(1, batches // each) * each if batches > 1 else 1  # in whole steps
            rows, blur = self._draw(self.shares, batches, self.batch_size)
            self.batches_ahead = batches
            for losses in self.module.losses(
                rows.points, rows.conditions, self.noise, blur, batches
            ):
                self.batches_ahead -= 1
                yield losses

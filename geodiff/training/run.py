"""The one training loop."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..model import ScoreModel
from ..tensors import Noise, take
from .history import DivergedError, History
from .keeper import WeightKeeper
from .optimizer import Soap
from .rows import Rows
from .smoothing import ClassSmoothing, Smoothing, fit_smoothing, smoothed_from_the_start

_WARM_UP_STEPS = 20
_FEWEST_TIMED_STEPS = 10  # so that a model never comes back untrained
_AVERAGE_EVERY = 4
_LEAST_STEPS_BETWEEN_CHECKS, _MOST_STEPS_BETWEEN_CHECKS = 25, 250
_HELD_OUT_BATCHES = 10
_PATIENCE = 2  # checks in a row that are clearly worse than the best, to call it overfitting
_BLOW_UP = 20  # times the first batch's loss, or that of guessing zero if more


@dataclass
class Budget:
    """Limits in steps and seconds. If `flexible`, a run that overfits may stop short of them."""

    steps: float
    seconds: float
    flexible: bool
    called: float
    set_up: float = 0.0  # seconds that had gone before the first step

    def elapsed(self) -> float:
        return time.perf_counter() - self.called

    def spent(self, step: int) -> float:
        """The share that is gone, of whichever limit is nearer."""
        time_share = (self.elapsed() - self.set_up) / max(self.seconds - self.set_up, 1e-9)
        return min(1.0, max(step / self.steps, min(time_share, step / _FEWEST_TIMED_STEPS)))


class Run:
    """Trains a calibrated model on rows in its own units."""

    def __init__(
        self, model: ScoreModel, train: Rows, held_out: Rows | None, batch_size: int, noise: Noise
    ) -> None:
        self.model, self.train, self.held_out = model, train, held_out
        self.batch_size, self.noise = batch_size, noise
        self.shares = train.weights.cumsum(0) / train.weights.sum()
        self.history = History()
        self.step = self.setbacks = 0
        self.batch_losses = self._batch_losses()
        self.smoothing: Smoothing | ClassSmoothing | None = None
        self.smoothing_since: int | None = None
        if smoothed_from_the_start(model):
            self._start_smoothing()
        model.sde.match_prior(self._draw_for_prior)
        self.keeper = WeightKeeper(model)
        self.optimizer = Soap(self.keeper.live)

    def offer_current_weights(self) -> None:
        """Let what the model has learned before compete with what follows."""
        if self.held_out is not None:
            self.keeper.offer(self._held_out_losses(self.held_out))

    def until(self, budget: Budget, learning_rate: float, progress: bool) -> History:
        """Train, and leave the model with the best weights even if interrupted."""
        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        try:
            with (
                tqdm(total=1.0, disable=not progress, bar_format=layout) as bar,
                torch.enable_grad(),
                self.noise.lent_to_torch(),
            ):
                self.model.train()
                self._loop(budget, learning_rate, bar)
        finally:
            self.keeper.restore_best()
            self.model.eval()
        return self.history

    def _loop(self, budget: Budget, learning_rate: float, bar: tqdm) -> None:
        first_loss, spent, budget.set_up = None, 0.0, budget.elapsed()
        while True:
            stretch = min(
                max(self.step // 4, _LEAST_STEPS_BETWEEN_CHECKS), _MOST_STEPS_BETWEEN_CHECKS
            )
            losses = []
            for _ in range(stretch):
                warmth = (self.step + 1) / _WARM_UP_STEPS
                losses.append(self._take_step(learning_rate * min(warmth, 1 - spent)))
                spent = budget.spent(self.step)
                bar.update(spent - bar.n)
                if spent == 1:
                    break
            # Reading a loss waits for the device, so it is done only here.
            first_loss, loss = first_loss or float(losses[0]), float(torch.stack(losses).mean())
            if not abs(loss) <= _BLOW_UP * max(first_loss, 0.5):
                raise DivergedError(
                    f"training diverged by step {self.step}: the loss went from {first_loss:.3g} "
                    f"to {loss:.3g}. Lower learning_rate ({learning_rate}), or check the network"
                )
            self._check(loss, budget)
            bar.set_postfix_str(f"step {self.step}, loss {loss:.4f}", refresh=False)
            if spent == 1 or (budget.flexible and self._stalled()):
                return

    def _draw(self, shares: Tensor, batches: int, size: int) -> tuple[Tensor, Tensor]:
        """The rows of some batches, by their cumulative `shares`, and how far to spread each."""
        # Evenly spaced draws meet each row as often as its weight says, with least variance.
        marks = torch.arange(size, dtype=torch.float64, device=self.model.device)
        marks = (marks + self.noise.uniform(batches, size)) / size
        rows = torch.searchsorted(shares[:-1], marks.flatten().clamp(min=1e-300))
        if self.smoothing is None:
            return rows, self.train.points.new_zeros(len(rows))
        return rows, self.smoothing.draw(rows, self.noise)

    def _draw_for_prior(self, label: int, n: int) -> tuple[Tensor, Tensor] | None:
        labels = self.train.conditions
        totals = (self.train.weights * (labels is None or labels == label)).cumsum(0)
        if not totals[-1]:
            return None
        rows, blur = self._draw(totals / totals[-1], 1, n)
        return self.train.points[rows], blur

    def _batch_losses(self) -> Iterator[Tensor]:
        while True:
            # Looking further ahead only as the run goes on keeps a short one short.
            batches = min(self.model.sde.lookahead, max(self.step, 4))
            rows, blur = self._draw(self.shares, batches, self.batch_size)
            points, conditions = self.train.points[rows], take(self.train.conditions, rows)
            yield from self.model.losses(points, conditions, self.noise, blur, batches)

    def _take_step(self, learning_rate: float) -> Tensor:
        loss = next(self.batch_losses).mean()
        loss.backward()
        self.optimizer.step(learning_rate)
        self.step += 1
        if self.step % _AVERAGE_EVERY == 0:
            self.keeper.update(self.step)
        return loss.detach()

    def _check(self, train_loss: float, budget: Budget) -> None:
        """Score the averaged weights on the held-out rows, and keep them if they are the best."""
        self.keeper.update(self.step)
        with self.keeper.averaged():
            losses = None if self.held_out is None else self._held_out_losses(self.held_out)
            kept = self.keeper.offer(losses)
        self.setbacks = 0 if kept else self.setbacks + 1
        if self.setbacks == _PATIENCE and self.smoothing_since is None:
            self._start_smoothing()
        history = self.history
        history.best_step = self.step if kept else history.best_step
        history.steps.append(self.step)
        history.seconds.append(budget.elapsed())
        history.train_loss.append(train_loss)
        if losses is not None:
            history.validation_loss.append(float(losses.mean()))

    @torch.no_grad()
    def _held_out_losses(self, rows: Rows) -> Tensor:
        """Each row's weighted loss, over as many levels of noise as there is time for."""
        model = self.model
        repeats = max(1, _HELD_OUT_BATCHES * self.batch_size // len(rows))
        places = torch.arange(len(rows), device=model.device).repeat(repeats)
        noise = Noise.seeded(0, model.device)  # the same draws each time, so that checks compare
        with model.evaluating():
            batches = (rows[places[chunk]] for chunk in model.chunks(len(places)))
            losses = torch.cat([model(batch.points, batch.conditions, noise) for batch in batches])
        return losses.view(repeats, -1).mean(0) * rows.weights / rows.weights.mean()

    def _start_smoothing(self) -> None:
        points, labels = self.train.points, self.train.conditions
        if self.model.sde.follows_data and labels is not None:
            self.smoothing = ClassSmoothing(self.model, points, labels)
        else:
            self.smoothing = fit_smoothing(self.model, points)
        self.smoothing_since = self.step

    def _stalled(self) -> bool:
        return self.step > 2 * max(self.history.best_step, self.smoothing_since or 0) + 300

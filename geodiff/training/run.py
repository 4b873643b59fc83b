"""The one training loop."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..manifolds.domain import require_count
from ..tensors import Noise, evaluating
from .history import DivergedError, History
from .keeper import WeightKeeper
from .optimizer import Soap
from .rows import AnyRows, Rows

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

    @classmethod
    def of(cls, steps: int | None, seconds: float | None) -> "Budget":
        """From the user's limits, starting now. With neither, the steps are yet to be set."""
        if seconds is not None and not 0 < seconds < math.inf:
            raise ValueError(f"seconds must be positive and finite, got {seconds!r}")
        most = math.inf if steps is None else require_count("steps", steps)
        return cls(
            most, seconds or math.inf, steps is None and seconds is None, time.perf_counter()
        )

    def elapsed(self) -> float:
        return time.perf_counter() - self.called

    def spent(self, step: int) -> float:
        """The share that is gone, of whichever limit is nearer."""
        time_share = (self.elapsed() - self.set_up) / max(self.seconds - self.set_up, 1e-9)
        return min(1.0, max(step / self.steps, min(time_share, step / _FEWEST_TIMED_STEPS)))


class Run(ABC):
    """Trains a module on rows whose weights lie on its device."""

    def __init__(
        self,
        module: nn.Module,
        train: AnyRows,
        held_out: Rows | None,
        batch_size: int,
        noise: Noise,
    ) -> None:
        self.module, self.train, self.held_out = module, train, held_out
        self.batch_size, self.noise = batch_size, noise
        self.shares = train.weights.cumsum(0) / train.weights.sum()
        self.history = History()
        self.step = self.setbacks = 0
        self.changed_at = 0  # the step at which the objective last changed
        self.batch_losses = self._batch_losses()
        self._prepare()
        self.keeper = WeightKeeper(module, self._trained())
        self.optimizer = Soap(self.keeper.live)

    def _prepare(self) -> None:  # noqa: B027
        """Set up what the first snapshot of the module must hold."""

    def _trained(self) -> Iterable[nn.Parameter]:
        return self.module.parameters()

    def offer_current_weights(self) -> None:
        """Let what the model has learned before compete with what follows."""
        if self.held_out is not None:
            self.keeper.offer(self._held_out_losses(self.held_out))

    def until(self, budget: Budget, learning_rate: float, progress: bool) -> History:
        """Train, and leave the model with the best weights even if interrupted."""
        if not 0 < learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive and finite, got {learning_rate!r}")
        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        try:
            with (
                tqdm(total=1.0, disable=not progress, bar_format=layout) as bar,
                torch.enable_grad(),
                self.noise.lent_to_torch(),
            ):
                self.module.train()
                self._loop(budget, learning_rate, bar)
        finally:
            self.keeper.restore_best()
            self.module.eval()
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

    @abstractmethod
    def losses(self, rows: Rows, noise: Noise) -> Tensor:
        """The loss of each of some rows."""

    def _chunks(self, n: int) -> Iterator[slice]:
        return (slice(start, start + self.batch_size) for start in range(0, n, self.batch_size))

    def _overfitting(self) -> None:  # noqa: B027
        """Called when the held-out loss has turned up."""

    def _draw_rows(self, shares: Tensor, batches: int, size: int) -> Tensor:
        """The rows of some batches, by their cumulative `shares`."""
        # Evenly spaced draws meet each row as often as its weight says, with least variance.
        marks = torch.arange(size, dtype=torch.float64, device=shares.device)
        marks = (marks + self.noise.uniform(batches, size)) / size
        return torch.searchsorted(shares[:-1], marks.flatten().clamp(min=1e-300))

    def _batch_losses(self) -> Iterator[Tensor]:
        while True:
            rows = self._draw_rows(self.shares, 1, self.batch_size)
            yield self.losses(self.train[rows].loaded(), self.noise)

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
        if self.setbacks == _PATIENCE:
            self._overfitting()
        history = self.history
        history.best_step = self.step if kept else history.best_step
        history.steps.append(self.step)
        history.seconds.append(budget.elapsed())
        history.train_loss.append(train_loss)
        if losses is not None:
            history.validation_loss.append(float(losses.mean()))

    @torch.no_grad()
    def _held_out_losses(self, rows: Rows) -> Tensor:
        """Each row's weighted loss, over as many draws of the noise as there is time for."""
        device = self.shares.device
        repeats = max(1, _HELD_OUT_BATCHES * self.batch_size // len(rows))
        places = torch.arange(len(rows), device=device).repeat(repeats)
        noise = Noise.seeded(0, device)  # the same draws each time, so that checks compare
        with evaluating(self.module):
            losses = [
                self.losses(rows[places[chunk]], noise) for chunk in self._chunks(len(places))
            ]
        return torch.cat(losses).view(repeats, -1).mean(0) * rows.weights / rows.weights.mean()

    def _stalled(self) -> bool:
        return self.step > 2 * max(self.history.best_step, self.changed_at) + 300

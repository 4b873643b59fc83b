"""The one training loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..manifolds.checks import require_count, require_length
from ..manifolds.rows import runs
from ..noise import Noise, Rewindable
from ..tensors import evaluating
from .history import DivergedError, History
from .job import Job
from .keeper import WeightKeeper
from .optimizer import Soap
from .rows import AnyRows, Rows

_WARM_UP_STEPS = 20
_AVERAGE_EVERY = 4
_LEAST_STEPS_BETWEEN_CHECKS, _MOST_STEPS_BETWEEN_CHECKS = 25, 250
_HELD_OUT_BATCHES = 10
_PATIENCE = 2  # checks in a row that are clearly worse than the best, to call it overfitting
_BLOW_UP = 20  # times the first batch's loss, or that of guessing zero if more
_KEPT_BYTES = 31 * 2**20
_COUNTERS = ("step", "setbacks", "changed_at", "first_loss", "stalled")


class Run(ABC):
    """Trains a module on rows whose weights lie on its device."""

    def __init__(
        self, module: nn.Module, train: AnyRows, held_out: Rows | None, batch_size: int, job: Job
    ) -> None:
        self.module, self.train, self.held_out, self.job = module, train, held_out, job
        self.batch_size = require_count("batch_size", batch_size)
        self.shares = train.weights.cumsum(0) / train.weights.sum()
        self.noise = Noise.seeded(job.seed, self.shares.device).branch(job.team.rank)
        self.held_out_noise = Rewindable.seeded(0, self.shares.device)
        self.history = History()
        self.step = self.setbacks = 0
        self.changed_at = 0  # the step at which the objective last changed
        self.first_loss, self.stalled = 0.0, False
        self.unread_losses: list[Tensor] = []
        self.batches_ahead = 0  # that have been drawn, and so are in no generator's state
        self.batch_losses = self._batch_losses()
        self._prepare()
        job.team.copy_from_first(module.state_dict().values())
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

    def until_done(self, learning_rate: float) -> History:
        """Train, and leave the model with the best weights even if interrupted."""
        require_length("learning_rate", learning_rate)
        job, layout = self.job, "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        hidden = not job.progress or job.team.rank > 0
        with (
            job.checkpoint.deferring_signals() if job.checkpoint else nullcontext(),
            tqdm(total=1.0, disable=hidden, bar_format=layout, mininterval=0.5) as bar,
            torch.enable_grad(),
            self.noise.lent_to_torch() as torchs_own,
        ):
            self.generators = self.noise.generator, torchs_own
            # Once it has freed a block this large, glibc stops handing each step's memory back.
            torch.empty(_KEPT_BYTES, dtype=torch.uint8)
            job.budget.set_up = job.budget.elapsed()
            if job.found:
                self.restore(job.found)
            try:
                self.module.train()
                self._loop(learning_rate, bar)
            finally:
                self.keeper.restore_best()
                job.best_step = self.history.best_step
                self.module.eval()
        return self.history

    def _loop(self, learning_rate: float, bar: tqdm) -> None:
        budget, checkpoint, team = self.job.budget, self.job.checkpoint, self.job.team
        while True:
            wishes = (checkpoint.signal_number, checkpoint.due) if checkpoint else (0, 0)
            spent, stop, due = team.greatest(budget.spent(self.step), *wishes)
            bar.update(spent - bar.n)
            checked = self.history.steps[-1] if self.history.steps else 0
            stretch = min(
                max(checked // 4, _LEAST_STEPS_BETWEEN_CHECKS), _MOST_STEPS_BETWEEN_CHECKS
            )
            if self.unread_losses and (spent == 1 or self.step >= checked + stretch):
                loss = self._check(learning_rate)
                bar.set_postfix_str(f"step {self.step}, loss {loss:.4f}", refresh=False)
            done = spent == 1 or (budget.flexible and self.stalled)
            if checkpoint and (done or ((stop or due) and not self.batches_ahead)):
                sound, state = self._read_loss()[1], self.state()
                if sound and team.rank == 0:  # a run that is blowing up must not be saved
                    checkpoint.save(state, self.keeper.best)
                checkpoint.signal_number = int(team.greatest(checkpoint.signal_number)[0])
                done = done or bool(stop)
            if done:
                return
            self._take_step(learning_rate * min((self.step + 1) / _WARM_UP_STEPS, 1 - spent))

    def state(self) -> dict[str, Any]:
        """All that the next step depends on, but the data and the best weights."""
        job = self.job
        return {name: getattr(self, name) for name in _COUNTERS} | {
            "seed": job.seed,
            "recurring": job.recurring,
            "sketch": job.sketch,
            "seconds": (job.budget.elapsed(), job.budget.set_up),
            "history": asdict(self.history),
            "unread_losses": [float(loss) for loss in self.unread_losses],
            "weights": self.module.state_dict(),
            "keeper": self.keeper.state(),
            "optimizer": self.optimizer.state(),
            "device": self.shares.device.type,
            "generators": job.team.gather([each.get_state() for each in self.generators]),
        }

    def restore(self, state: dict[str, Any]) -> None:
        job, device = self.job, self.shares.device
        for name in _COUNTERS:
            setattr(self, name, state[name])
        job.budget.called += job.budget.elapsed() - state["seconds"][0]
        job.budget.set_up = state["seconds"][1]
        self.history = History(**state["history"])
        losses = torch.tensor(state["unread_losses"], dtype=torch.float64)
        self.unread_losses = list(losses.to(self.keeper.live[0]))
        self.module.load_state_dict({k: torch.as_tensor(v) for k, v in state["weights"].items()})
        self.keeper.restore(state["keeper"])
        self.optimizer.restore(state["optimizer"])
        alike = state["device"] == device.type and job.team.rank < len(state["generators"])
        for place, generator in enumerate(self.generators):
            if alike:
                generator.set_state(state["generators"][job.team.rank][place])
            else:
                generator.set_state(Noise(generator).branch(self.step).generator.get_state())

    @abstractmethod
    def losses(self, rows: Rows, noise: Noise) -> Tensor:
        """The loss of each of some rows."""

    def _chunks(self, n: int) -> Iterator[slice]:
        return runs(n, self.batch_size)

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

    def _take_step(self, learning_rate: float) -> None:
        for _ in range(self.job.accumulate):
            loss = next(self.batch_losses).mean()
            (loss / self.job.accumulate).backward()
            self.unread_losses.append(loss.detach())
        self.job.team.average_gradients(self.keeper.live)
        self.optimizer.step(learning_rate)
        self.step += 1
        if self.step % _AVERAGE_EVERY == 0:
            self.keeper.update(self.step)

    def _read_loss(self) -> tuple[float, bool]:
        """The mean since the last check, and whether it is sound. The host waits to read it."""
        if not self.unread_losses:
            return 0.0, True
        losses = torch.stack(self.unread_losses)
        # The last step's weights have met no loss yet.
        unseen = 0 * torch.stack([weight.detach().sum() for weight in self.keeper.live]).sum()
        both = torch.stack([losses[0], losses.mean() + unseen]) / self.job.team.size
        self.job.team.add_up(both)
        first, loss = both.tolist()
        self.first_loss = self.first_loss or first
        return loss, abs(loss) <= _BLOW_UP * max(self.first_loss, 0.5)

    def _check(self, learning_rate: float) -> float:
        """Score the averaged weights on the held-out rows, and keep them if they are the best."""
        job, history, (train_loss, sound) = self.job, self.history, self._read_loss()
        self.unread_losses = []
        if not sound:
            raise DivergedError(
                f"training diverged by step {self.step}: the loss went from {self.first_loss:.3g} "
                f"to {train_loss:.3g}. Lower learning_rate ({learning_rate}), or check the network"
                if math.isfinite(self.first_loss)
                else f"the loss was {self.first_loss} before any step was taken; check the data "
                "for extreme values, and the network's output"
            )
        job.team.copy_from_first(self.module.buffers())
        self.keeper.update(self.step)
        with self.keeper.averaged():
            losses = None if self.held_out is None else self._held_out_losses(self.held_out)
            kept = self.keeper.offer(losses)
            history.best_step = self.step if kept else history.best_step
            history.steps.append(self.step)
            history.seconds.append(job.budget.elapsed())
            history.train_loss.append(train_loss)
            if losses is not None:
                history.validation_loss.append(float(losses.mean()))
            if job.callback and job.team.rank == 0:
                with evaluating(self.module):
                    job.callback(history)
        self.setbacks = 0 if kept else self.setbacks + 1
        if self.setbacks == _PATIENCE:
            self._overfitting()
        self.stalled = self.step > 2 * max(history.best_step, self.changed_at) + 300
        return train_loss

    @torch.no_grad()
    def _held_out_losses(self, rows: Rows) -> Tensor:
        """Each row's weighted loss, over as many draws of the noise as there is time for."""
        device = self.shares.device
        repeats = max(1, _HELD_OUT_BATCHES * self.batch_size // len(rows))
        places = torch.arange(len(rows), device=device).repeat(repeats)
        noise = self.held_out_noise
        noise.rewind()  # the same draws each time, so that checks compare
        with evaluating(self.module):
            each = [self.losses(rows[places[chunk]], noise) for chunk in self._chunks(len(places))]
        losses = torch.cat(each).view(repeats, -1).mean(0) * rows.weights / rows.weights.mean()
        self.job.team.copy_from_first([losses])  # so that rounding cannot part their ways
        return losses

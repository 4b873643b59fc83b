"""What every kind of training does before its first step: agree, split, and resume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..manifolds.checks import require_count
from ..model import ScoreModel
from ..storage import PathLike
from ..team import Team, launched_team
from .budget import Budget
from .checkpoint import Checkpoint, digest
from .history import DivergedError, History
from .rollback import Snapshot, weights_of
from .rows import AnyRows, Rows, StreamedRows, as_training_rows
from .sketches import differ, sketch
from .splitting import split


@dataclass
class Job:
    """The circumstances of a run, whatever it trains."""

    budget: Budget
    seed: int
    team: Team
    checkpoint: Checkpoint | None
    progress: bool
    recurring: bool | None  # None if the checkpoint does not say: that run merged no copies
    accumulate: int = 1
    callback: Callable[[History], object] | None = None
    sketch: Tensor | None = None  # of a Dataset, for the checkpoint
    best_step: int = 0  # whose weights the run has left in the model

    def __post_init__(self) -> None:
        require_count("accumulate", self.accumulate)

    @property
    def found(self) -> dict[str, Any] | None:
        """The state of the run that this one resumes."""
        return self.checkpoint.found if self.checkpoint else None

    @contextmanager
    def guarding(self, model: ScoreModel) -> Iterator[None]:
        """Leave the model as it was on any error, unless that only cuts a sound run short."""
        before = Snapshot(model)
        try:
            yield
        except DivergedError as error:
            if self.best_step:
                error.best = weights_of(model)
                error.add_note(
                    f"The model is as it was. model.load_state_dict(error.best) gives it the "
                    f"weights of step {self.best_step}."
                )
            before.restore()
            raise
        except BaseException:
            if not self.best_step:
                before.restore()
            raise

    def rows(self, model: ScoreModel, data: Any, condition: Any, weights: Any = None) -> AnyRows:
        """The training data, checked. A run that resumes treats repeats as it did at first."""
        if self.found and (earlier := self.found.get("recurring")) != self.recurring:
            if earlier is not None:
                self._refuse(f"it has recurring={earlier}")
            self.recurring = None
        recurring = self.recurring is not False
        return as_training_rows(model, "data", data, condition, weights, recurring=recurring)

    def _refuse(self, reason: str) -> None:
        assert self.checkpoint is not None
        raise ValueError(
            f"{self.checkpoint.path} is from another run: {reason}. It is left as it is; give "
            "checkpoint= another folder"
        )

    def prepare(
        self, model: ScoreModel, rows: AnyRows, validation: Any, device: torch.device | str | None
    ) -> tuple[AnyRows, Rows | None]:
        """Split the rows, move the model, and give it any weights from the checkpoint."""
        train, held_out = split(model, rows, validation, self.seed)
        if self.checkpoint:
            self.checkpoint.resume(digest(train.evidence()) + digest(_evidence(held_out, train)))
            if isinstance(train, StreamedRows) and train.source.is_dataset:
                self.sketch, earlier = sketch(train), (self.found or {}).get("sketch")
                if earlier is not None and differ(earlier, self.sketch):
                    self._refuse("its data differs from this one's")
        if device is None:
            device = self.team.device if model.device.type == "cpu" else model.device
        model.to(device)
        return train, held_out


def join(
    model: ScoreModel, trained: str, seed: int | None, checkpoint: Checkpoint | PathLike | None
) -> tuple[int, Team, Checkpoint | None]:
    """The seed that all processes share, their team, and the checkpoint, opened."""
    team, found = launched_team(), None
    if checkpoint is not None:
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        checkpoint.open(model, trained)
        found = checkpoint.found
    if seed is None and found:
        seed = found["seed"]
    if len({*team.gather(found and found["step"])}) > 1:
        raise ValueError("the processes see different checkpoints; give a folder that all share")
    return team.common_seed(seed), team, checkpoint


def _evidence(held_out: Rows | None, train: AnyRows) -> Any:
    """Held-out rows, unless they come from a source that may give new ones each time."""
    return held_out.evidence() if held_out is not None and isinstance(train, Rows) else ()

"""What every kind of training does before its first step: agree, split, and resume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..manifolds.checks import require_count
from ..model import ScoreModel
from ..storage import PathLike
from ..team import Team, launched_team
from .budget import Budget
from .checkpoint import Checkpoint, digest
from .history import History
from .rows import AnyRows, Rows, split


@dataclass
class Job:
    """The circumstances of a run, whatever it trains."""

    budget: Budget
    seed: int
    team: Team
    checkpoint: Checkpoint | None
    progress: bool
    accumulate: int = 1
    callback: Callable[[History], object] | None = None

    def __post_init__(self) -> None:
        require_count("accumulate", self.accumulate)

    @property
    def found(self) -> dict[str, Any] | None:
        """The state of the run that this one resumes."""
        return self.checkpoint.found if self.checkpoint else None

    def prepare(
        self, model: ScoreModel, rows: AnyRows, validation: Any, device: torch.device | str | None
    ) -> tuple[AnyRows, Rows | None]:
        """Split the rows, move the model, and give it any weights from the checkpoint."""
        train, held_out = split(model, rows, validation, self.seed)
        if self.checkpoint:
            self.checkpoint.resume(digest(train.evidence()) + digest(_evidence(held_out, train)))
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

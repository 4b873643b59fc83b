"""How long a run may last."""

import math
import time
from dataclasses import dataclass

from ..manifolds.checks import require_count, require_length

_FEWEST_TIMED_STEPS = 10  # so that a model never comes back untrained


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
        return cls(
            math.inf if steps is None else require_count("steps", steps),
            math.inf if seconds is None else require_length("seconds", seconds),
            steps is None and seconds is None,
            time.perf_counter(),
        )

    def elapsed(self) -> float:
        return time.perf_counter() - self.called

    def spent(self, step: int) -> float:
        """The share that is gone, of whichever limit is nearer."""
        time_share = (self.elapsed() - self.set_up) / max(self.seconds - self.set_up, 1e-9)
        return min(1.0, max(step / self.steps, min(time_share, step / _FEWEST_TIMED_STEPS)))

"""Guiding a prior that follows the data.

Such a prior has already settled each region's share, which the short flow after it cannot change.
"""

import torch
from torch import Tensor

from ..noise import Noise
from ..sde import Process
from ..tensors import per_row
from .guidance import Steering

_PROPOSALS = 32


def guided_start(
    process: Process,
    n: int,
    noise: Noise,
    condition: Tensor | None,
    strength: float,
    steering: Steering | None,
) -> Tensor:
    """Draws of the prior, leaning as guidance asks: by Metropolis steps to fresh draws."""
    if not process.follows_data or (strength == 1 and steering is None):
        return process.sample_prior(n, noise, condition)
    pooled = None
    if condition is not None:
        pooled = torch.cat([torch.zeros_like(condition), torch.ones_like(condition[:, :1])], 1)
    # Proposals come from the broader law, so that nothing that is wanted is out of their reach.
    source, power = (pooled, strength) if strength < 1 else (condition, strength - 1)

    def propose() -> tuple[Tensor, Tensor]:
        x = process.sample_prior(n, noise, source)
        odds = steering.log_odds(x) if steering else x.new_zeros(n)
        if power:
            odds += power * (
                process.prior_log_prob(x, condition) - process.prior_log_prob(x, pooled)
            )
        return x, odds.nan_to_num(-torch.inf)

    x, odds = propose()
    for _ in range(_PROPOSALS):
        other, other_odds = propose()
        taken = noise.uniform(n).log() < other_odds - odds
        x, odds = other.where(per_row(taken, x), x), other_odds.where(taken, odds)
    return x

"""Whether points that are close in their coordinates are close within the domain too."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .rows import per_row, row_lengths

if TYPE_CHECKING:
    from .domain import Domain

_SHOTS = 4
_HIT = 1e-3  # of the distance between the two points


def linked(domain: "Domain", x: Tensor, y: Tensor) -> Tensor:
    """For rows that are near each other, whether a short path leads from each `x` to its `y`.

    Aiming again from where a geodesic lands closes in on `y`, unless a wall or a gap lies between.
    """
    enough = _HIT * row_lengths(y - x) + 8 * torch.finfo(x.dtype).eps * row_lengths(y)
    state, rows = domain.locate(x), torch.arange(len(x), device=x.device)
    for _ in range(_SHOTS):
        if len(rows):
            chord = y[rows] - state.x
            aim = domain.tangent_at(state, chord)
            # Going the chord's whole length carries a shot over a sharp edge.
            stretch = (row_lengths(chord) / row_lengths(aim)).nan_to_num(1).clamp(max=3)
            state = domain.move(state, per_row(stretch, aim) * aim).state
            short = (row_lengths(y[rows] - state.x) > enough[rows]).nonzero()[:, 0]
            state, rows = state.select(short), rows[short]
    return torch.ones_like(enough, dtype=torch.bool).index_fill(0, rows, False)

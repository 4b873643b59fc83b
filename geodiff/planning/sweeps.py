"""A check of whole segments that cannot step over an obstacle, however thin."""

from collections.abc import Callable

import torch
from torch import Tensor

_SHORTEST = 16  # slacks; a piece this short that is still in doubt counts as a collision


def segments_are_free(
    paths: Tensor,
    gaps: Callable[[Tensor], Tensor],
    travel: Callable[[Tensor], Tensor],
    slack: float,
    most: int,
) -> Tensor:
    """For each path, whether all `gaps` stay above `slack`, judging `most` pieces at a time.

    A gap changes along a piece by no more than its `travel`. So the piece is free if the gaps at
    its ends add up to more than that, and otherwise it is halved.
    """
    count, waypoints, joints = paths.shape
    room = (gaps(paths.flatten(0, 1)) - slack).unflatten(0, (count, waypoints))
    # Faults are counted, because indexing by a mask would wait for a GPU.
    faults = (~(room >= 0).flatten(1).all(1)).long()
    ends = torch.cat([paths, room], 2)
    owners = torch.arange(count, device=paths.device).repeat_interleave(waypoints - 1)
    pending = [(owners, ends[:, :-1].flatten(0, 1), ends[:, 1:].flatten(0, 1))]
    while pending:
        owners, first, last = pending.pop()
        reach = travel(last[:, :joints] - first[:, :joints])
        doubts = reach * (first[:, joints:] + last[:, joints:] < reach)
        longest = doubts.amax(1)
        faults.index_add_(0, owners, ((longest > 0) & (longest < _SHORTEST * slack)).long())
        rows = ((longest > 0) & (faults[owners] == 0)).nonzero()[:, 0]
        for chunk in rows.split(most) if len(rows) else ():
            own, before, after = owners[chunk], first[chunk], last[chunk]
            q = (before[:, :joints] + after[:, :joints]) / 2
            middle = torch.cat([q, gaps(q) - slack], 1)
            faults.index_add_(0, own, (~(middle[:, joints:] >= 0).all(1)).long())
            pending.append((own.repeat(2), torch.cat([before, middle]), torch.cat([middle, after])))
    return faults == 0

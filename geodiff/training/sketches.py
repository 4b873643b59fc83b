"""Telling one `Dataset` from another where each reading gives new versions of the items."""

import torch
from scipy import special
from torch import Tensor

from ..noise import Noise
from .rows import StreamedRows

_ITEMS, _READS = 32, 1024
_FALSE_ALARMS = 1e-9  # for each statistic
_ROUNDING = 1e-4  # relative; another machine may round a statistic otherwise


def sketch(rows: StreamedRows) -> Tensor:
    """A few statistics of some items, read again and again: (readings, items, statistics)."""
    with torch.random.fork_rng([]):  # so that the run draws what it would without this
        readings = (rows.some(_ITEMS) for _ in range(_READS // min(_ITEMS, len(rows))))
        return torch.stack([_statistics(each.points, each.conditions) for each in readings])


def _statistics(*parts: Tensor | None) -> Tensor:
    found = []
    for values in (part.reshape(len(part), -1).double() for part in parts if part is not None):
        pattern = Noise.seeded(0).uniform(values.shape[1])
        spread, mean = torch.std_mean(values, 1, correction=0)
        steps = (values - values.roll(1, 1)).abs().mean(1)
        found += [mean, spread, steps, ((values - mean[:, None]) * pattern).mean(1)]
    return torch.stack(found, 1)


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether items vary more between two sketches than within them (analysis of variance).

    If the readings are exchangeable, each item's score has mean 1 and a lighter tail than chi^2.
    """
    both = torch.cat([first, second])
    floor = _ROUNDING * both.abs().amax((0, 2), keepdim=True)[0]
    between = (first.mean(0) - second.mean(0)).square() * len(first) / 2
    scores = (between / (both.var(0) + floor**2)).nan_to_num(0)
    return bool(scores.sum(0).max() > special.chdtri(len(scores), _FALSE_ALARMS))

"""Finding the region that some constraints leave, and a way to draw from it by rejection."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .domain import Domain
from .layout import FreeVectors, Vectors
from .region import uniform_between
from .rows import per_row
from .survey import Survey
from .tracing import pull_back

Propose = Callable[[int, torch.Generator | None], Tensor]

_SCOUTS, _TRIALS = 2**13, 2**20
_SCALES = range(-6, 11)  # powers of ten at which flat space is searched
_FURTHEST = 1e9
_AMPLE_SHARE, _LEAST_SHARE = 0.05, 1e-3


class Enclosure(NamedTuple):
    """`propose` is uniform on a set of which the region is `share`; `points` lie in the region."""

    bounds: tuple[Tensor, Tensor]
    propose: Propose
    share: float
    volume: float
    points: Tensor


def enclose(base: Domain, values: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Enclosure:
    """The enclosure of the points of `base` at which no value is above 0."""
    generator = torch.Generator().manual_seed(0)
    seeds = _descend(base, values, _scouts(base, generator).to(dtype))
    if not len(seeds):
        raise ValueError(
            f"the region is empty: no point of {base!r} was found at which every constraint is at "
            "most 0. If there are some, take a tight Box about them as the base"
        )

    def trial(propose: Propose, room: float, low: Tensor, high: Tensor) -> Enclosure:
        x = torch.cat([propose(_SCOUTS * 8, generator) for _ in range(_TRIALS // _SCOUTS // 8)])
        x = x[(values(x) <= 0).all(1)]
        share = len(x) / _TRIALS
        return Enclosure((low, high), propose, share, share * room, x)

    low, high = seeds.double().aminmax(dim=0)
    found = None
    if base.compact:
        found = trial(partial(_on_base, base), base.volume, low, high)
    # Widen a box about the seeds until the region keeps clear of its sides.
    while found is None or found.share < _AMPLE_SHARE:
        if not base.compact and not torch.stack([low, high]).abs().max() < _FURTHEST:
            raise ValueError("the region is unbounded; take a Box as the base, or add a constraint")
        widths = (high - low).clamp(min=1e-30)
        margin = 0.1 * (widths if base.dim == widths.numel() else widths.max())
        within = _within(base, low - margin, high + margin)
        if within is None:
            break
        found = trial(*within, low - margin, high + margin)
        x = found.points.double()
        if not len(x) or ((x > low - margin / 2) & (x < high + margin / 2)).all():
            break
        low, high = low.minimum(x.amin(0) - 3 * margin), high.maximum(x.amax(0) + 3 * margin)
        found = None
    if found is None or found.share < _LEAST_SHARE:
        raise ValueError(
            f"the region is empty, or under {_LEAST_SHARE:g} of the part of {base!r} about it, "
            "which is too little to draw from; take a tighter base, such as a Ball or a Polytope"
        )
    if dtype != torch.float64 and (high + low).abs().max() > 2000 * (high - low).max():
        raise ValueError(
            "the region is too small for its distance from 0; give dtype=torch.float64"
        )
    return found._replace(points=torch.cat([seeds[:512], found.points[:64].to(seeds)]))


def _scouts(base: Domain, generator: torch.Generator) -> Tensor:
    if base.compact:
        return base.sample_uniform(_SCOUTS, generator=generator)
    if not isinstance(base.layout, FreeVectors):
        raise ValueError(
            f"the base must be compact or Euclidean, and {base!r} is neither; "
            "in a Product, a Box can stand for a flat factor"
        )
    shape = (_SCOUTS // len(_SCALES), *base.shape)
    return torch.cat([10.0**power * torch.randn(shape, generator=generator) for power in _SCALES])


def _descend(base: Domain, values: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The points that are inside, or that Newton's method brings just inside."""
    found = []
    longest = base.length_scale if base.compact else torch.inf
    for _ in range(150):
        excess, gradient = pull_back(lambda x: values(x).amax(1), x)
        found.append(x[excess <= 0])
        normal = base.raise_gradient(x, gradient)
        slope = base.norm(x, normal)
        step = per_row((1.05 * excess / slope).clamp(max=longest) / slope, x).to(x) * normal
        going = (excess > 0) & step.flatten(1).isfinite().all(1)
        if not going.any():
            break
        x = base.exp(x[going], -step[going])
    return torch.cat(found[::-1])


def _within(base: Domain, low: Tensor, high: Tensor) -> tuple[Propose, float] | None:
    """A uniform draw from about the part of `base` within a box, and that part's volume."""
    if base.dim < low.numel():
        survey = base._survey_within(low.flatten().float(), high.flatten().float())
        if survey is None:
            return None
        return partial(_on_survey, survey, base.shape), survey.area
    if not isinstance(base.layout, Vectors) or not base._has_ambient_metric:
        return None
    if not base.compact:
        return partial(uniform_between, low, high), float((high - low).prod())
    probes = uniform_between(low, high, 2**18, torch.Generator().manual_seed(0))
    share = float(base.contains(probes, tolerance=0).double().mean())
    propose = partial(_in_box, base, low, high, share)
    return (propose, share * float((high - low).prod())) if share > _LEAST_SHARE else None


def _on_base(base: Domain, n: int, generator: torch.Generator | None) -> Tensor:
    return base.sample_uniform(n, generator=generator)


def _on_survey(
    survey: Survey, shape: tuple[int, ...], n: int, generator: torch.Generator | None
) -> Tensor:
    return survey.sample(n, generator).view(n, *shape)


def _in_box(
    base: Domain, low: Tensor, high: Tensor, share: float, n: int, generator: torch.Generator | None
) -> Tensor:
    x = uniform_between(low, high, int(1.2 * n / share) + 64, generator)
    return x[base.contains(x, tolerance=0)][:n]

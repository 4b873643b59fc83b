"""A region of the plane with straight edges, and holes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .all_pairs import Neighbours
from .billiards import SteppedBilliard
from .checks import as_floats, require_finite
from .devices import Constants
from .domain import State
from .euclidean import Euclidean
from .region import uniform_between
from .rows import rows_last

_NEAR_EDGES = 24  # with more, a tree finds the ones that matter to a point
_MOST_PIECES = 2**17
_CHUNK = 2**15


class _Edges(NamedTuple):
    """For each point (or for all at once), some edges. The region lies on their left."""

    starts: Tensor
    headings: Tensor
    lengths: Tensor

    def parts(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Of vectors (rows, edges or 1, 2): along each edge, and inward from it."""
        (x, y), (cos, sin) = v.unbind(-1), self.headings.unbind(-1)
        return x * cos + y * sin, y * cos - x * sin

    def place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.parts((x if len(self.starts) > 1 else rows_last(x))[:, None] - self.starts)

    def normals(self, rows: int) -> Tensor:
        return -_left(self.headings).expand(rows, -1, -1)


class Polygon(SteppedBilliard):
    """The inside of the ring `vertices`, (n, 2), less the insides of the rings `holes`.

    A ring may run either way, and may repeat its first vertex at its end.
    """

    name = "Polygon"

    def __init__(self, vertices: Any, holes: Sequence[Any] = ()) -> None:
        rings = [_ring(ring, hole=place > 0) for place, ring in enumerate([vertices, *holes])]
        starts, ends = torch.cat(rings), torch.cat([ring.roll(-1, 0) for ring in rings])
        super().__init__(Euclidean(2), (rings[0].amin(0), rings[0].amax(0)), sum(map(_area, rings)))
        self.rings, self._middles, self._piece = rings, None, 0.0
        lengths = (ends - starts).norm(dim=1)
        if len(starts) > _NEAR_EDGES:
            short = min(float(lengths.mean()) / 2, 4 * float(lengths.quantile(0.02)))
            self._piece = max(short, float(lengths.sum()) / _MOST_PIECES)
            starts, ends = _cut(starts, ends, (lengths / self._piece).ceil().long())
            self._middles = Neighbours((starts + ends) / 2)
        lengths = (ends - starts).norm(dim=1)
        self._edges = Constants(starts, (ends - starts) / lengths[:, None], lengths)
        self._require_simple(starts, ends)

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._require_rows(x)
        distances, edges, known = self._distances(x)
        if self._middles is not None:
            # An edge recedes as it is about to drop out of the list, so that nothing jumps.
            distances = distances / (1 - (distances / known[:, None]).clamp(0, 0.999) ** 4)
        return distances, edges.normals(len(x))

    def clearance(self, x: Tensor) -> Tensor:
        x = as_floats(x)
        rows = x.reshape(-1, 2).split(_CHUNK)
        return torch.cat([self._distances(each)[0].amin(1) for each in rows]).view(x.shape[:-1])

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        low, high = self.bounds
        share = self.volume / float((high - low).prod())
        return self._by_rejection(lambda n: uniform_between(low, high, n, generator), share, n)

    def settings(self) -> dict[str, Any]:
        return {"vertices": self.rings[0].tolist(), "holes": [r.tolist() for r in self.rings[1:]]}

    def __repr__(self) -> str:
        return f"Polygon({len(self.rings[0])} vertices, {len(self.rings) - 1} holes)"

    def in_units(self, shift: Tensor, scale: Tensor) -> "Polygon":
        outline, *holes = ((ring - shift) / scale for ring in self.rings)
        return Polygon(outline, holes)

    def _near(self, x: Tensor) -> tuple[_Edges, Tensor]:
        """The edges near each point, and a radius about it within which there is no other."""
        if self._middles is None:
            every = _Edges(*(each[None] for each in self._edges.like(x)))
            return every, x.new_full((len(x),), math.inf)
        found = self._middles.nearest(x.nan_to_num(0, 0, 0), _NEAR_EDGES)[1]
        edges = _Edges(*(each[found] for each in self._edges.like(x)))
        last = edges.starts[:, -1] + edges.headings[:, -1] * edges.lengths[:, -1:] / 2
        return edges, ((x - last).norm(dim=1) - self._piece / 2).clamp(min=self._piece / 4)

    def _distances(self, x: Tensor) -> tuple[Tensor, _Edges, Tensor]:
        """To the near edges. For a point outside, that to the nearest is negative."""
        edges, known = self._near(x)
        along, depth = edges.place(x)
        past = along - along.clamp(min=0).minimum(edges.lengths)
        distances = (past**2 + depth**2 + (1e-12 * self._reach) ** 2).sqrt()
        # Of two edges that tie at a vertex, the one that the point faces tells its side.
        ranks = distances.detach().sub(depth.detach().abs(), alpha=1e-9)
        behind = (ranks == ranks.amin(1, keepdim=True)) & (depth < 0)
        return distances.addcmul(distances, behind, value=-2), edges, known

    def _free_radius(self, x: Tensor) -> Tensor:
        distances, _, known = self._distances(x)
        return distances.amin(1).minimum(known)

    def _first_hit(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        edges, known = self._near(state.x)
        along, depth = edges.place(state.x)
        drift, rise = edges.parts(v[:, None])
        slack, shares = 1e-13 * self._reach, depth.clamp(min=0) / -rise
        place = along + shares * drift
        meets = (rise < 0) & (depth > -slack) & (place > -slack) & (place < edges.lengths + slack)
        share, edge = shares.where(meets, math.inf).min(1)
        sure = (known / v.norm(dim=1)).nan_to_num(1).clamp(max=1)
        normal = edges.normals(len(v))[torch.arange(len(v), device=v.device), edge]
        return share.minimum(sure), normal * (share <= sure)[:, None]

    def _require_simple(self, starts: Tensor, ends: Tensor) -> None:
        for own_starts, own_ends in zip(starts.split(_CHUNK), ends.split(_CHUNK), strict=True):
            edges, slack = self._near((own_starts + own_ends) / 2)[0], 1e-12 * self._reach
            (first, before), (last, after) = edges.place(own_starts), edges.place(own_ends)
            place = first + (last - first) * before / (before - after)
            cuts = (before.minimum(after) < -slack) & (before.maximum(after) > slack)
            crossed = (cuts & (place > -slack) & (place < edges.lengths + slack)).any(1)
            if crossed.any():
                raise ValueError(
                    f"the Polygon's edges cross near {own_starts[crossed][0].tolist()}"
                )
        probes = torch.stack(
            [ring[:2].mean(0) + 1e-6 * _left(ring[1] - ring[0]) for ring in self.rings]
        )
        windings = torch.stack([_winding(ring, probes) for ring in self.rings]).sum(0)
        for number, turns in enumerate(windings.tolist()):
            if round(turns) != 1:
                where = "outside the outline or in another hole"
                raise ValueError(
                    f"hole {number - 1} lies {where}" if number else "a hole is too large"
                )


def _ring(vertices: Any, hole: bool) -> Tensor:
    """Distinct vertices, running with the region on their left."""
    ring = require_finite("a Polygon's vertices", vertices)
    if ring.ndim != 2 or ring.shape[1] != 2:
        raise ValueError(
            f"a ring of a Polygon needs shape (n, 2), got {tuple(ring.shape)}"
            + "; holes= is a list of rings" * hole
        )
    ring = ring[(ring != ring.roll(-1, 0)).any(1)]
    if len(ring) < 3 or _area(ring) == 0:
        raise ValueError("a ring of the Polygon is empty: it encloses no area, or its edges cross")
    return ring.flip(0) if (_area(ring) > 0) == hole else ring


def _left(v: Tensor) -> Tensor:
    return torch.stack([-v[..., 1], v[..., 0]], -1)


def _area(ring: Tensor) -> float:
    offsets = ring - ring[0]
    return float((_left(offsets) * offsets.roll(-1, 0)).sum()) / 2


def _winding(ring: Tensor, points: Tensor) -> Tensor:
    rays = torch.view_as_complex((ring - points[:, None]).contiguous())
    return (rays.roll(-1, 1) / rays).angle().sum(1) / (2 * math.pi)


def _cut(starts: Tensor, ends: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    edge = torch.arange(len(counts)).repeat_interleave(counts)
    place = (torch.arange(len(edge)) - (counts.cumsum(0) - counts)[edge]).double()
    first, second = (((place + step) / counts[edge])[:, None] for step in (0, 1))
    return starts[edge].lerp(ends[edge], first), starts[edge].lerp(ends[edge], second)

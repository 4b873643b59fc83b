"""A region given by inequalities, on any base."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from . import enclosure
from .billiards import SteppedBilliard
from .checks import as_floats, require_length
from .devices import Constants, looks, rows_to_visit
from .domain import Domain, State
from .following import following
from .layout import Angles, FreeVectors, mask_of
from .region import Region
from .rows import per_row, rows_last, runs
from .torus import wrap
from .tracing import pull_back

Constraint = Callable[[Tensor], Tensor]

_RESOLUTION, _CERTIFIED_RESOLUTION = 0.01, 2e-5  # length scales
_PROBES_AT_ONCE, _MOST_PROBES = 2**15, 256  # in all, and for one path
_BLIND_PROBES = 64  # for one path, where its length is not read
_MOST_POINTS = 2**20  # in one call of the constraints
_SECTIONS = 24


class Constrained(SteppedBilliard):
    """The points of `base` at which every constraint is at most 0.

    Args:
        base: A compact domain, or `Euclidean` if the constraints enclose a bounded part of it.
        constraint: A function, or a list of them, from points (n, *shape) to values (n,) or
            (n, m), in torch's operations. It need not be a distance, but its gradient must not
            vanish on its wall. Walls that meet in a corner do best as separate values.
        lipschitz: A bound on how fast any value changes with distance. With it, a path cannot
            step over a wall, however thin.
        resolution: Without that bound, a path is tested at intervals of this length, and may step
            over a thinner wall. The default is a hundredth of `length_scale`.
        dtype: Of the points that `constraint` is given. The default is the base's.
    """

    name = "Constrained"
    _traced_in = None
    _costly = True

    def __init__(
        self,
        base: Domain,
        constraint: Constraint | Sequence[Constraint],
        *,
        lipschitz: float | None = None,
        resolution: float | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(base, Domain):
            raise TypeError(f"base must be a Domain, such as Euclidean(2); got {base!r}")
        functions = [*map(following, [constraint] if callable(constraint) else constraint)]
        dtype = dtype or base.dtype

        angles = mask_of(base.layout, Angles).view(base.shape)
        values = partial(_values, functions, dtype, Constants(angles) if angles.any() else None)
        found = enclosure.enclose(base, values, dtype)
        layout = None if isinstance(base.layout, FreeVectors) else base.layout
        super().__init__(base, found.bounds, found.volume, layout=layout)
        self.values, self.dtype, self._enclosure = values, dtype, found
        self._stretches = getattr(base, "_stretches", True)
        # What rounding a point can add to each value.
        slopes = self._gradients(found.points.to(dtype))[1].flatten(2).norm(dim=2)
        self._slack = Constants(2 * self._margin(dtype) * slopes.nanmedian(0).values)
        self.lipschitz = None if lipschitz is None else require_length("lipschitz", lipschitz)
        share = _RESOLUTION if lipschitz is None else _CERTIFIED_RESOLUTION
        default = max(share * self.length_scale, 2 * self._margin(dtype))
        self.resolution = require_length("resolution", resolution or default)
        self._require_smooth()

    def inside(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, *self.shape)
        within = self._excess(rows) <= 0
        if isinstance(self.base, Region):
            within &= self.base.inside(rows)
        return within.view(x.shape[: -self.ndim])

    def contains(self, x: Tensor, *, tolerance: float | None = None) -> Tensor:
        x = as_floats(x)
        low, high = self._corners.on(x.device)
        searched = ((x >= low) & (x <= high)).flatten(-self.ndim).all(-1) | self.base.compact
        return searched & super().contains(x, tolerance=tolerance)

    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A value over its slope is the distance to first order, which is all that a wall needs."""
        self._require_rows(x)
        values, gradients = self._gradients(x)
        normals = self._each_normal(self.locate(x), gradients)
        least = (1e-6 * values.detach() / self.length_scale) ** 2 + 1e-30
        slopes = ((normals * gradients).flatten(2).sum(2) + least).sqrt()
        distances = -(values + self._slack.like(values)[0]) / slopes
        gradients = gradients / per_row(slopes, gradients)
        if not isinstance(self.base, Region):
            return distances, gradients
        base_distances, base_gradients = self.base.walls(x)
        return torch.cat([distances, base_distances], 1), torch.cat([gradients, base_gradients], 1)

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        found = self._enclosure
        return self._by_rejection(lambda n: found.propose(n, generator), found.share, n)

    def settings(self) -> None:
        return None

    def __repr__(self) -> str:
        return f"Constrained({self.base!r}, ...)"

    def in_units(self, shift: Tensor, scale: Tensor) -> "Constrained | None":
        base = self.base.in_units(shift, scale)
        constraint = partial(_in_user_units, self.values, self._slack, Constants(shift, scale))
        return base and Constrained(
            base, constraint, lipschitz=self.lipschitz, resolution=self.resolution
        )

    def _require_smooth(self) -> None:
        """Where a path stops, the distance to a wall must be small; elsewhere it must not be."""
        generator = torch.Generator().manual_seed(0)
        state = self.locate(self.sample_uniform(512, generator=generator))
        v = self.random_tangent(state, torch.randn(state.x.shape, generator=generator).to(state.x))
        share = self._hit(state, v := v * self.length_scale)[0]
        stops = self.base.move(state, share * v).state.x[share.flatten() < 1]
        jumps = stops[self.clearance(stops) > 0.05 * self.length_scale]
        if len(jumps) > 5:
            raise ValueError(
                f"a constraint jumps near {jumps[0].tolist()}; it must cross 0 smoothly, "
                "and so be periodic in any angle"
            )
        if not self.clearance(state.x).median() > 0:
            raise ValueError("a constraint is flat at 0 inside; it must go below 0, with no relu")

    def _margin(self, like: Tensor | torch.dtype) -> float:
        return max(super()._margin(like), super()._margin(self.dtype))

    def _excess(self, x: Tensor) -> Tensor:
        values = self.values(x)
        return (values + self._slack.like(values)[0]).amax(1).nan_to_num(math.inf).to(x.dtype)

    def _gradients(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values = self.values(x)
        picks = torch.eye(values.shape[1], dtype=values.dtype, device=values.device)
        each = [pull_back(self.values, x, pick.expand_as(values))[1] for pick in picks]
        return values.to(x.dtype), rows_last(torch.stack(each, 1)).nan_to_num(0, 0, 0)

    def _misses_walls(self, start: Tensor, end: Tensor, distance: Tensor) -> Tensor:
        excess = self._excess(end)
        return (excess <= 0) & ((distance <= self.resolution) | (self._room(excess, distance) > 1))

    def _wall_gradient(self, x: Tensor) -> Tensor:
        return pull_back(self._excess, x)[1].nan_to_num(0, 0, 0)

    def _first_hit(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        share, gap = self._march(state, v)
        hit, wall = rows_to_visit(gap > 0), torch.zeros_like(v)
        if len(hit):
            state, v, start, gap = state.select(hit), v[hit], share[hit], gap[hit]
            for _ in range(3):
                gap = gap / _SECTIONS
                excess = self._probe(state, v, start, gap, _SECTIONS - 1)
                start = start + gap * (excess <= 0).cumprod(1).sum(1)
            beyond = self.base.move(state, per_row(start + gap, v) * v).state.x
            share[hit] = start
            wall[hit] = self._wall_gradient(beyond).where(per_row(gap > 0, v), 0)
        return share, wall

    def _march(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        """The share of `v` known to be free, and how much further a point is outside, or 0."""
        length = self.base.norm(state.x, v).nan_to_num(0, 0, 0).clamp(min=1e-30)
        finest, share, gaps = self.resolution / length, length * 0, length * 0
        rows = torch.arange(len(v), device=v.device)
        room = self._room(self._excess(state.x), length) if self.lipschitz else share.clone()
        # One long stride needs no look: the rows that it leaves short come back with the next pass.
        long_stride = not self.lipschitz and _BLIND_PROBES * self.resolution > self.length_scale / 2
        blind = long_stride and not looks(v)
        while len(rows):
            left, least = 1 - share[rows], finest[rows]
            counts = (left / room.maximum(least)).ceil()
            most = min(max(_PROBES_AT_ONCE // len(rows), 1), _MOST_PROBES)
            count = min(int(counts.max()), most) if looks(v) else _BLIND_PROBES
            gap = left / counts
            excess = self._probe(state.select(rows), v[rows], share[rows], gap, count)
            rooms = torch.cat([room[:, None], self._room(excess, length[rows, None])], 1)
            # Two points vouch for the stretch between them if their free balls meet.
            sure = (rooms[:, :-1] + rooms[:, 1:]).maximum(least[:, None]) >= 0.999 * gap[:, None]
            taken = (sure & (excess <= 0)).cumprod(1).sum(1, keepdim=True)
            ahead = taken.clamp(max=count - 1)
            blocked = (sure & (excess > 0)).gather(1, ahead)[:, 0]
            room, taken = rooms.gather(1, taken)[:, 0], taken[:, 0]
            arrived = taken >= counts
            share[rows] = (share[rows] + taken * gap).where(~arrived, 1)
            gaps[rows] = gap * (blocked & ~arrived)
            if blind:
                break
            going = (~(arrived | blocked)).nonzero()[:, 0]
            rows, room = rows[going], room[going]
        return share, gaps

    def _room(self, excess: Tensor, length: Tensor) -> Tensor:
        """The radius of the ball that is surely free, as a share of the path."""
        return (-excess).clamp(min=0) / (self.lipschitz or math.inf) / length

    def _probe(self, state: State, v: Tensor, start: Tensor, gap: Tensor, count: int) -> Tensor:
        """The excess at `count` points along each path, `gap` apart from `start` on."""
        if len(v) * count > _MOST_POINTS:
            parts = runs(len(v), _MOST_POINTS // count)
            return torch.cat(
                [self._probe(state.select(r), v[r], start[r], gap[r], count) for r in parts]
            )
        places = torch.arange(1, count + 1, dtype=v.dtype, device=v.device)
        shares = (start[:, None] + gap[:, None] * places).clamp(max=1)
        copies = torch.arange(len(v), device=v.device).repeat_interleave(count)
        steps = per_row(shares.flatten(), v) * v[copies]
        return self._excess(self.base.move(state.select(copies), steps).state.x).view(-1, count)


def _values(
    functions: list[Constraint], dtype: torch.dtype, angles: Constants | None, x: Tensor
) -> Tensor:
    x = (wrap(x).where(angles.on(x.device)[0], x) if angles else x).to(dtype).contiguous()
    try:
        each = [function(x) for function in functions]
    except RuntimeError as error:
        error.add_note(
            f"The constraint got points of shape {tuple(x.shape)}, in {dtype}, on {x.device}. "
            "Write a constant tensor A in it as A.to(x), or give Constrained dtype=."
        )
        raise
    if not all(isinstance(v, Tensor) and v.shape[:1] == x.shape[:1] for v in each):
        raise ValueError("a constraint must give a tensor with one row for each point")
    return torch.cat([v.reshape(len(x), math.prod(v.shape[1:])) for v in each], 1)


def _in_user_units(values: Constraint, slack: Constants, units: Constants, z: Tensor) -> Tensor:
    shift, scale = units.on(z.device)
    return values(shift + scale * z) + slack.like(z)[0]

"""Paths that reflect at every wall on their way."""

from abc import abstractmethod

import torch
from torch import Tensor

from .devices import looks
from .domain import Moved, State
from .region import Region
from .rows import per_row

_MOST_BOUNCES = 256  # a path that skims a curved wall for longer stops where it is


class Billiard(Region):
    """A region that follows a path from wall to wall, for the rows that may meet one."""

    _traced_in: torch.dtype | None = torch.float64  # so that no path slips between two walls
    _costly = False  # whether bouncing no row saves more than a GPU loses by a look

    @abstractmethod
    def _bounce(self, state: State, vectors: Tensor) -> tuple[State, Tensor]:
        """The ends of the billiard paths along the first of the stacked vectors, and all there."""

    def _misses_walls(self, start: Tensor, end: Tensor, distance: Tensor) -> Tensor:
        """A quick test, which may be false for a path that meets no wall."""
        return self._free_radius(start) > 1.001 * distance + 16 * self._margin(start)

    def _free_radius(self, x: Tensor) -> Tensor:
        return self.clearance(x)

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        given = torch.broadcast_tensors(state.x, v, *carried)
        start, *vectors = (each.reshape(-1, *self.shape).to(state.x.dtype) for each in given)
        chart = None if state.chart is None else state.chart.expand(given[0].shape[: -self.ndim])
        origin = State(start, None if chart is None else chart.flatten())
        follow = self._reflect_near if self._costly or looks(start) else self._reflect
        end, ends = follow(origin, vectors)
        velocity, *others = (each.view_as(given[0]) for each in ends)
        end_chart = None if end.chart is None or chart is None else end.chart.view_as(chart)
        return Moved(State(end.x.view_as(given[0]), end_chart), velocity, tuple(others))

    def _reflect_near(self, origin: State, vectors: list[Tensor]) -> tuple[State, list[Tensor]]:
        """`_reflect`, which is spared the rows that stay far from the walls."""
        end, velocity, rest = self.base.move(origin, *vectors)
        ends, distance = [velocity, *rest], self.base.norm(origin.x, vectors[0])
        near = (~self._misses_walls(origin.x, end.x, distance)).nonzero()[:, 0]
        if len(near):
            stop, own = self._reflect(origin.select(near), [each[near] for each in vectors])
            end.put(near, stop)
            ends = [every.index_put((near,), some) for every, some in zip(ends, own, strict=True)]
        return end, ends

    def _reflect(self, origin: State, vectors: list[Tensor]) -> tuple[State, list[Tensor]]:
        """`_bounce`, with ends that are still inside when they are rounded."""
        dtype = origin.x.dtype
        traced = self._traced_in or dtype
        start = State(origin.x.to(traced), origin.chart)
        end, ends = self._bounce(start, torch.stack(vectors).to(traced))
        end = State(end.x.to(dtype), end.chart)
        out = ~self.inside(end.x) & end.x.flatten(1).isfinite().all(1)
        if not looks(out):  # one push undoes rounding, except in the very tip of a corner
            push = self._way_in(end.x.detach(), 0).where(per_row(out, end.x), 0)
            pushed = self.base.move(end, push).state
            end = _either(out, _either(self.inside(pushed.x), pushed, origin), end)
        elif len(rows := out.nonzero()[:, 0]):
            pushed = self.locate(self.project(end.x[rows]))
            end.put(rows, _either(self.inside(pushed.x), pushed, origin.select(rows)))
        return end, [*ends.to(dtype)]


class SteppedBilliard(Billiard):
    """A region that says where a path first meets a wall."""

    @abstractmethod
    def _first_hit(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        """The share of `v` that each row may go, and the outward gradient of a wall met there.

        A row may stop short of any wall, with a gradient of 0, and is then asked again.
        """

    def _wall_gradient(self, x: Tensor) -> Tensor:
        """The gradient that `_first_hit` gives, as a function of the hit, up to a constant."""
        return torch.zeros_like(x)  # right for flat walls

    def _hit(self, state: State, v: Tensor) -> tuple[Tensor, Tensor]:
        """`_first_hit`, with implicit gradients: as the path changes, the hit stays on its wall."""
        with torch.no_grad():
            share, wall = self._first_hit(state, v)
        share = per_row(share, v)
        if not (state.x.requires_grad or v.requires_grad):
            return share, wall
        stop, _, (velocity,) = self.base.move(state, share * v, v)
        rate, overshoot = (
            per_row((wall * each).flatten(1).sum(1), v)
            for each in (velocity.detach(), stop.x - stop.x.detach())
        )
        hits = (share < 1) & (rate != 0)
        excess = overshoot / rate.where(hits, torch.inf)  # 0, but with a gradient
        gradient = self._wall_gradient((stop.x - excess * velocity).where(hits, stop.x.detach()))
        return share - excess, wall + (gradient - gradient.detach())

    def _bounce(self, state: State, vectors: Tensor) -> tuple[State, Tensor]:
        rows = torch.arange(len(state.x), device=state.x.device)
        end, ends = state.select(rows), vectors.clone()
        left = state.x.new_ones(len(rows), *[1] * self.ndim)
        for passes in range(1, _MOST_BOUNCES + 1):
            share, wall = self._hit(state, left * vectors[0])
            moved = self.base.move(state, share * left * vectors[0], *vectors)
            state, vectors, left = moved.state, torch.stack(moved.carried), left * (1 - share)
            if looks(left, passes) or passes == _MOST_BOUNCES:
                end.put(rows, state)
                ends[:, rows] = vectors
                hit = (left.flatten() > 0).nonzero()[:, 0]
                if not len(hit):
                    break
                state, vectors, wall = state.select(hit), vectors[:, hit], wall[hit]
                rows, left = rows[hit], left[hit]
            else:
                wall = wall.where(left > 0, 0)
            normal, axes = self._normals(state, wall), tuple(range(-self.ndim, 0))
            square = (normal * wall).sum(axes, keepdim=True)
            square = square.where(square > 1e-30, torch.inf)  # with no wall, nothing turns
            vectors = vectors - 2 * (vectors * wall).sum(axes, keepdim=True) / square * normal
        return end, ends


def _either(first_if: Tensor, first: State, second: State) -> State:
    x = first.x.where(per_row(first_if, first.x), second.x)
    if first.chart is None or second.chart is None:
        return State(x, second.chart)
    return State(x, first.chart.where(per_row(first_if, first.chart), second.chart))

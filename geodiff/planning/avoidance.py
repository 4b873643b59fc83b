"""Obstacles as a constraint on the denoised path, and the sampler that goes with it."""

from functools import partial

import torch
from torch import Tensor

from ..manifolds import State
from ..sampling import DDIM, Course, Dynamics, Projection
from ..sde import Process
from ..tensors import full_precision
from .arithmetic import matmul
from .curves import hats
from .scene import Scene

_STRETCHES, _POINTS_EACH, _WORST_STRETCHES = 36, 4, 16
_STIFFNESS, _DAMPING, _LAST_ITERATIONS = 2.5, 0.5, 6
# Lengths are shares of the scene's size. The room that is asked for shrinks with the noise, so that
# a path in a narrow gap stops bouncing between its sides.
_FIRST_ROOM, _LAST_ROOM, _ROOM_FOR_NOISE = 0.016, 0.0025, 1.5
# Both sides of a gap push a path into it, even if it is shut. So while the noise is large, and the
# route is being chosen, such a gap is an obstacle itself.
_WIDEST_BERTH, _BERTH_FOR_NOISE, _LEAST_BERTH = 0.06, 8.0, 0.02
_HEAT, _HEATED_ABOVE = 1.1, 0.35  # the second in standard deviations of the widest coefficient
_OPENING = 0.12  # over a whole path, at which the room may grow from that of an end


class Renewing(DDIM):
    """Adds wholly new noise to each estimate, at levels that are even in log sigma.

    What a constraint has mended then stays mended, and a path can still hop to another route. An
    estimate is a mean and has lost some spread, which more noise in the first steps makes up for.
    """

    def times(self, process: Process, steps: int, like: Tensor) -> Tensor:
        high, low = super().times(process, 2, like)[:2].log()
        levels = low.lerp(high, torch.linspace(1, 0, steps).to(like)).exp()
        return torch.cat([levels, like.new_zeros(1)])

    def _toward(
        self, dynamics: Dynamics, noisy: Tensor, clean: Tensor, t: Tensor, t_next: Tensor
    ) -> Tensor:
        heat = 1 + (_HEAT - 1) * (t_next > _HEATED_ABOVE)
        return clean + heat * t_next * dynamics.random_tangent(State(noisy))


class Avoidance(Projection):
    """Keeps the worst point in each of a path's worst stretches clear of a scene's obstacles.

    Args:
        weights: Of the two ends and the coefficients, for each waypoint.
        ends: The start and the goal.
        unit: Of the model, in the configuration's units.
    """

    def __init__(self, scene: Scene, weights: Tensor, ends: Tensor, unit: float) -> None:
        super().__init__(scene.clearance, stiffness=_STIFFNESS, iterations=1, damping=_DAMPING)
        shares = torch.linspace(0, 1, _STRETCHES * _POINTS_EACH + 2).to(weights)
        weights = matmul(hats(shares, len(weights)), weights)
        self.scene, self.ends, self.unit = scene, ends, unit
        self.weights, self.tangents = weights[1:-1], weights[2:] - weights[:-2]
        self.firsts = _POINTS_EACH * torch.arange(_STRETCHES, device=ends.device)
        # Beside an end that has little room, no path can have more.
        (first, last), opening = scene.clearance(ends), _OPENING * scene.size
        self.most_room = (first + opening * shares).minimum(last + opening * (1 - shares))[1:-1]

    def shift(self, course: Course, estimate: State, t: Tensor) -> Tensor | None:
        # The one wait for a GPU in a step. Knowing the noise level spares more work than it costs.
        sigma, least = torch.stack([t[0], course.process.time(0 * t[0])]).tolist()
        iterations = _LAST_ITERATIONS if sigma < 1.01 * least else self.iterations
        linearise = partial(self._linearise_at, sigma, course)
        return self._gauss_newton(course, estimate, t, linearise, iterations)

    def linearise(self, course: Course, state: State, t: Tensor) -> tuple[Tensor, Tensor]:
        return self._linearise_at(float(t[0]), course, state)

    def _linearise_at(self, sigma: float, course: Course, state: State) -> tuple[Tensor, Tensor]:
        z, count, scene = state.x, len(state.x), self.scene
        noise = sigma * self.unit / scene.span
        wanted = scene.size * min(_FIRST_ROOM, _LAST_ROOM + _ROOM_FOR_NOISE * noise)
        wanted = self.most_room.clamp(max=wanted)
        berth = scene.size * min(_WIDEST_BERTH, _BERTH_FOR_NOISE * noise - _LEAST_BERTH)

        whole = torch.cat([self.ends.expand(count, -1, -1), course.decode(z).to(self.ends)], 1)
        whole = whole.movedim(2, 0).contiguous()  # so that sums over the joints vectorise
        with full_precision(whole):
            points, along = whole @ self.weights.T, whole @ self.tangents.T
        room = scene.proximity.room(points.flatten(1).T, berth).view(count, -1) - wanted
        room, places = room.view(count, _STRETCHES, -1).min(2)
        places = (places + self.firsts).gather(1, room.topk(_WORST_STRETCHES, 1, False, False)[1])
        points, along = (
            each.gather(2, places.expand(len(each), -1, -1)) for each in (points, along)
        )
        depth, way = scene.proximity.escape(points.flatten(1).T, wanted[places].flatten(), berth)
        # Sliding along the path frees a point but not the path, which must step aside.
        way = way.T.view_as(along)
        way = way - along * (way * along).sum(0) / (along * along).sum(0).clamp(min=1e-30)
        weights = self.weights[:, 2:].index_select(0, places.flatten()).view(*places.shape, -1)
        slopes = torch.stack([weights * -each[..., None] for each in way], 3).flatten(2)
        return (depth.view_as(places) / self.unit).to(z), slopes.to(z)

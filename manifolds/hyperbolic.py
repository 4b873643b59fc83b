"""Hyperbolic space, in the Poincare ball."""

from typing import Any

import geoopt
import torch
from torch import Tensor

from .checks import promoted, require_count, require_length
from .domain import Domain, Moved, State
from .rows import dot, length

_EDGE = 1 - 1e-5  # of the radius; nearer the rim, float32 cannot tell distances


class PoincareBall(Domain):
    """Hyperbolic n-space of curvature -c, in the ball of radius 1 / sqrt(c).

    It computes in float64, since 1 - c |x|^2 loses digits toward the rim.

    Attributes:
        manifold: The same space in geoopt, for its Mobius operations.
    """

    name = "PoincareBall"

    def __init__(self, n: int, c: float = 1.0) -> None:
        self.c = require_length("c, which is minus the curvature of a PoincareBall,", c)
        n = require_count("the dimension of a PoincareBall", n)
        super().__init__((n,), n, torch.inf, length_scale=(c * max(n - 1, 1)) ** -0.5)
        curvature = torch.tensor(-c, dtype=torch.float64)
        self.manifold = geoopt.Stereographic(curvature).requires_grad_(False)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        return self._room(x.double())[..., 0] > 0

    def project(self, x: Tensor) -> Tensor:
        return (x * (_EDGE / self.c**0.5 / length(x.double())).clamp(max=1)).to(x.dtype)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        c, x, wide = self.c, state.x.double(), v.double()
        room, speed = self._room(x), c**0.5 * length(wide)
        y = wide * ((speed / room).tanh() / speed)
        # Mobius addition carries y from the origin to x, and its derivative carries tangents.
        across, squares = c * dot(x, y), c * dot(y, y)
        below = 1 + 2 * across + (1 - room) * squares
        end = (x * (1 + 2 * across + squares) + y * room) / below

        def carry(u: Tensor) -> Tensor:
            on_x, on_y = c * dot(x, u.double()), c * dot(y, u.double())
            of_x, of_y = on_y * (1 + 2 * across) - on_x * squares, on_x + on_y * (1 - room)
            turned = u + (x * of_x - y * of_y) * (2 / below)
            return (turned * ((1 - squares) / below)).to(u.dtype)

        return Moved(
            State(self.project(end).to(v.dtype)), carry(wide).to(v.dtype), (*map(carry, carried),)
        )

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = promoted(x, y)
        c, wide = self.c, x.double()
        chord, room = y.double() - wide, self._room(wide)
        squares = c * dot(chord, chord)
        offset = (chord * room - wide * squares) / (squares + room * self._room(y.double()))
        reach = (c**0.5 * length(offset)).clamp(max=1 - 1e-15)
        return (offset * (room * reach.atanh() / reach)).to(y.dtype)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        product = dot(u, u if v is None else v) / self._shrink(x) ** 2
        return product if keepdim else product[..., 0]

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return gradient * self._shrink(x) ** 2

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        return noise * self._shrink(state.x)

    def log_volume_element(self, x: Tensor) -> Tensor:
        return -self.dim * self._shrink(x).log()[..., 0]

    def settings(self) -> dict[str, Any]:
        return {"n": self.dim, "c": self.c}

    def _room(self, x: Tensor) -> Tensor:
        return 1 - self.c * dot(x, x)

    def _shrink(self, x: Tensor) -> Tensor:
        return (self._room(x.double()) / 2).to(x.dtype)

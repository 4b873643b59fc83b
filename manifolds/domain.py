"""`Domain`: what the training, sampling and likelihood loops need to know about a space."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import geoopt
import torch
from torch import Tensor

from .heat_kernel import HeatKernel
from .layout import Layout, Vectors


class State(NamedTuple):
    """Where a batch of walkers stands: coordinates, and what else the domain tracks (a chart)."""

    x: Tensor
    chart: Tensor | None = None

    def select(self, rows: Tensor) -> "State":
        return State(self.x[rows], None if self.chart is None else self.chart[rows])


class Moved(NamedTuple):
    """The end of a geodesic, with its velocity there and the vectors carried along it."""

    state: State
    velocity: Tensor
    carried: tuple[Tensor, ...]


class Domain(geoopt.Manifold):
    """A space that points live in. Points and tangents are tensors of shape (..., *shape).

    A subclass writes `project`, `to_tangent`, `move` and, if its volume is finite,
    `sample_uniform`. The metric is the ambient one unless it also overrides `inner`,
    `raise_gradient`, `random_tangent` and `log_volume_element`.

    Attributes:
        shape: The shape of one point.
        dim: The intrinsic dimension.
        volume: The total volume, or infinity.
        length_scale: 1 / sqrt(lambda_1), the distance at which noise starts to erase the
            domain's broadest feature. It is 1 where the volume is infinite.
        layout: What the coordinates mean, for default networks, actions, readers and plots.
        heat_kernel: The exact transition of Brownian motion, where one is known.
    """

    name = "Domain"
    reversible = False
    heat_kernel: HeatKernel | None = None

    def __init__(
        self,
        shape: tuple[int, ...],
        dim: int,
        volume: float = math.inf,
        *,
        length_scale: float = 1.0,
        layout: Layout | None = None,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.ndim = len(shape)
        self.dim = dim
        self.volume = volume
        self.length_scale = length_scale
        self.layout = layout or Vectors(self.shape)

    @abstractmethod
    def project(self, x: Tensor) -> Tensor:
        """The nearest point of the domain."""

    @abstractmethod
    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        """The orthogonal projection, in ambient coordinates, of `v` on the tangent space."""

    @abstractmethod
    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        """Follow the geodesic with velocity `v` for unit time, reflecting at any wall."""

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        """`n` points, uniform by volume, on the generator's device."""
        raise ValueError(f"{self!r} has no uniform law to draw from (its volume is {self.volume})")

    @property
    def compact(self) -> bool:
        return self.log_volume < math.inf

    @property
    def log_volume(self) -> float:
        """Overridden where the volume itself leaves the range of a float."""
        return math.log(self.volume)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        """Whether each point is within `tolerance` length scales of the domain."""
        gap = (self.project(x) - x).abs().flatten(-self.ndim).amax(-1)
        return gap <= tolerance * self.length_scale

    def locate(self, x: Tensor) -> State:
        """The state at the coordinates `x`."""
        return State(x)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The end of the geodesic from `x` with velocity `v`."""
        return self.move(self.locate(x), v).state.x

    def tangent_at(self, state: State, v: Tensor) -> Tensor:
        """`to_tangent`, to be overridden where the chart saves a search."""
        return self.to_tangent(state.x, v)

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        """Make a network's output a score that the domain allows: tangent, and along any wall."""
        return self.tangent_at(state, v)

    def tangent_frame(self, state: State) -> Tensor:
        """Tangents e_i, stacked in front, whose sum of e_i e_i^T is the tangent projection."""
        x = state.x
        axes = torch.eye(math.prod(self.shape), dtype=x.dtype, device=x.device)
        return torch.stack(
            [self.tangent_at(state, axis.view(self.shape).expand_as(x)) for axis in axes]
        )

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        """The metric at `x`."""
        product = u * (u if v is None else v)
        return product.sum(tuple(range(-self.ndim, 0)), keepdim=keepdim)

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The Riemannian gradient of a function with this gradient in ambient coordinates."""
        return self.to_tangent(x, gradient)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        """Turn standard normal ambient `noise` into a tangent that is standard in the metric."""
        return self.tangent_at(state, noise)

    def log_volume_element(self, x: Tensor) -> Tensor:
        """Log of the metric's volume over the volume that the ambient metric would give."""
        return x.new_zeros(x.shape[: -self.ndim])

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.settings().values()))})"

    # geoopt's names for the same geometry, so that its optimisers work on every domain.

    def projx(self, x: Tensor) -> Tensor:
        return self.project(x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self.to_tangent(x, u)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return self.raise_gradient(x, u)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self.exp(x, u)

    def expmap_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        moved = self.move(self.locate(x), u, v)
        return moved.state.x, moved.carried[0]

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.expmap_transp(x, self.logmap(x, y), v)[1]

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self.norm(x, self.logmap(x, y), keepdim=keepdim)

    retr = expmap
    retr_transp = expmap_transp

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        inside = bool(self.contains(x, tolerance=atol + rtol).all())
        return inside, None if inside else f"a point is off {self!r}"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        tangent = torch.allclose(self.to_tangent(x, u), u, atol=atol, rtol=rtol)
        return tangent, None if tangent else f"a vector is not tangent to {self!r}"


def require_count(name: str, value: Any) -> int:
    """`value` as a positive integer."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive whole number, got {value!r}")
    return int(value)

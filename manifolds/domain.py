"""`Domain`: what the training, sampling and likelihood loops need to know about a space."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import geoopt
import torch
from torch import Tensor

from . import mixing, survey, tracing
from .checks import promoted, require_count
from .following import follows_points
from .heat_kernel import HeatKernel
from .layout import Layout, Vectors
from .rows import laid_out_like, pick_rows

_MOST_COORDINATES = 2**26


class State(NamedTuple):
    """Where a batch of walkers stands: coordinates, and what else the domain tracks (a chart)."""

    x: Tensor
    chart: Tensor | None = None

    def select(self, rows: Tensor | slice) -> "State":
        return State(pick_rows(self.x, rows), None if self.chart is None else self.chart[rows])

    def put(self, rows: Tensor, other: "State") -> None:
        """Overwrite these rows, in place."""
        self.x[rows] = other.x
        if self.chart is not None and other.chart is not None:
            self.chart[rows] = other.chart


class Moved(NamedTuple):
    """The end of a geodesic, with its velocity there and the vectors carried along it."""

    state: State
    velocity: Tensor
    carried: tuple[Tensor, ...]


Reflection = Callable[["Domain", State, Tensor], State]
"""Where a walker ends that takes a step, which may run into a wall."""


class Domain(geoopt.Manifold):
    """A space that points live in. Points and tangents are tensors of shape (..., *shape).

    A closed surface in a few coordinates needs only `project`: the rest is derived or measured,
    and whatever is known in closed form may be written instead. The metric is the ambient one
    unless a subclass overrides `move`, `inner`, `raise_gradient`, `random_tangent` and
    `log_volume_element`.

    Methods work on the device of the points that they are given. A subclass's parameters and
    buffers follow the points there; any other constant must be written as `A.to(x)`.

    Attributes:
        shape: The shape of one point.
        dim: The intrinsic dimension.
        layout: What the coordinates mean, for default networks, actions, readers and plots.
        heat_kernel: The exact transition of Brownian motion, where one is known.
        dtype: The least precision that holds its points.
        rejoins: Whether a sampler may step off the domain and `rejoin` it, in place of following
            geodesics. That needs a smooth domain with no walls.
    """

    name = "Domain"
    reversible = False
    heat_kernel: HeatKernel | None = None
    dtype = torch.float32
    rejoins = False
    _projects_straight = False
    _why_no_logmap = (
        "no formula for its shortest paths is written. In a cost, use the chord x - y, "
        "which agrees with them nearby"
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if {"move", "project"} & {*vars(cls)} and "rejoins" not in vars(cls):  # another geometry
            cls.rejoins = False
        if not cls.__module__.startswith(f"{__package__}."):  # the library's place their own tables
            follows_points(cls)

    def __init__(
        self,
        shape: tuple[int, ...],
        dim: int,
        volume: float | None = None,
        *,
        length_scale: float | None = None,
        layout: Layout | None = None,
    ) -> None:
        super().__init__()
        if math.prod(shape) > _MOST_COORDINATES:
            raise ValueError(f"a point has up to {_MOST_COORDINATES} coordinates, not {shape}")
        self.shape = tuple(shape)
        self.ndim = len(shape)
        self.dim = require_count("dim", dim)
        if dim > math.prod(shape):
            raise ValueError(f"points of shape {self.shape} cannot have {dim} dimensions")
        if volume is not None:
            self.volume = volume
        if length_scale is not None:
            self.length_scale = length_scale
        self._scale_is_given = length_scale is not None
        self.layout = layout or Vectors(self.shape)

    @abstractmethod
    def project(self, x: Tensor) -> Tensor:
        """The nearest point of the domain."""

    def rejoin(self, x: Tensor) -> Tensor:
        """`project`, or anything quicker that agrees with it near the domain."""
        return self.project(x)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        """The orthogonal projection, in ambient coordinates, of `v` on the tangent space."""
        if not self._projects_straight:
            self._require_straight_projection(x.detach().reshape(-1, *self.shape)[:256])
        return tracing.pull_back(self.project, *torch.broadcast_tensors(x, v))[1]

    def _require_straight_projection(self, x: Tensor) -> None:
        """Only for the nearest point is the gradient of `project` the tangent projection."""
        x = self.project(x)
        x = x[x.flatten(1).isfinite().all(1)]
        u, v = torch.randn(2, *x.shape, generator=torch.Generator().manual_seed(0)).to(x)
        flat_u, flat_v = (tracing.pull_back(self.project, x, each)[1] for each in (u, v))
        skew = (flat_u * v - u * flat_v).flatten(1).sum(1).abs()
        if not (skew < 0.01 * x[:1].numel() ** 0.5).all():
            raise ValueError(
                f"the project of {self!r} does not find the nearest point, or its gradient is NaN. "
                "Write to_tangent too, or give the surface's equation to ZeroSet"
            )
        self._projects_straight = len(x) >= 16

    def move(self, state: State, v: Tensor, *carried: Tensor) -> Moved:
        """Follow the geodesic with velocity `v` for unit time, reflecting at any wall."""
        return self._trace(self.project, state.x, v, *carried)

    def _trace(self, project: tracing.Project, *given: Tensor) -> Moved:
        given = torch.broadcast_tensors(*given)
        rows = (each.reshape(-1, *self.shape) for each in given)
        traced = tracing.trace(project, self.to_tangent, self._longest_stride, *rows)
        end, velocity, *rest = (each.view(given[0].shape) for each in traced)
        return Moved(self.locate(end), velocity, tuple(rest))

    def sample_uniform(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        """`n` points, uniform by volume, on the generator's device."""
        if not self.compact or self._survey is None:
            raise ValueError(
                f"{self!r} has no uniform law to draw from (its volume is {self.volume}); "
                "a domain of finite volume may write sample_uniform"
            )
        return self._survey.sample(n, generator).view(n, *self.shape)

    @cached_property
    def volume(self) -> float:
        """The total volume, or infinity."""
        return math.inf if self._survey is None else self._survey.area

    @cached_property
    def length_scale(self) -> float:
        """The domain's size, or if that is infinite, the distance at which curvature tells."""
        return mixing.extent(self) / self.dim**0.5 if self.compact else 1.0

    @cached_property
    def mixing_length(self) -> float:
        """1 / sqrt(lambda_1), the distance at which noise starts to erase the broadest feature.

        It is the constructor's `length_scale` if one was given, and is measured otherwise.
        """
        return self.length_scale if self._scale_is_given else mixing.mixing_length(self)

    @cached_property
    def feature_size(self) -> float:
        """A length below which the domain looks flat, and which a walk's steps stay under."""
        if not self.compact:
            return self.length_scale
        return min(self.length_scale, mixing.bend_radius(self))

    @cached_property
    def _longest_stride(self) -> float:
        self._longest_stride = math.inf  # for the short steps that measure it
        return mixing.bend_radius(self) if self.compact else math.inf

    @cached_property
    def _survey(self) -> survey.Survey | None:
        """None unless this is a bounded surface, with the ambient metric, in a few coordinates."""
        size = math.prod(self.shape)
        if not self._can_be_surveyed:
            return None
        box = survey.bounding_box(lambda x: self.project(x.view(-1, *self.shape)).flatten(1), size)
        return None if box is None else self._survey_within(*box)

    def _survey_within(self, low: Tensor, high: Tensor) -> survey.Survey | None:
        return survey.Survey(self._nearest, self.dim, low, high) if self._can_be_surveyed else None

    @property
    def _can_be_surveyed(self) -> bool:
        few = self.dim < math.prod(self.shape) <= survey.MOST_COORDINATES
        return few and self._has_ambient_metric

    @property
    def _has_ambient_metric(self) -> bool:
        return type(self).inner is Domain.inner

    def _nearest(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        x = rows.view(-1, *self.shape)
        nearest = self.project(x)
        height = x - nearest - self.to_tangent(nearest, x - nearest)
        return nearest.flatten(1), height.flatten(1).norm(dim=1)

    @property
    def has_exact_kernel(self) -> bool:
        return self.heat_kernel is not None and self.heat_kernel.exact

    @property
    def has_logmap(self) -> bool:
        return type(self).logmap is not Domain.logmap

    @property
    def compact(self) -> bool:
        return self.log_volume < math.inf

    @cached_property
    def log_volume(self) -> float:
        """Set apart where the volume itself leaves the range of a float."""
        return math.log(self.volume)

    def contains(self, x: Tensor, *, tolerance: float = 1e-4) -> Tensor:
        """Whether each point is within `tolerance` length scales of the domain."""
        gap = (self.project(x) - x).abs().flatten(-self.ndim).amax(-1)
        rounding = 4 * torch.finfo(torch.float32).eps * x.abs().flatten(-self.ndim).amax(-1)
        return gap <= rounding.clamp(min=tolerance * self.length_scale)

    def beyond_walls(self, x: Tensor) -> Tensor:
        """Whether each point would belong but for a wall, so that its density is 0."""
        return x.new_zeros(x.shape[: -self.ndim], dtype=torch.bool)

    def standard_units(self) -> tuple[Tensor, Tensor]:
        """A shift and a scale that bring the domain near 0, about as wide in every coordinate."""
        zeros = torch.zeros(self.shape, dtype=torch.float64)
        return zeros, zeros + 1

    def in_units(self, shift: Tensor, scale: Tensor) -> "Domain | None":
        """The domain of (x - shift) / scale, if there is such a one."""
        return None

    def origin(self, *size: Any, dtype: Any = None, device: Any = None, seed: Any = None) -> Tensor:
        """Some point of the domain: if that is infinite, one at zero or the identity.

        Given a `size`, as for `random`, it fills a `geoopt.ManifoldTensor`. `seed` has no effect.
        """
        x = self._origin().to(device, dtype)
        if not size:
            return x
        return geoopt.ManifoldTensor(x.expand(self._full_shape(size)).clone(), manifold=self)

    def _origin(self) -> Tensor:
        if self.compact:
            return self.sample_uniform(1, generator=torch.Generator().manual_seed(0))[0]
        return self.project(torch.eye(*self.shape) if self.ndim == 2 else torch.zeros(self.shape))

    def locate(self, x: Tensor) -> State:
        """The state at the coordinates `x`."""
        return State(x)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The end of the geodesic from `x` with velocity `v`."""
        return laid_out_like(self.move(self.locate(x), v).state.x, x)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of the shortest geodesic from `x` to `y`, where it has a closed form."""
        raise NotImplementedError(
            f"{self!r} has no logmap, and so no dist or transp: {self._why_no_logmap}. To carry a "
            "vector along a given velocity, use transp_follow_expmap"
        )

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The geodesic distance. Its gradient is 0 where `x` is `y`."""
        x, y = self._as_points(x, y)
        return self.norm(x, self.logmap(x, y), keepdim=keepdim)

    def _as_points(self, *given: Any) -> list[Tensor]:
        points = promoted(*given)
        for each in points:
            self._assert_check_shape(each.shape, "a point")
        return points

    def _require_rows(self, x: Tensor) -> None:
        if x.ndim != self.ndim + 1:
            raise ValueError(
                f"this method takes rows, with one batch axis, and got shape {tuple(x.shape)}; "
                "use x.reshape(-1, *domain.shape)"
            )

    def walk(
        self,
        x: Tensor,
        sigma: Tensor | float,
        steps: int,
        *,
        reflection: Reflection | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The end of a geodesic random walk from `x`, of total variance sigma^2 a dimension."""
        state = self.locate(x)
        for _ in range(require_count("steps", steps)):
            noise = torch.randn(x.shape, generator=generator, dtype=x.dtype, device=x.device)
            v = sigma / steps**0.5 * self.random_tangent(state, noise)
            state = reflection(self, state, v) if reflection else self.move(state, v).state
        return laid_out_like(state.x, x)

    def tangent_at(self, state: State, v: Tensor) -> Tensor:
        """`to_tangent`, to be overridden where the chart saves a search."""
        return self.to_tangent(state.x, v)

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        """For rows, make a network's output an allowed score: tangent, and along any wall."""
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

    def norm(self, x: Tensor, u: Tensor, *, keepdim: bool = False) -> Tensor:
        """The length of `u` in the metric. At 0 it has the subgradient 0, as torch's norms do."""
        square = self.inner(x, u, keepdim=keepdim)
        if not square.requires_grad:
            return square.sqrt()
        zero = square == 0  # where the root's slope is infinite
        return square.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The Riemannian gradient of a function with this gradient in ambient coordinates."""
        return self.to_tangent(x, gradient)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        """Turn standard normal ambient `noise` into a tangent that is standard in the metric."""
        return self.tangent_at(state, noise)

    def log_volume_element(self, x: Tensor) -> Tensor:
        """Log of the metric's volume over the volume that the ambient metric would give."""
        return x.new_zeros(x.shape[: -self.ndim])

    def settings(self) -> dict[str, Any] | None:
        """The constructor's arguments as plain data and domains, or None where they hold code."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, (self.settings() or {}).values()))})"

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
        x, y, v = self._as_points(x, y, v)
        return self.transp_follow_expmap(x, self.logmap(x, y), v)

    def transp_follow_expmap(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.expmap_transp(x, u, v)[1]

    retr = expmap
    retr_transp = expmap_transp
    transp_follow_retr = transp_follow_expmap

    def random(self, *size: Any, dtype: Any = None, device: Any = None) -> Tensor:
        """Uniform points, or a wrapped normal about `origin` if the volume is infinite.

        As in geoopt, `size` ends in the shape of a point, and the result is a `ManifoldTensor`.
        """
        shape = self._full_shape(size or self.shape)
        if self.compact:
            x = self.sample_uniform(math.prod(shape[: -self.ndim])).reshape(shape)
        else:
            x = self.walk(self.origin().expand(shape), self.length_scale / self.dim**0.5, 1)
        return geoopt.ManifoldTensor(x.to(device, dtype), manifold=self)

    def _full_shape(self, size: tuple[Any, ...]) -> tuple[int, ...]:
        shape = tuple(geoopt.utils.size2shape(*size))
        self._assert_check_shape(shape, "size")
        return shape

    def _check_shape(self, shape: tuple[int, ...], name: str) -> tuple[bool, str | None]:
        if tuple(shape[-self.ndim :]) == self.shape:
            return True, None
        return False, f"{name} must end in the shape {self.shape} of {self!r}, got {tuple(shape)}"

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        inside = bool(self.contains(x, tolerance=atol + rtol).all())
        return inside, None if inside else f"a point is off {self!r}"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        # Rounding spreads over the coordinates, so it counts against the largest of them.
        gap, size = (v.abs().flatten(-self.ndim).amax(-1) for v in (self.to_tangent(x, u) - u, u))
        tangent = bool((gap <= atol + rtol * size).all())
        return tangent, None if tangent else f"a vector is not tangent to {self!r}"


def within(domain: Domain, x: Tensor, tolerance: float | None) -> Tensor:
    """`contains`, where None stands for the domain's own tolerance."""
    return domain.contains(x) if tolerance is None else domain.contains(x, tolerance=tolerance)


def precision_for(low: Tensor, high: Tensor) -> torch.dtype:
    """float32, unless a box is so far from 0 that rounding would show against its size."""
    far = torch.maximum(low.abs(), high.abs()) > 50 * (high - low).where(high > low, torch.inf)
    return torch.float64 if far.any() else torch.float32

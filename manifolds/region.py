"""`Region`: the part of a base domain that lies within walls, which reflect."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from .checks import as_floats
from .devices import Constants, rows_to_visit
from .domain import Domain, State, precision_for, within
from .layout import MOST_ANISOTROPY, Enclosed, FreeVectors, Layout
from .rejection import first_accepted
from .rows import per_row
from .small import times


class Region(Domain):
    """A subclass says where its walls are, and how a path reflects at them.

    Attributes:
        base: The domain without the walls.
        bounds: Opposite corners, in float64, of a box that holds the region.
    """

    _stretches = True  # whether `in_units` takes a different scale for each coordinate
    _convex = False
    _why_no_logmap = (
        "its shortest paths may bend round walls. For the path that ignores them, "
        "use the same method of domain.ground"
    )

    def __init__(
        self,
        base: Domain,
        bounds: tuple[Tensor, Tensor],
        volume: float | None,
        *,
        length_scale: float | None = None,
        layout: Layout | None = None,
    ) -> None:
        layout = layout or Enclosed(base.shape)
        super().__init__(base.shape, base.dim, volume, length_scale=length_scale, layout=layout)
        self.base, self.bounds, self.dtype = base, bounds, precision_for(*bounds)
        self._corners = Constants(*bounds)
        self._reach = float(torch.stack(bounds).abs().max())

    @abstractmethod
    def walls(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For rows, the distances (rows, walls) to the walls, negative beyond them.

        Also the gradients (rows, walls, *shape) of minus those distances, at the walls.
        """

    def clearance(self, x: Tensor) -> Tensor:
        """The distance to the nearest wall, negative outside."""
        x = as_floats(x)
        distances = self.walls(x.reshape(-1, *self.shape))[0]
        return distances.amin(1).view(x.shape[: -self.ndim])

    def inside(self, x: Tensor) -> Tensor:
        """Whether each point of the base is within the walls by more than its own rounding."""
        return self.clearance(x.double()) >= self._margin(x)

    def beyond_walls(self, x: Tensor) -> Tensor:
        return self.ground.contains(x) & ~self.contains(x)

    def contains(self, x: Tensor, *, tolerance: float | None = None) -> Tensor:
        x = as_floats(x)
        allowed = (1e-4 if tolerance is None else tolerance) * self.length_scale
        allowed = max(allowed, self._margin(x), self._margin(self.dtype))
        return (self.clearance(x.double()) >= -allowed) & within(self.base, x, tolerance)

    def project(self, x: Tensor) -> Tensor:
        """A point just inside the nearest wall, for those that are not inside already."""
        x = as_floats(x)
        rows = self.base.project(x).reshape(-1, *self.shape)
        out = (~self.inside(rows)).nonzero()[:, 0]
        for attempt in range(40):
            if not len(out):
                break
            step = self._way_in(rows[out], attempt)
            rows = rows.index_put((out,), self.base.exp(rows[out], step))
            out = out[~self.inside(rows[out])]
        return rows.view_as(x)

    def _way_in(self, x: Tensor, attempt: int) -> Tensor:
        """For rows, the step to just inside the nearest wall."""
        distances, gradients = self.walls(x.double())
        depth, wall = distances.min(1)
        gradient = gradients[torch.arange(len(x), device=x.device), wall]
        normal = self.raise_gradient(x, gradient.to(x))
        # Aiming ever deeper gets out of a sharp corner, where the walls undo each other.
        step = (depth - 2 * self._margin(x) * 1.3**attempt).to(x)
        return per_row(step, normal) * normal

    def correct_score(self, state: State, v: Tensor, sigma: Tensor) -> Tensor:
        """Solve (I + sum of a n n^T) s = v, where a grows without bound at the wall of normal n.

        At one wall, that fades out the normal part alone. In a corner it meets every wall at once,
        which taking the parts away in turn would not.
        """
        v = self.ground.correct_score(state, v, sigma)
        distances, gradients = self.walls(state.x)
        width = (3 * sigma).clamp(max=self._widest_layer).expand(len(v))[:, None]
        near = rows_to_visit((distances.abs() < width).any(1))
        if not len(near):
            return v
        nearness = (1 - distances[near].abs() / width[near]).clamp(min=0) ** 2
        weights, gradients = nearness / (1 + 1e-4 - nearness), gradients[near]
        normals = self._each_normal(state.select(near), gradients).flatten(2)
        matrix = times((weights[..., None] * normals).mT, gradients.flatten(2))
        identity = torch.eye(matrix.shape[-1], dtype=v.dtype, device=v.device)
        solved = torch.linalg.solve_ex(matrix + identity, v[near].flatten(1)).result
        return v.index_put((near,), solved.view(-1, *self.shape))

    def mirror_images(self, x: Tensor) -> Tensor:
        """Rows of a flat region; their images in the nearest wall, in the next, and in both."""
        distances, gradients = self.walls(x)
        normals = self._each_normal(self.locate(x), gradients).flatten(2)
        rows, hops = torch.arange(len(x), device=x.device), []
        for _ in range(2):
            depth, wall = distances.abs().min(1)
            hops.append(2 * depth[:, None] * normals[rows, wall])
            alike = (normals * normals[rows, wall][:, None]).sum(2) > 0.7
            distances = distances.masked_fill(alike, 100 * self._reach)
        return x + torch.stack([0 * hops[0], *hops, hops[0] + hops[1]]).view(4, *x.shape)

    def standard_units(self) -> tuple[Tensor, Tensor]:
        (low, high), (shift, scale) = self.bounds, super().standard_units()
        if not isinstance(self.ground.layout, FreeVectors):
            return shift, scale
        if self._stretches:
            scale = (MOST_ANISOTROPY * (high - low) / (high - low).max()).clamp(max=1)
        far = (low + high).abs() > 4 * (high - low)
        return (low + high) / 2 if far.any() or (scale < 1).any() else shift, scale

    @cached_property
    def feature_size(self) -> float:
        """About the width of the region's typical passage."""
        x = self.sample_uniform(4096, generator=torch.Generator().manual_seed(0))
        passage = self.dim * float(self.clearance(x).median())
        curved = self.ground.feature_size if self.ground.compact else math.inf
        return min(passage, self.length_scale, curved)

    @property
    def _widest_layer(self) -> float:
        """How far from a wall its normal is still smooth. A narrow layer is harder to learn."""
        return 0.8 * self.feature_size * max(1, self.dim / 2) ** 0.5

    @property
    def ground(self) -> Domain:
        """The base with no walls at all."""
        return self.base.ground if isinstance(self.base, Region) else self.base

    @property
    def _has_ambient_metric(self) -> bool:
        return self.base._has_ambient_metric

    def _survey_within(self, low: Tensor, high: Tensor) -> None:
        return None

    def _margin(self, like: Tensor | torch.dtype) -> float:
        return 2 * torch.finfo(like.dtype if isinstance(like, Tensor) else like).eps * self._reach

    def _normals(self, state: State, gradients: Tensor) -> Tensor:
        if self._has_ambient_metric:
            return self.tangent_at(state, gradients)
        return self.raise_gradient(state.x, gradients)

    def _each_normal(self, state: State, gradients: Tensor) -> Tensor:
        """`_normals` of the (rows, walls, *shape) gradients that `walls` gives."""
        return self._normals(state, gradients.transpose(0, 1)).transpose(0, 1)

    def _by_rejection(self, propose: Callable[[int], Tensor], share: float, n: int) -> Tensor:
        """The first `n` proposals that are inside, where about `share` of them are."""

        def accepted(trials: int) -> Tensor:
            x = propose(trials).to(self.dtype)
            return x[self.inside(x)]

        return first_accepted(accepted, n, share)

    # Away from the walls, the geometry is the base's.

    def locate(self, x: Tensor) -> State:
        return self.base.locate(x)

    @property
    def has_logmap(self) -> bool:
        return self._convex or type(self).logmap is not Region.logmap

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self.base.logmap(x, y) if self._convex else super().logmap(x, y)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The base's, since a path that ends on a wall would be reflected there by `move`."""
        return self.base.transp(x, y, v) if self._convex else super().transp(x, y, v)

    def to_tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return self.base.to_tangent(x, v)

    def tangent_at(self, state: State, v: Tensor) -> Tensor:
        return self.base.tangent_at(state, v)

    def tangent_frame(self, state: State) -> Tensor:
        return self.base.tangent_frame(state)

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        return self.base.inner(x, u, v, keepdim=keepdim)

    def raise_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self.base.raise_gradient(x, gradient)

    def random_tangent(self, state: State, noise: Tensor) -> Tensor:
        return self.base.random_tangent(state, noise)

    def log_volume_element(self, x: Tensor) -> Tensor:
        return self.base.log_volume_element(x)


def uniform_between(low: Tensor, high: Tensor, n: int, generator: torch.Generator | None) -> Tensor:
    """Uniform points of a box, on the generator's device."""
    device = generator.device if generator else None
    unit = torch.rand(n, *low.shape, generator=generator, device=device, dtype=low.dtype)
    return torch.lerp(low.to(unit), high.to(unit), unit)

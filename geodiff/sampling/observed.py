"""Guidance by a measurement: fixed coordinates, inpainting and other inverse problems."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..manifolds import Angles, Domain
from ..manifolds.layout import mask_of
from ..manifolds.small import batched_eigh
from ..manifolds.torus import wrap
from ..tensors import as_tensor, require_rows
from .guidance import Guidance, PointFunction
from .potentials import Cost, Potential

_RIDGE = 1e-6  # relative; measurements may repeat each other


class Observed(Guidance):
    """Sample p(x | values), where `operator(x)` is `values` up to Gaussian noise.

    Args:
        values: One measurement or, on leading axes, several, which shape the result as several
            conditions do. What the mask hides may be NaN.
        mask: True where a value was measured: one for all the measurements, or one for each.
        operator: A differentiable function from points (n, *shape) to measurements (n, ...). By
            default the point itself is measured.
        noise: The standard deviation of each value's error.

    Attributes:
        batch: Once on a domain, the shape in which the measurements come.
        size: The most values that any one of them holds.
    """

    weighs = True
    batch: torch.Size
    size: int
    _places: Tensor  # (measurements, size), as are the next three
    _known: Tensor
    _targets: Tensor
    _angles: Tensor | None

    def __init__(
        self,
        values: Any,
        mask: Any = None,
        *,
        operator: PointFunction | None = None,
        noise: float = 0.0,
    ) -> None:
        if not 0 <= noise < math.inf:
            raise ValueError(f"noise must be a standard deviation, 0 or more; got {noise!r}")
        if operator is not None and not callable(operator):
            raise TypeError(f"operator must be a function of points, got {operator!r}")
        self.measured = as_tensor(values, "values").detach()
        self.mask = as_tensor(1 if mask is None else mask, "mask").detach()
        if not ((self.mask == 0) | (self.mask == 1)).all():
            raise ValueError("mask must hold True where a value was measured, and False elsewhere")
        self.operator, self.noise = operator, float(noise)

    def on(self, domain: Domain, points: Tensor) -> Self:
        """A copy for one call of `sample`, given some `points`."""
        bound, shape = copy.copy(self), self._measure(points).shape[1:]
        measured, mask = self.measured.to(points.device), self.mask.to(points.device).bool()
        if (
            shape
            and mask.shape == shape
            and measured.shape[-1:] == (int(mask.sum()),) != shape[-1:]
        ):
            blank = measured.new_zeros(*measured.shape[:-1], *shape)  # only the measured are given
            measured = blank.masked_scatter(mask, measured)
        try:
            whole = torch.broadcast_shapes(measured.shape, mask.shape, shape)
            fits = not measured.ndim or measured.shape[measured.ndim - len(shape) :] == shape
        except RuntimeError:
            fits = False
        if not fits or whole[len(whole) - len(shape) :] != shape:
            raise ValueError(
                f"values have shape {tuple(measured.shape)} and mask {tuple(mask.shape)}, but a "
                f"measurement has shape {tuple(shape)}; give several on leading axes"
            )
        bound.batch = whole[: len(whole) - len(shape)]
        rows, mask = (
            each.expand(whole).reshape(bound.batch.numel(), shape.numel())
            for each in (measured, mask)
        )
        problem = "holds a NaN or an infinity that mask= does not hide"
        require_rows((rows.isfinite() | ~mask).all(1), rows, "values", problem)
        # Each measurement's places come first, and those with fewer are filled up with blanks.
        bound.size = max([1, *mask.sum(1).tolist()])
        bound._places = mask.byte().argsort(dim=1, descending=True, stable=True)[:, : bound.size]
        bound._known = mask.gather(1, bound._places)
        bound._targets = rows.where(mask, 0).gather(1, bound._places)
        angles = mask_of(domain.layout, Angles).to(mask.device)
        bound._angles = angles[bound._places] if self.operator is None and angles.any() else None
        return bound

    def _measure(self, points: Tensor) -> Tensor:
        measured = points if self.operator is None else self.operator(points.contiguous())
        if not isinstance(measured, Tensor) or measured.shape[:1] != points.shape[:1]:
            raise ValueError("operator must give a tensor with a row for each of its points")
        return measured

    def residuals(self, points: Tensor, cases: Tensor) -> Tensor:
        measured = self._measure(points).reshape(len(points), -1).gather(1, self._places[cases])
        residuals = (measured - self._targets[cases]) * self._known[cases]
        if self._angles is None:
            return residuals
        return wrap(residuals).where(self._angles[cases], residuals)

    def impose(self, points: Tensor, cases: Tensor) -> Tensor:
        """Points with the coordinates that were measured without error set to the last digit."""
        if self.noise or self.operator is not None:
            return points
        flat, places = points.flatten(1), self._places[cases]
        exact = self._targets[cases].to(flat).where(self._known[cases], flat.gather(1, places))
        return flat.scatter(1, places, exact).view(points.shape)


class Measurements(Potential):
    """Several `Observed` as one, since under the same noise their errors are correlated.

    Each comes with the place, among its own cases, of each of this one's.
    """

    hard = True

    def __init__(self, parts: Sequence[tuple[Observed, Tensor]]) -> None:
        self.parts, self.singular = parts, any(not each.noise for each, _ in parts)
        self.noise = torch.cat(
            [own.new_full((each.size,), each.noise, dtype=torch.float64) for each, own in parts]
        )

    def values(self, points: Tensor, cases: Tensor) -> Tensor:
        """The residuals."""
        return torch.cat([each.residuals(points, own[cases]) for each, own in self.parts], 1)

    def log_likelihood(self, values: Tensor) -> Tensor:
        return -(values / self.noise).square().sum(1) / 2

    def log_twist(self, values: Tensor, covariance: Tensor, nonlinearity: Tensor) -> Tensor:
        variances = self._variances(covariance) + nonlinearity**2
        root = torch.linalg.cholesky_ex(covariance + variances.diag_embed()).L
        standard = torch.linalg.solve_triangular(root, values[..., None], upper=False)
        # The determinant is the co-area factor: where a measurement is steep, less mass meets it.
        return -standard.square().sum((1, 2)) / 2 - root.diagonal(dim1=1, dim2=2).log().sum(1)

    def finish(self, values: Tensor, covariance: Tensor) -> Tensor:
        """Shrink residuals of variance noise^2 + covariance to those of the noise alone."""
        unit = self._variances(covariance).sqrt()
        extra, axes = batched_eigh(covariance / unit[:, None] / unit[..., None])
        along = ((values / unit)[:, None] @ axes) * (1 + extra.relu()[:, None]).rsqrt()
        return (along @ axes.mT)[:, 0] * unit - values

    def violation(self, values: Tensor) -> Tensor:
        return values * (self.noise == 0)

    def _variances(self, covariance: Tensor) -> Tensor:
        return self.noise**2 + _RIDGE * covariance.diagonal(dim1=1, dim2=2) + 1e-100

    def as_cost(self) -> Potential:
        """The same law by one value, chi-squared, where each would need its own gradient."""
        if self.singular:
            raise ValueError(
                f"{len(self.noise)} exact values overdetermine a point of so few coordinates; "
                "give the size of their errors as Observed(noise=), or measure fewer"
            )
        return _ChiSquared(self)


class _ChiSquared(Cost):
    def __init__(self, measurements: Measurements) -> None:
        self.measurements = measurements

    def values(self, points: Tensor, cases: Tensor) -> Tensor:
        return -self.measurements.log_likelihood(self.measurements.values(points, cases))[:, None]

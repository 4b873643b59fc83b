"""Moment-matching guidance (Rozet et al., 2024), for measurements of many values.

Importance weights degenerate in many dimensions. Here p(x_0 | x_t) is taken to be the Gaussian
with Tweedie's mean and covariance, S = sigma^2 d(mean)/dx. For a measurement A x_0 with residual r,
the score gains -(d mean / dx)^T A^T (noise^2 + A S A^T)^-1 r, which is exact if p is Gaussian
and the measurement is linear.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..manifolds import State
from ..manifolds.rows import dot, length, row_lengths
from ..sde import Field
from ..tensors import per_row
from .guidance import Course
from .observed import Measurements
from .source import finite_gradient, tweedie

STEPS_PER_DECADE = 8  # with fewer, the sampler widens a posterior by over a tenth
_MOST_ITERATIONS, _TOLERANCE = 32, 0.02  # a smooth image's covariance is badly conditioned
_RIDGE = 1e-4  # of sigma^2, added to S, so that a pixel that never varies can be measured
_NUDGE = 0.01  # of the data's spread, over which A is found by a difference


class ApproximateGuidanceWarning(UserWarning):
    """Guided samples follow an approximation to the law that was asked for."""


@dataclass
class MomentMatching:
    """`field`, given for each row its case of the measurements."""

    field: Field
    course: Course
    measurements: Measurements
    cases: Tensor

    def __call__(self, state: State, t: Tensor, features: Tensor | None) -> Tensor:
        process = self.course.process
        with torch.enable_grad():
            x = state.x if state.x.requires_grad else state.x.detach().requires_grad_()
            score = self.field(State(x, state.chart), t, features)
            mean, estimate = tweedie(process, State(x, state.chart), score, t, features)
            z = estimate.x.detach().requires_grad_()
            residual = self._residual(z)
        variance, signal = (
            per_row(each, x) for each in (process.noise_std(t) ** 2, process.signal(t))
        )
        noise = self.measurements.noise.to(z)

        def apply(weights: Tensor) -> tuple[Tensor, Tensor]:
            """(noise^2 + A S A^T) weights, and what those weights add to the score."""
            covector = finite_gradient(residual, z, weights.to(residual))
            added = process.domain.raise_gradient(x, finite_gradient(mean, x, covector))
            shift = variance * (signal * added + _RIDGE * covector)
            stride = _NUDGE * z[0].numel() ** 0.5 / row_lengths(shift).clamp(min=1e-30)
            change = self._residual(z + per_row(stride, z) * shift) - residual
            return (change / stride[:, None]).to(z) + noise**2 * weights, added

        with torch.no_grad():
            added = _minimal_residual(apply, -residual.to(z))
        return score + added

    def _residual(self, z: Tensor) -> Tensor:
        return self.measurements.values(self.course.decode(z), self.cases)


def _minimal_residual(apply: Callable[[Tensor], tuple[Tensor, Tensor]], target: Tensor) -> Tensor:
    """B w, where `apply(w)` is (M w, B w) and M w is about `target`, for each row.

    Generalised conjugate residuals need no symmetric M, which a learned Jacobian does not give.
    """
    left, basis, total = target, list[tuple[Tensor, Tensor]](), target.new_zeros(())
    going = torch.ones_like(target[:, :1], dtype=torch.bool)
    for _ in range(_MOST_ITERATIONS):
        direction = left / length(left)
        image, output = apply(direction)
        going &= dot(direction, image) > 0  # else the Jacobian is no covariance here
        for earlier_image, earlier_output in basis:
            overlap = dot(image, earlier_image)
            image = image - overlap * earlier_image
            output = output - per_row(overlap, output) * earlier_output
        scale = going / length(image)
        basis.append((image := scale * image, output := per_row(scale, output) * output))
        share = dot(left, image)
        left, total = left - share * image, total + per_row(share, output) * output
        going &= length(left) > _TOLERANCE * length(target)
        if not going.any():
            break
    return total

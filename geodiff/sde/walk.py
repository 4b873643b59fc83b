"""Brownian motion with no kernel: the geodesic random walk."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from ..manifolds import Domain, Region, State
from ..manifolds.checks import require_count
from ..manifolds.domain import Reflection
from ..manifolds.mixing import require_one_piece
from ..manifolds.reflection import as_reflection, metropolis
from ..manifolds.rows import rows_last
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from .brownian import Brownian
from .matched import LANDMARKS, MatchedPrior
from .process import Draw, Perturbed, both_ways

_LAST_STEP = 0.3  # of the domain's feature size; curvature biases the target by its square over 3
_EARLY_STEP = 2  # last steps; these bias nothing but the walk's pace
_WALL_MARGIN = 0.01  # of the region's size, within which the whole score may be made zero
_EVEN_SKEW = 0.6  # without clumps, little mass moves at small noise, so it gets fewer rows
_MATCHED_WALKERS = 2**17
_MOST_CLASSES = 64  # each table takes about half a second to fill


class RandomWalk(Brownian):
    """Brownian motion simulated with Gaussian steps along geodesics.

    The velocity at the end of the last step, which is kept short, is the target for the score.
    On a compact domain of up to three dimensions, a model with no condition, or with classes, stops
    the noise early, and starts its samples from a table of the data's law at that noise.

    Args:
        steps: The most steps before the last. Rows with little noise take fewer.
        reflection: What those steps do at a wall: "specular", "metropolis", or a function. The last
            is always specular, since a refused step has no velocity to learn from.
        wall: What of the score vanishes at a region's wall: its "normal" part, or the "whole".
        stop_early: If false, the noise always runs on until it is uniform.
    """

    draws = 2
    lookahead = 32
    length: Tensor
    stops_early: Tensor
    skew: Tensor
    prior: MatchedPrior | None

    def __init__(
        self,
        sigma_min: float | None = None,
        sigma_max: float | None = None,
        *,
        steps: int = 16,
        reflection: str | Reflection = "specular",
        wall: str = "normal",
        stop_early: bool = True,
    ) -> None:
        super().__init__(sigma_min, sigma_max)
        self.steps = require_count("steps", steps)
        if wall not in ("normal", "whole"):
            raise ValueError(f"wall must be 'normal' or 'whole', got {wall!r}")
        self._options = {"reflection": reflection, "wall": wall, "stop_early": stop_early}
        self._reflect = as_reflection(reflection)
        # A domain's length scale may be a measurement, which a saved model must not repeat.
        self.register_buffer("length", torch.ones(()))
        self.register_buffer("stops_early", torch.tensor(False))
        self.register_buffer("skew", torch.ones(()))
        self.prior, self._classes = None, 0
        self._orbit: Callable[[Tensor], Tensor] | None = None

    def on(self, domain: Domain) -> Self:
        sized = copy.deepcopy(self)
        sized.length.fill_(domain.length_scale)
        if self._options["stop_early"] and domain.compact and domain.dim in LANDMARKS:
            sized.prior = MatchedPrior(domain)
        return super(RandomWalk, sized).on(domain)

    def calibrate(self, summary: Summary, unit: float) -> None:
        self.stops_early.fill_(
            self.prior is not None and (self._classes > 0 or not summary.conditional)
        )
        if self.stops_early:
            self.skew.fill_(1 - (1 - _EVEN_SKEW) * summary.evenness)
        elif self.domain.compact:
            require_one_piece(self.domain, summary.points)
            self.length.fill_(self.domain.mixing_length)
        super().calibrate(summary, unit)

    @property
    def follows_data(self) -> bool:
        return bool(self.stops_early)

    def expect_classes(self, count: int, pooled: bool) -> None:
        if self.prior is not None and count <= _MOST_CLASSES:
            self.prior, self._classes = MatchedPrior(self.domain, count + pooled), count

    def match_prior(self, draw: Draw) -> None:
        if self.prior is None or not self.stops_early:
            return
        walkers = max(_MATCHED_WALKERS // len(self.prior.heights), _MATCHED_WALKERS // 4)
        top, noise = self.time(self.length.new_ones(1)), Noise.seeded(0, self.length.device)

        def noisy(label: int, left_out: float) -> Tensor | None:
            if left_out > top**2:
                raise ValueError(
                    f"the prior's table is too coarse for sigma_max={float(top):.3g}; "
                    f"give sde=Brownian(sigma_max=) of {2 * left_out**0.5:.3g} or more"
                )
            if (drawn := draw(label if label < self._classes else None, walkers)) is None:
                return None
            return self._walk(rows_last(drawn[0]), top**2 + drawn[1] ** 2 - left_out, noise).x

        self.prior.match(self.domain, noisy)

    def training_time(self, share: Tensor) -> Tensor:
        return self.time(share**self.skew)

    def symmetrise(self, orbit: Callable[[Tensor], Tensor]) -> None:
        self._orbit = orbit

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        if self.prior is None or not self.prior.matched:
            return super().sample_prior(n, noise, condition)
        x = self.prior.sample(self.domain, self._labels(n, condition), noise)
        if self._orbit is None:
            return x
        orbit = self._orbit(x)
        return orbit[(noise.uniform(n) * len(orbit)).long(), torch.arange(n, device=x.device)]

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        if self.prior is None or not self.prior.matched:
            return super().prior_log_prob(x, condition)
        orbit = x[None] if self._orbit is None else self._orbit(x)
        labels = self._labels(len(x), condition).repeat(len(orbit))
        each = self.prior.log_prob(self.domain, orbit.flatten(0, 1), labels).view(orbit.shape[:2])
        return each.logsumexp(0) - math.log(len(orbit))

    @property
    def step_cost(self) -> int:
        return 1 if self.stops_early else 2

    @property
    def mixing_length(self) -> Tensor | float | None:
        return self.length if self.domain.compact else None

    def to_score(self, state: State, output: Tensor, t: Tensor) -> Tensor:
        domain = self.domain
        if self._options["wall"] == "normal" or not isinstance(domain, Region):
            return super().to_score(state, output, t)
        room = (domain.clearance(state.x) / (2 * domain.length_scale) - _WALL_MARGIN).clamp(0, 1)
        return domain.tangent_at(state, output) * per_row(room * self.score_scale(t), output)

    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        total = torch.hypot(t, blur)
        last = total.clamp(max=_LAST_STEP * self._feature_size())
        state, last = self._settle(self._walk(x0, total**2 - last**2, noise), last, noise)
        drawn = both_ways(self.domain, state, self._kick(state, last, noise), last**2, t**2)
        kernel = self.domain.heat_kernel
        if kernel is not None and not kernel.exact and not self.stops_early:
            x0, total = torch.cat([x0, x0]), total.repeat(2)
            if (sound := total >= kernel.quick_above).any():
                drawn.target[sound] = kernel.score(drawn.state.x[sound], x0[sound], total[sound])
        return drawn

    def _labels(self, n: int, condition: Tensor | None) -> Tensor:
        return self.length.new_zeros(n).long() if condition is None else condition.argmax(1)

    def _walk(self, x0: Tensor, variance: Tensor, noise: Noise) -> State:
        most = math.inf if self.mixing_length is None else super()._top(1.0) ** 2
        variance, stride = variance.clamp(0, most), _EARLY_STEP * _LAST_STEP * self._feature_size()
        if self._reflect is metropolis:  # refusals slow a walk in proportion to its step
            stride /= 4
        counts = (variance / stride**2).ceil().clamp(max=self.steps)
        sizes = (variance / counts.clamp(min=1)).sqrt()

        state = self.domain.locate(x0.clone())
        for step in range(int(counts.max())):
            rows = (counts > step).nonzero()[:, 0]
            state.put(rows, self._step(state.select(rows), sizes[rows], noise))
        return state

    def settings(self) -> dict[str, Any] | None:
        if callable(self._options["reflection"]):
            return None
        return (super().settings() or {}) | {"steps": self.steps} | self._options

    def _require_suits(self, domain: Domain) -> None:
        self._require_prior(domain)
        plain = self._reflect is not metropolis and self._options["wall"] == "normal"
        if not plain and not isinstance(domain, Region):
            raise ValueError(f"reflection= and wall= are for regions, and {domain!r} is not one")

    def _top(self, spread: float) -> float:
        return self.prior.sigma if self.prior and self.stops_early else super()._top(spread)

    def _choose_range(self, detail: float, top: float, unit: float, spread: float) -> None:
        """Stopping early is a choice, which must not collide with coarse data or a given floor."""
        least = self.sigma_min / unit if self.sigma_min else detail
        super()._choose_range(
            detail, max(top, 3 * least) if self.stops_early else top, unit, spread
        )

    def _feature_size(self) -> float:
        return self.domain.feature_size

    def _step(self, state: State, size: Tensor, noise: Noise) -> State:
        state, size = self._settle(state, size, noise)
        return self._reflect(self.domain, state, self._kick(state, size, noise))

    def _settle(self, state: State, size: Tensor, noise: Noise) -> tuple[State, Tensor]:
        """The drift's part of a step of this size, and the size of the kick that completes it."""
        return state, size

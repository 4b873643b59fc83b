"""The best way to run Brownian motion on a domain, factor by factor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..manifolds import Domain, FreeVectors, Product, State
from ..noise import Noise
from ..summary import Summary
from ..tensors import per_row
from .brownian import Brownian
from .process import Perturbed, Process
from .pulled import PulledWalk
from .walk import RandomWalk


def best_route(process: Process, domain: Domain) -> Process:
    """`process` on `domain`. Plain `Brownian` takes the most exact form that the domain allows."""
    if type(process) is not Brownian:
        return process.on(domain)
    route: type[Brownian] = PulledWalk
    if isinstance(domain, Product):
        route = Factorwise
    elif domain.compact or isinstance(domain.layout, FreeVectors):
        route = Brownian if domain.has_exact_kernel else RandomWalk
    return route(process.sigma_min, process.sigma_max).on(domain)


class Factorwise(Brownian):
    """Each factor of a `Product` by its own best route, with noise of sigma x its own scale.

    That scale is the factor's mixing length, or 1 in flat space, which the model standardises.
    """

    domain: Product

    def __init__(self, sigma_min: float | None = None, sigma_max: float | None = None) -> None:
        super().__init__(sigma_min, sigma_max)
        self.parts = nn.ModuleList()

    def on(self, domain: Domain) -> Self:
        process = super().on(domain)
        process.parts = nn.ModuleList(best_route(Brownian(), f) for f in process.domain.factors)
        process.draws = max(part.draws for part in process._parts)
        process.lookahead = max(part.lookahead for part in process._parts)
        if process.stiffness(torch.ones(())):  # a pull lasts until the last factor has mixed
            process.sampler = "rk4"
        return process

    def calibrate(self, summary: Summary, unit: float) -> None:
        for part, points in zip(self._parts, self.domain.split(summary.points), strict=True):
            # Each factor is as if conditional on the others, so its noise must run until it mixes.
            part.calibrate(replace(summary, points=points, domain=part.domain, conditional=True), 1)
        seen = replace(summary, points=self.as_seen(summary.points.to(self.log_range)).cpu())
        top = max(float(part.log_range[1].exp() / scale) for part, scale in self._scaled())
        self._choose_range(seen.detail, top, unit, spread=1.0)

    def _set_range(self, low: float, high: float, spread: float) -> None:
        """A flat factor's prior must allow for noise that goes on until the last has mixed."""
        super()._set_range(low, high, spread)
        for part in self._parts:
            if part.mixing_length is None:
                part._set_range(low, high, spread)

    @property
    def step_cost(self) -> int:
        return max(part.step_cost for part in self._parts)

    @property
    def mixing_length(self) -> None:
        return None

    def diffusion(self, t: Tensor) -> Tensor:
        # Each factor's own is the root of 2 s t, and its time runs s times as fast.
        return (self._scales(t).view(-1, *[1] * t.ndim) * (2 * t).sqrt()).movedim(0, -1)

    def noise_std(self, t: Tensor) -> Tensor:
        return self._scales(t) * t[..., None]

    def resolution(self, t: Tensor) -> Tensor:
        values = (part.resolution(s * t).reshape(*t.shape, -1) for part, s in self._scaled())
        sized = zip(values, self.domain.sizes, strict=True)
        return torch.cat([value.expand(*t.shape, size) for value, size in sized], -1)

    def as_seen(self, x: Tensor) -> Tensor:
        return self._join(lambda part, s, x: part.as_seen(x) / s, x)

    @property
    def log_volume_seen(self) -> float:
        return sum(f.log_volume - f.dim * math.log(f.length_scale) for f in self.domain.factors)

    def to_score(self, state: State, output: Tensor, t: Tensor) -> Tensor:
        return self._join(
            lambda part, s, x, own: part.to_score(part.domain.locate(x), own, s * t),
            state.x,
            output,
        )

    def drift(self, state: State, t: Tensor, condition: Tensor | None) -> Tensor:
        if all(type(part).drift is Process.drift for part in self._parts):
            return super().drift(state, t, condition)
        return self._join(
            lambda part, s, x: s * part.drift(part.domain.locate(x), s * t, condition), state.x
        )

    def stiffness(self, t: Tensor) -> Tensor:
        return torch.stack([s * part.stiffness(s * t) for part, s in self._scaled()]).amax(0)

    def perturb(
        self, x0: Tensor, t: Tensor, noise: Noise, condition: Tensor | None, blur: Tensor
    ) -> Perturbed:
        columns = []
        for (part, s), x in zip(self._scaled(), self.domain.split(x0), strict=True):
            state, target, weight = part.perturb(x, s * t, noise, condition, s * blur)
            own = state.x, target, per_row(weight, target).expand_as(target)
            # A walk's two draws cancel each other's noise only if all else is the same in both.
            columns.append([torch.cat([each] * (self.draws // part.draws)) for each in own])
        x, target, weight = (self.domain.join(*each) for each in zip(*columns, strict=True))
        return Perturbed(State(x), target, weight)

    def sample_prior(self, n: int, noise: Noise, condition: Tensor | None) -> Tensor:
        return self._join(lambda part, s: part.sample_prior(n, noise, condition))

    def prior_log_prob(self, x: Tensor, condition: Tensor | None) -> Tensor:
        pieces = zip(self._parts, self.domain.split(x), strict=True)
        return torch.stack([part.prior_log_prob(each, condition) for part, each in pieces]).sum(0)

    def _require_suits(self, domain: Domain) -> None:
        if not isinstance(domain, Product):
            raise ValueError(f"Factorwise needs a Product, and got {domain!r}; use Brownian")

    @property
    def _parts(self) -> list[Any]:
        return list(self.parts)

    def _scaled(self) -> Iterator[tuple[Any, Any]]:
        return ((p, 1.0 if p.mixing_length is None else p.mixing_length) for p in self._parts)

    def _scales(self, like: Tensor) -> Tensor:
        """Of each coordinate."""
        each = [
            part._scales(like) if isinstance(part, Factorwise) else like.new_ones(size) * scale
            for (part, scale), size in zip(self._scaled(), self.domain.sizes, strict=True)
        ]
        return torch.cat(each)

    def _join(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        rows = zip(self._scaled(), *map(self.domain.split, tensors), strict=True)
        return self.domain.join(*(function(*scaled, *own) for scaled, *own in rows))

"""Training objectives. Each sees a process and a field, never a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .calculus import divergence_of, draw_probes, require_method
from .manifolds import Domain, Enclosed, Region, State
from .manifolds.checks import require_count
from .manifolds.rows import pick_rows, runs
from .noise import Noise
from .sde import Brownian, Field, Perturbed, Process
from .tensors import per_row, take, tile

_SMALL_NOISE = 0.25  # of a region's feature size
_MASK_SHARPNESS = 10
_RESCALE_EVERY = 250  # batches; often enough to matter in a run of a few thousand


class Loss(ABC):
    """An objective whose minimiser is the score of the process's marginals.

    Attributes:
        batches: How many it has trained on, if it counts them. A checkpoint keeps this.
        differentiates: Whether it takes the field's derivatives, and so is of second order.
    """

    batches, differentiates = 0, False

    @abstractmethod
    def __call__(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
    ) -> Tensor:
        """The loss of each row of `x0`, spread by `blur` and run to its own time `t`."""

    def in_batches(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
        size: int,
    ) -> Iterator[Tensor]:
        """The losses of `size` rows at a time, each with the field as it is when asked for."""
        for rows in runs(len(x0), size):
            yield self(process, field, x0[rows], t[rows], noise, take(condition, rows), blur[rows])

    def require_suits(self, process: Process) -> None:  # noqa: B027
        """Refuse a process that this loss cannot train."""

    def rescale(self, score: Tensor) -> Tensor:
        """The model's score, given the network's, for a loss that learns a factor of its own."""
        return score

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return {}


class _ScoreMatching(Loss):
    """A loss at perturbed points. Those of many batches are drawn at once, as walks are slow."""

    @abstractmethod
    def _at(
        self,
        domain: Domain,
        field: Field,
        perturbed: Perturbed,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
    ) -> Tensor: ...

    def _retarget(self, process: Process, drawn: Perturbed, x0: Tensor, sigma: Tensor) -> Perturbed:
        return drawn

    def __call__(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
    ) -> Tensor:
        return next(self.in_batches(process, field, x0, t, noise, condition, blur, len(x0)))

    def in_batches(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
        size: int,
    ) -> Iterator[Tensor]:
        domain = process.domain
        drawn = noise.outcome(lambda: process.perturb(x0, t, noise, condition, blur))
        state, target, weight = self._retarget(process, drawn, x0, torch.hypot(t, blur))
        draws, places = len(target) // len(x0), torch.arange(len(target), device=x0.device)
        times = t.repeat(draws)
        for rows in runs(len(x0), size):
            own = rows if draws == 1 else places.view(draws, -1)[:, rows].flatten()
            perturbed = Perturbed(state.select(own), pick_rows(target, own), pick_rows(weight, own))
            given = tile(take(condition, rows), draws)
            losses = self._at(domain, field, perturbed, times[own], noise, given)
            yield (losses if draws == 1 else losses.view(draws, -1).mean(0)) / domain.dim


class DenoisingScoreMatching(_ScoreMatching):
    """weight x |field(x_t, t) - score of the transition from x_0|^2, for each dimension."""

    def _at(
        self,
        domain: Domain,
        field: Field,
        perturbed: Perturbed,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
    ) -> Tensor:
        state, target, weight = perturbed
        error = (field(state, t, condition) - target) * per_row(weight.sqrt(), target)
        return domain.inner(state.x, error)


class ConstrainedScoreMatching(DenoisingScoreMatching):
    """Denoising in a flat region, toward the score of the reflected kernel.

    On a `Box` that kernel is exact. Elsewhere it is a sum of Gaussians, about x_0 and its mirror
    images in the two nearest walls. That holds for small noise; above, the walk's target serves.
    """

    def require_suits(self, process: Process) -> None:
        domain = process.domain
        flat = isinstance(domain, Region) and isinstance(domain.layout, Enclosed)
        if not flat or not isinstance(process, Brownian):
            raise ValueError(
                f"ConstrainedScoreMatching needs Brownian motion in a flat region, not "
                f"{type(process).__name__} on {domain!r}; use DenoisingScoreMatching"
            )

    def _retarget(self, process: Process, drawn: Perturbed, x0: Tensor, sigma: Tensor) -> Perturbed:
        domain, (state, target, weight) = process.domain, drawn
        assert isinstance(domain, Region)
        copies = len(target) // len(x0)
        x0, sigma = torch.cat([x0] * copies), sigma.repeat(copies)
        if domain.heat_kernel is not None:
            return Perturbed(state, domain.heat_kernel.score(state.x, x0, sigma), weight)
        pulls = (domain.mirror_images(x0) - state.x).flatten(2) / sigma[:, None]
        shares = (-pulls.square().sum(2, keepdim=True) / 2).softmax(0)
        summed = ((shares * pulls).sum(0) / sigma[:, None]).view_as(target)
        small = per_row(sigma < _SMALL_NOISE * domain.feature_size, target)
        return Perturbed(state, summed.where(small, target), weight)


class DiceScoreMatching(Loss):
    """For masks: denoising, plus `weight` x (1 - the soft Dice overlap of estimate and mask).

    The term makes a sparse mask count for more, and so moves the model off the data's true law.
    """

    def __init__(self, weight: float = 0.5) -> None:
        if not weight >= 0:
            raise ValueError(f"weight must not be negative, got {weight!r}")
        self.weight = weight

    def require_suits(self, process: Process) -> None:
        process.require_gaussian("DiceScoreMatching")

    def settings(self) -> dict[str, Any]:
        return {"weight": self.weight}

    def __call__(
        self,
        process: Process,
        field: Field,
        x0: Tensor,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
        blur: Tensor,
    ) -> Tensor:
        state, target, weight = process.perturb(x0, t, noise, condition, blur)
        score = field(state, t, condition)
        denoising = (score - target).square().flatten(1).mean(1) * weight
        low, high = x0.aminmax()
        mask, estimate = (
            ((each - low) / (high - low).clamp(min=1e-6)).flatten(1)
            for each in (x0, process.denoise(state.x, score, t, condition))
        )
        estimate = (_MASK_SHARPNESS * (estimate - 0.5)).sigmoid()
        dice = (2 * (estimate * mask).sum(1) + 1) / (estimate.sum(1) + mask.sum(1) + 1)
        # An error in the estimate counts for this much in the denoising loss too.
        return denoising + self.weight * (1 - dice) / (1 + t**2)


class ImplicitScoreMatching(_ScoreMatching, nn.Module):
    """weight x (|s|^2 + 2 div s), for each dimension. It needs noisy points but no target.

    Args:
        divergence: "exact", or Hutchinson's estimate with "rademacher" or "gaussian" probes.
        probes: How many the estimate averages over.
        scaler: Whether the score is the network's times the factor that minimises the loss,
            -mean(div) / mean(norm^2), found again every 250 batches and saved with the model.
    """

    scale: Tensor
    differentiates = True

    def __init__(
        self, divergence: str = "rademacher", *, probes: int = 1, scaler: bool = False
    ) -> None:
        super().__init__()
        self.divergence, self.probes = require_method(divergence), require_count("probes", probes)
        self.scaler = scaler
        self.register_buffer("scale", torch.ones(()))

    def rescale(self, score: Tensor) -> Tensor:
        return score * self.scale.clone()  # the buffer may change before the backward pass

    def settings(self) -> dict[str, Any]:
        return {"divergence": self.divergence, "probes": self.probes, "scaler": self.scaler}

    def _at(
        self,
        domain: Domain,
        field: Field,
        perturbed: Perturbed,
        t: Tensor,
        noise: Noise,
        condition: Tensor | None,
    ) -> Tensor:
        (x, chart), _, weight = perturbed
        trained, root = torch.is_grad_enabled(), per_row(weight.sqrt(), x)
        probes = draw_probes(self.divergence, self.probes, x, noise)
        with torch.enable_grad():
            state = State(x.detach().requires_grad_(), chart)
            scaled = root * field(state, t, condition)
            spread = divergence_of(root * scaled, domain, state, probes, trained=trained)
        size = domain.inner(x, scaled)
        if self.scaler and self.training and trained:
            self.batches += 1
            if self.batches % _RESCALE_EVERY == 0:
                # One batch can be far off, and has 0 / 0 before any training.
                best = -spread.detach().mean() / size.detach().mean()
                self.scale.mul_(best.nan_to_num(1.0).clamp(0.5, 2))
        return size + 2 * spread

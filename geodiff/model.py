"""`ScoreModel`: what a user asks of a domain, a process, a network and a group."""

import math
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import fingerprint, storage
from .composition import Composition
from .generation import Generation, Guides
from .manifolds.checks import require_count
from .manifolds.layout import is_image
from .manifolds.rows import runs
from .noise import Noise
from .sampling import Estimate, LikelihoodNoiseWarning, Sampler, estimate_log_likelihood
from .sampling.likelihood import MOST_EXACT_DIMENSIONS
from .summary import Summary
from .team import Team, launched_team
from .tensors import as_tensor, evaluating, full_precision, per_row, take

_SUMMARY_VALUES, _FRAME_VALUES = 2**22, 2**25


class ScoreModel(Composition):
    """A diffusion model on `domain`. Every other part has a default that suits the domain.

    Args:
        domain: Where the data lives.
        sde: The forward process.
        network: A module called as `network(x, sigma)`, or `network(x, sigma, condition)`, with
            one sigma for each row. It returns sigma x score in the shape of x; the model takes
            the tangent part. Or a dict of settings for the default network.
        symmetry: A group under which the score is exactly equivariant.
        by: Another way to that symmetry than the default: "frames", "frames_at_sampling",
            "network", "tied", "steerable", or the inexact "augmentation" and "regulariser".
        loss: The training objective.
        condition: What the model is given, such as `Classes(10)`, `Vector(3)` or `Image()`.
        autoencoder: For images, one in whose latents the model diffuses.
    """

    def calibrate(self, data: Any, *, condition: Any = None) -> None:
        """Set the units, the range of noise and the network's scales from training data.

        `fit` does this the first time. Doing it again later spoils what has been learned.
        """
        x, given, _ = self.check(data, condition, "data")
        self.calibrate_rows(x, given)

        def draw(label: int | None, n: int) -> tuple[Tensor, Tensor] | None:
            own = x if given is None or label is None else x[(given == label).to(x.device)]
            if not len(own):
                return None
            z = self.encode(own[torch.linspace(0, len(own) - 1, n).round().long()].detach())
            return self.augment(z, Noise.seeded(0, self.device)), z.new_zeros(n)

        self.sde.match_prior(draw)

    @torch.no_grad()
    def calibrate_rows(self, x: Tensor, given: Tensor | None) -> None:
        """`calibrate`, for rows that have been checked."""
        if not (x != x[:1]).any():
            raise ValueError(f"data needs at least two different points, got {min(len(x), 1)}")
        count = len(x)
        if self.latents:
            self.latents.measure(x, given)
            self.latents.require_faithful(x)
            x, given = self.compress(x, given)
        if self.condition is not None and given is not None:
            self.condition.calibrate(given)
            self.condition.probe_rows = given[:: 1 + len(given) // 8].detach().cpu().clone()
        if self.sde.standardises:
            self.units.calibrate(x.cpu(), self.frames.action if self.frames else None)
        copies = self.orbit_size
        most = _SUMMARY_VALUES // (x[0].numel() * copies)
        most = max(4, 2 * most) if is_image(self.domain.layout) else max(256, most)
        rows = Noise.seeded(0).permutation(count)[:most]
        points = self.orbits(self.encode(x[rows])).flatten(0, 1).cpu()
        features = self.features(take(given, rows))
        if self.frames:
            if self.sde.settings() is None:  # a drift of the user's own
                self.frames.require_drift_preserves(self.sde, features)
            features = self.frames.conditions(features)
        features = None if features is None else features.cpu()
        summary = Summary(
            points, self.sde.domain, count * copies, given is not None, copies, features
        )
        self.sde.calibrate(summary, self.units.unit)
        seen = self.sde.as_seen(points.to(self.device)).cpu()
        summary = replace(summary, points=seen, features=self._shown(features, None))
        self.traits.calibrate(summary, self.sigma_range[0] / self.units.unit)
        self.mark_calibrated()

    def mark_calibrated(self) -> None:
        """Keep the units and the range of noise as they are, also through `fit`."""
        self._calibrated.fill_(1)

    def loss(self, x: Any, *, condition: Any = None, seed: int | None = None) -> Tensor:
        """The mean training loss of a batch, for a loop of your own. Call `calibrate` first."""
        x, given = self.compress(*self.check(x, condition, "x")[:2])
        return self(self.encode(x), given, Noise.seeded(seed, self.device)).mean()

    def score(self, x: Any, sigma: Any, *, condition: Any = None) -> Tensor:
        """The Riemannian gradient of the log density once noise of size `sigma` is added.

        In flat space, a column under an eighth as wide as the widest gets less noise: its own is
        `sigma * model.units.scale / model.units.unit`.
        """
        if self.latents:
            raise ValueError("a latent model has a score only among its latents, not on images")
        x, given, batch = self.check(x, condition, "x")
        self.require_seen(given, "condition")
        t = self.sde.time(self._progress_at(sigma, batch))
        signal = per_row(self.sde.signal(t), x)
        scores = []
        with self.inferring(), torch.set_grad_enabled(x.requires_grad):
            for rows in self.chunks(len(x)):
                features = self.features(take(given, rows))
                placed = self.sde.place(self.encode(x[rows]), t[rows], features)
                score = self.field(self.sde.domain.locate(placed), t[rows], features)
                scores.append((score * signal[rows] / self.units.scale).to(x))
        return torch.cat([x[:0], *scores]).reshape(*batch, *self.domain.shape)

    def sample(
        self,
        n: int | None = None,
        *,
        condition: Any = None,
        sampler: Sampler | str | None = None,
        steps: int | None = None,
        guidance: Guides = None,
        particles: int | None = None,
        seed: int | None = None,
        shared: bool = False,
    ) -> Tensor:
        """Draw (n, *shape) points; one for each condition; or, given both, (n, conditions, ...).

        Args:
            sampler: "adams_sde", "sde" or "langevin"; "rk4", "adams", "heun" or "euler" for the
                ODE; in flat space also "ddim", "ddpm", "multistep", "multistep_sde" or "hybrid";
                or a `Sampler`. The process has a default.
            steps: By default, enough for this sampler over the model's range of noise.
            guidance: A `Cost`, a `Constraint`, an `Observed` or another `Guidance`. Or a number:
                the scale of classifier-free guidance by a condition that has `dropout`, where 1 is
                the model's own conditional law and 0 ignores the condition. Or a list of these.
            particles: The most candidates that a cost, a constraint or a measurement may weigh for
                each condition. By default, enough for the samples to be nearly independent; where
                they are not, an `EffectiveSizeWarning` says how many they are worth.
            seed: Makes the draw repeatable.
            shared: Whether launched processes divide the work. All must then call, and all get
                the whole result.
        """
        team = launched_team() if shared else Team()
        noise = Noise.seeded(team.common_seed(seed), self.device)
        with self.inferring(), torch.inference_mode(False), torch.no_grad():
            given, batch = self.check_condition(condition, "condition")
            given = self.compress(None, given)[1]
            self.require_seen(given, "condition")
            generation = Generation(self, n, given, batch, sampler, steps, guidance)
            self._require_fitted()
            return generation.run(noise, team, particles)

    def log_prob(
        self,
        x: Any,
        *,
        condition: Any = None,
        tolerance: float = 0.01,
        probes: int | None = None,
        blur: float | None = None,
        seed: int | None = 0,
    ) -> Tensor:
        """Log density in nats, against the domain's volume in the data's units; -inf beyond a wall.

        Args:
            tolerance: The error allowed to each integration step, in nats.
            probes: Use Hutchinson's estimate with this many probes. By default the divergence is
                exact up to 512 dimensions. Above, it has 8 probes, and a `LikelihoodNoiseWarning`
                gives the size of their error if that is beyond the tolerance.
            blur: Give the density after noise of this size, as a map with coarse pixels needs.
            seed: Of the probes.
        """
        found, error = self.estimate_log_prob(
            x, condition=condition, tolerance=tolerance, probes=probes, blur=blur, seed=seed
        )
        if probes is None and (error > tolerance * self.domain.dim**0.5).any():
            warnings.warn(
                f"in {self.domain.dim} dimensions log_prob is an unbiased estimate, here with a "
                f"standard error of up to {float(error.max()):.3g} nats. estimate_log_prob returns "
                "each point's, and probes= lowers it",
                LikelihoodNoiseWarning,
                stacklevel=2,
            )
        return found

    @torch.inference_mode(False)
    def estimate_log_prob(
        self,
        x: Any,
        *,
        condition: Any = None,
        tolerance: float = 0.01,
        probes: int | None = None,
        blur: float | None = None,
        seed: int | None = 0,
    ) -> Estimate:
        """`log_prob`, and the standard error that the probes leave in each value."""
        if self.latents or self.traits.self_conditioning:
            raise ValueError("a latent or self-conditioned model has no likelihood")
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance!r}")
        if probes is not None:
            require_count("probes", probes)
        x, given, batch = self.check(x, condition, "x", anywhere=True)
        self.require_seen(given, "condition")
        self._require_fitted()
        inside = x.flatten(1)[:, 0].isfinite().nonzero()[:, 0].cpu()
        start = self._calibrated.new_zeros(1)
        if blur is not None and blur > self.sigma_range[0]:
            start = self._progress_at(blur, torch.Size())
        t, noise = self.sde.time(start), Noise.seeded(seed, self.device)
        result = self._calibrated.new_full((len(x),), -math.inf)
        error = torch.zeros_like(result)
        with evaluating(self), full_precision(result):
            size = self.gradient_chunk_size(given)
            if probes is None and self.domain.dim <= MOST_EXACT_DIMENSIONS:  # each row has a frame
                size = max(1, min(size, _FRAME_VALUES // math.prod(self.domain.shape) ** 2))
            for rows in (inside[chunk] for chunk in runs(len(inside), size)):
                features = self.features(take(given, rows))
                z = self.arrange(self.encode(x[rows].detach()))
                result[rows], error[rows] = estimate_log_likelihood(
                    self.sde,
                    self.field,
                    self.sde.place(z, t.expand(len(rows)), features),
                    noise,
                    features,
                    tolerance=tolerance,
                    probes=probes,
                    start=float(start),
                )
        result += self.domain.dim * self.sde.signal(t).log() - self.units.log_jacobian
        return Estimate(result.view(batch).to(x.device), error.view(batch).to(x.device))

    def save(self, path: storage.PathLike) -> None:
        """Write one safetensors file, atomically. `geodiff.load` reads it."""
        parts = self.parts()
        storage.write(path, parts | fingerprint.record(self, parts), self.state_dict())

    def parts(self) -> dict[str, Any]:
        """What a file describes, by the constructor's names."""
        return {
            "domain": self.domain,
            "sde": self.sde,
            "network": self.network,
            "symmetry": self.symmetry,
            "loss": self.objective,
            "condition": self.condition,
            "by": self.by,
            "autoencoder": self.latents and self.latents.autoencoder,
        }

    @torch.no_grad()
    def run_from(
        self,
        start: Tensor,
        features: Tensor | None,
        noise: Noise,
        sampler: Sampler | str | None = None,
        steps: int | None = None,
        guidance: Guides = None,
    ) -> Tensor:
        """Carry points of the prior to the data, in the process's coordinates."""
        generation = Generation(self, len(start), None, torch.Size(), sampler, steps, guidance)
        if generation.terms or generation.measurements:
            raise ValueError("a Cost, a Constraint or an Observed chooses its own starts")
        cases = torch.zeros(len(start), dtype=torch.long, device=start.device)
        return generation.carry(start, cases, features, noise, generation.steering)

    def _require_fitted(self) -> None:
        if not self.calibrated and self.traits.untrained:
            raise ValueError(
                "the model has learned nothing yet; call geodiff.fit(model, data) first, or "
                "model.calibrate(data) for an untrained baseline"
            )

    def _progress_at(self, sigma: Any, batch: torch.Size) -> Tensor:
        sigma, (low, high) = as_tensor(sigma, "sigma").detach(), self.sigma_range
        if not ((sigma >= 0.999 * low) & (sigma <= 1.001 * high)).all():
            raise ValueError(
                f"sigma must lie in the model's sigma_range, {low:.3g} to {high:.3g}; "
                "a model with sde=Brownian(sigma_min, sigma_max) has the range that you give"
            )
        if sigma.numel() != 1 and sigma.shape != batch:
            raise ValueError(f"sigma must be one number or have shape {tuple(batch)}")
        progress = self.sde.progress_at((sigma / self.units.unit).to(self._calibrated))
        return progress.flatten().expand(batch.numel())

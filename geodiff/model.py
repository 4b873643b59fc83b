"""`ScoreModel`: a domain, a process, a network and a group, composed."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from . import defaults, storage
from .conditions import Classes, Condition, Image
from .groups import SymmetryGroup
from .hinting import SamplingField, training_hints
from .latents import Latents
from .losses import DenoisingScoreMatching, Loss
from .manifolds import Domain, State
from .manifolds.domain import require_count
from .manifolds.layout import is_image
from .nn import Autoencoder, Network
from .sampling import Dynamics, Sampler, as_sampler, integrate, log_likelihood
from .sde import Process, best_route
from .summary import Summary
from .symmetry import WAYS, Frames, Hints, Regulariser, Way, standardise
from .tensors import Noise, as_points, as_tensor, evaluating, per_row, take

_CHUNK_ROWS, _CHUNK_VALUES = 4096, 2**20  # the most that the network gets at once, on a CPU
_CHUNK_PIXELS = 2**16  # each of which a U-Net turns into dozens of values
_GPU_CHUNK_FACTOR = 16
_SUMMARY_VALUES = 2**22
_NO_HINTS, _PLAIN_NETWORK = Hints(), Network()


class ScoreModel(nn.Module):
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

    _calibrated: Tensor  # 0 or 1; as a float it also follows the model's device and precision

    def __init__(
        self,
        domain: Domain,
        *,
        sde: Process | None = None,
        network: nn.Module | dict[str, Any] | None = None,
        symmetry: SymmetryGroup | None = None,
        by: str | None = None,
        loss: Loss | None = None,
        condition: Condition | None = None,
        autoencoder: Autoencoder | None = None,
    ) -> None:
        super().__init__()
        settings, network = (network, None) if isinstance(network, dict) else ({}, network)
        _require_kind("domain", domain, Domain, "Sphere(2)", optional=False)
        _require_kind("sde", sde, Process, "Brownian()")
        _require_kind("network", network, nn.Module, "nn.PointNetwork.for_domain(domain)")
        _require_kind("symmetry", symmetry, SymmetryGroup, "Cyclic(4)")
        _require_kind("loss", loss, Loss, "DenoisingScoreMatching()")
        _require_kind("condition", condition, Condition, "Classes(10) or Vector(3)")
        _require_kind("autoencoder", autoencoder, Autoencoder, "nn.SmallAutoencoder(3)")
        self._own = (domain,)  # in a tuple, since the process already holds any tensors of it
        sde = sde or defaults.process_for(domain)
        self.condition = condition = defaults.condition_for(domain, sde, symmetry, condition)
        self.latents = None
        if autoencoder is not None:
            picture = condition if isinstance(condition, Image) else None
            self.latents = Latents(autoencoder, domain, picture.size if picture else None, symmetry)
            domain = self.latents.domain
            if picture:
                picture.receive(domain.shape)
        inner, self.units = standardise(domain, symmetry, sde.standardises)
        self.sde = best_route(sde, inner)
        if isinstance(condition, Classes):
            self.sde.expect_classes(condition.size)
        self.symmetry = symmetry
        self.frames = Frames(symmetry, self.sde, condition) if symmetry else None
        if self.frames:
            self.sde.symmetrise(self.frames.action.orbit)
        self.by = defaults.way_for(domain, symmetry, condition, network, by)
        self.way = WAYS[self.by] if self.by else Way()
        self._regulariser = Regulariser()
        if network is None:
            network = defaults.network_for(domain, symmetry, self.by, condition, settings)
        defaults.require_fits(network, condition)
        self.network = network
        if self.traits.self_conditioning:
            self.sde.require_gaussian("self-conditioning")
        # A loss that is a module holds some of this model's state.
        own_loss = copy.deepcopy(loss) if isinstance(loss, nn.Module) else loss
        self.objective = own_loss or DenoisingScoreMatching()
        self.objective.require_suits(self.sde)
        self.register_buffer("_calibrated", torch.zeros(()))

    @property
    def domain(self) -> Domain:
        return self._own[0]

    @property
    def device(self) -> torch.device:
        return self._calibrated.device

    @property
    def calibrated(self) -> bool:
        return bool(self._calibrated)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The least and the most noise that the model knows, in the data's units."""
        ends = self.sde.sigma(self.sde.time(self._calibrated.new_tensor([0, 1])))
        return float(ends[0]) * self.units.unit, float(ends[1]) * self.units.unit

    def calibrate(self, data: Any, *, condition: Any = None) -> None:
        """Set the units, the range of noise and the network's scales from training data.

        `fit` does this the first time. Doing it again later spoils what has been learned.
        """
        x, given, _ = self.check(data, condition, "data")
        self.calibrate_rows(x, given)

        def draw(label: int, n: int) -> tuple[Tensor, Tensor] | None:
            own = x if given is None else x[(given == label).to(x.device)]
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
        if self.sde.standardises:
            self.units.calibrate(x.cpu(), self.frames.action if self.frames else None)
        copies = len(self.symmetry.matrices) if self.symmetry else 1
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

    def forward(
        self, z: Tensor, given: Tensor | None, noise: Noise, blur: Tensor | None = None
    ) -> Tensor:
        """The loss of each row of checked and encoded points."""
        return next(self.losses(z, given, noise, blur, batches=1))

    def losses(
        self, z: Tensor, given: Tensor | None, noise: Noise, blur: Tensor | None, batches: int
    ) -> Iterator[Tensor]:
        """`forward` for equal batches, each with evenly spread noise, computed on demand."""
        size = len(z) // batches
        strata = torch.cat([noise.permutation(size) for _ in range(batches)])
        t = self.sde.training_time(((strata + noise.uniform(len(z))) / size).to(z.dtype))
        blur = torch.zeros_like(t) if blur is None else blur
        features, penalties = self.features(given), []
        if self.frames and self.way.augments:
            turn = self.frames.at_random(len(z), noise)
            z, features = turn.point(z), turn.condition(features)
        field = self.field if self.way.averages_in_training else self._plain_field
        dropout = self.condition.dropout if self.condition else 0.0

        def hinted(state: State, t: Tensor, features: Tensor | None) -> Tensor:
            inputs = state, t, features
            remembers = self.traits.self_conditioning
            hints = training_hints(field, self.sde, inputs, dropout, remembers, noise)
            score = field(*inputs, hints)
            if self.frames and self.way.regularises and self.training:
                self._regulariser.follow(self.network)
                parts = self._plain_field, self.network, self.frames, self.sde
                penalties.append(self._regulariser.penalty(score, *parts, (*inputs, hints), noise))
            return score

        each = self.objective.in_batches(self.sde, hinted, z, t, noise, features, blur, size)
        for losses, times in zip(each, t.split(size), strict=True):
            while penalties:
                losses = losses + penalties.pop().view(-1, size).mean(0)
            yield losses * self.traits.emphasis(self.sde.sigma(times))

    def score(self, x: Any, sigma: Any, *, condition: Any = None) -> Tensor:
        """The Riemannian gradient of the log density once noise of size `sigma` is added.

        In flat space, a column under an eighth as wide as the widest gets less noise: its own is
        `sigma * model.units.scale / model.units.unit`.
        """
        if self.latents:
            raise ValueError("a latent model has a score only among its latents, not on images")
        x, given, batch = self.check(x, condition, "x")
        t = self.sde.time(self._progress_at(sigma, batch))
        signal = per_row(self.sde.signal(t), x)
        scores = []
        with evaluating(self), torch.set_grad_enabled(x.requires_grad):
            for rows in self.chunks(len(x)):
                features = self.features(take(given, rows))
                placed = self.sde.place(self.encode(x[rows]), t[rows], features)
                score = self.field(self.sde.domain.locate(placed), t[rows], features)
                scores.append((score * signal[rows] / self.units.scale).to(x))
        return torch.cat([x[:0], *scores]).reshape(*batch, *self.domain.shape)

    @torch.no_grad()
    def sample(
        self,
        n: int | None = None,
        *,
        condition: Any = None,
        sampler: Sampler | str | None = None,
        steps: int | None = None,
        guidance: float | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Draw (n, *shape) points; one for each condition; or, given both, (n, conditions, ...).

        Args:
            sampler: "rk4", "heun" or "euler" for the ODE, "sde" or "langevin"; in flat space also
                "ddim", "ddpm", "multistep", "multistep_sde" or "hybrid"; or a `Sampler`. The
                process has a default.
            steps: By default, enough for this sampler over the model's range of noise.
            guidance: How strongly to follow a condition that has `dropout`. 1 is the model's own
                conditional law, and 0 ignores the condition.
            seed: Makes the draw repeatable.
        """
        given, batch = self.check_condition(condition, "condition")
        if n is not None or given is None:
            batch = torch.Size([require_count("n, the number of samples,", n), *batch])
        given, noise = self.compress(None, given)[1], Noise.seeded(seed, self.device)
        points = self._calibrated.new_empty(
            batch.numel(), *self.domain.shape, dtype=self._point_dtype
        )
        with evaluating(self):
            for rows in self.chunks(len(points)):
                places = torch.arange(rows.start, rows.stop)
                features = None if given is None else self.features(given[places % len(given)])
                # Noise is drawn for the condition in a standard pose, so it turns with it.
                turn = self.frames.upright(features) if self.frames and self.way.exact else None
                features = turn.condition(features) if turn else features
                start = self.sde.sample_prior(len(places), noise, features).to(self._calibrated)
                end = self.run_from(start, features, noise, sampler, steps, guidance)
                points[rows] = self.decode(turn.back(end) if turn else end)
        return points.view(*batch, *self.domain.shape)

    @torch.inference_mode(False)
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
                exact up to 16 dimensions, and has 8 probes above.
            blur: Give the density after noise of this size, as a map with coarse pixels needs.
            seed: Of the probes.
        """
        if self.latents or self.traits.self_conditioning:
            raise ValueError("a latent or self-conditioned model has no likelihood")
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance!r}")
        if probes is not None:
            require_count("probes", probes)
        x, given, batch = self.check(x, condition, "x", anywhere=True)
        inside = x.flatten(1)[:, 0].isfinite().nonzero()[:, 0].cpu()
        start = self._calibrated.new_zeros(1)
        if blur is not None and blur > self.sigma_range[0]:
            start = self._progress_at(blur, torch.Size())
        t, noise = self.sde.time(start), Noise.seeded(seed, self.device)
        result = self._calibrated.new_full((len(x),), -math.inf)
        with evaluating(self):
            for rows in (inside[chunk] for chunk in self.chunks(len(inside))):
                features = self.features(take(given, rows))
                result[rows] = log_likelihood(
                    self.sde,
                    self.field,
                    self.sde.place(self.encode(x[rows].detach()), t.expand(len(rows)), features),
                    noise,
                    features,
                    tolerance=tolerance,
                    probes=probes,
                    start=float(start),
                )
        result += self.domain.dim * self.sde.signal(t).log() - self.units.log_jacobian
        return result.view(batch).to(x.device)

    def save(self, path: storage.PathLike) -> None:
        """Write one safetensors file, atomically. `geodiff.load` reads it."""
        parts = {
            "domain": self.domain,
            "sde": self.sde,
            "network": self.network,
            "symmetry": self.symmetry,
            "loss": self.objective,
            "condition": self.condition,
            "by": self.by,
            "autoencoder": self.latents and self.latents.autoencoder,
        }
        storage.write(path, parts, self.state_dict())

    # What follows serves `fit` and other loops, which work in the model's own units.

    @property
    def traits(self) -> Network:
        """What the network says of itself, or the defaults for a plain module."""
        return self.network if isinstance(self.network, Network) else _PLAIN_NETWORK

    @torch.no_grad()
    def run_from(
        self,
        start: Tensor,
        features: Tensor | None,
        noise: Noise,
        sampler: Sampler | str | None = None,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> Tensor:
        """Carry points of the prior to the data."""
        if guidance is not None and not (self.condition and self.condition.dropout):
            raise ValueError(
                "guidance needs a model that was also trained without its condition, as with "
                "Classes(10, dropout=0.1)"
            )
        sampler, (low, high) = as_sampler(sampler or self.sde.sampler), self.sigma_range
        if steps is None:
            steps = math.ceil(sampler.steps_per_decade * max(3, math.log10(high / low)))
            steps = min(steps, self.sde.most_steps or steps)
        strength = 1.0 if guidance is None else float(guidance)
        field = SamplingField(self.field, self.sde, strength, self.traits.self_conditioning)
        dynamics, state = Dynamics(self.sde, field, noise, features), self.sde.domain.locate(start)
        end = integrate(dynamics, sampler, state, require_count("steps", steps)).x
        if not end.isfinite().all():
            raise FloatingPointError("the score is NaN or infinite on a sample's path")
        return end

    def field(
        self, state: State, t: Tensor, features: Tensor | None, hints: Hints = _NO_HINTS
    ) -> Tensor:
        """The score at the process's time `t`, as samplers and losses see it."""
        if self.frames and self.way.averages:
            return self.frames.average(self._plain_field, state, t, features, hints)
        return self._plain_field(state, t, features, hints)

    def _plain_field(
        self,
        state: State,
        t: Tensor,
        features: Tensor | None,
        hints: Hints = _NO_HINTS,
        network: Callable[..., Tensor] | None = None,
    ) -> Tensor:
        x, sigma = self.sde.network_input(state.x, t, features), self.sde.sigma(t)
        given = () if features is None else (self._shown(features, hints.known),)
        options = {} if hints.estimate is None else {"estimate": hints.estimate}
        output = (self.network if network is None else network)(x, sigma, *given, **options)
        if output.shape != x.shape:
            raise ValueError(
                f"the network must return the shape of its input, {tuple(x.shape)}, "
                f"but gave {tuple(output.shape)}"
            )
        return self.sde.to_score(state, self.objective.rescale(output), t)

    def check(
        self, x: Any, condition: Any, name: str, *, anywhere: bool = False
    ) -> tuple[Tensor, Tensor | None, torch.Size]:
        """Valid points and their conditions, one pair a row, and the batch shape of the pairs."""
        x, batch = as_points(x, self.domain, name, anywhere=anywhere)
        given, given_batch = self.check_condition(condition, f"the condition of {name}")
        if given is None:
            return x, None, batch
        each = given.shape[1:]
        try:
            given = given.reshape(given_batch + each).expand(batch + each)
        except RuntimeError:
            raise ValueError(
                f"{name} holds points in shape {tuple(batch)}, but their conditions come in "
                f"shape {tuple(given_batch)}; give one for each point, or one for all"
            ) from None
        return x, given.reshape(len(x), *each), batch

    def compress(self, x: Any, given: Tensor | None) -> tuple[Any, Tensor | None]:
        """Checked points and conditions, with any images as their latents if there are such."""
        if self.latents is None:
            return x, given
        with evaluating(self):
            if given is not None and isinstance(self.condition, Image):
                given = self.latents.encode(given, 1)
            return None if x is None else self.latents.encode(x), given

    def encode(self, x: Tensor) -> Tensor:
        """Checked and compressed points in the model's units, on its device."""
        z = self.units.encode(x).to(self._calibrated.dtype)
        return z if self.domain is self.sde.domain else self.sde.domain.project(z)

    def decode(self, z: Tensor) -> Tensor:
        """Back to the user's points."""
        x = self.units.decode(z)
        if self.latents:
            return self.latents.decode(x)
        # A change of units can round across a wall.
        return x if self.domain is self.sde.domain else self.domain.project(x.to(self._point_dtype))

    def features(self, given: Tensor | None) -> Tensor | None:
        """Checked and compressed conditions, as the process and the field take them."""
        if self.condition is None or given is None:
            return None
        return self.condition.encode(given.to(self.device)).to(self._calibrated.dtype)

    @property
    def copies(self) -> int:
        """How many times the network is evaluated for each point, outside training."""
        return len(self.symmetry.matrices) if self.symmetry and self.way.averages else 1

    def orbits(self, z: Tensor) -> Tensor:
        """Encoded points under each of the group's matrices, stacked in front."""
        return self.frames.action.orbit(z) if self.frames else z[None]

    def augment(self, z: Tensor, noise: Noise) -> Tensor:
        """Encoded points, spread over their orbits where those are too large to list."""
        if self.frames is None or self.frames.group.order < math.inf:
            return z
        return torch.cat([self.frames.at_random(len(r), noise).point(r) for r in z.chunk(64)])

    def chunks(self, n: int) -> Iterator[slice]:
        """Runs of rows that are small enough for one call of the field."""
        shape = self.sde.domain.shape
        size = min(_CHUNK_ROWS, _CHUNK_VALUES // math.prod(shape))
        if is_image(self.domain.layout):
            size = min(size, _CHUNK_PIXELS // math.prod(shape[1:]))
        size = max(1, size * (1 if self.device.type == "cpu" else _GPU_CHUNK_FACTOR) // self.copies)
        return (slice(start, min(start + size, n)) for start in range(0, n, size))

    def check_condition(self, values: Any, name: str) -> tuple[Tensor | None, torch.Size]:
        if self.condition is None:
            if values is not None:
                raise ValueError("the model takes no condition; declare one in ScoreModel(...)")
            return None, torch.Size()
        if values is None:
            raise ValueError(f"the model is conditional, and {name} is missing")
        return self.condition.check(values, name)

    def _shown(self, features: Tensor | None, known: Tensor | None) -> Tensor | None:
        if self.condition is None or features is None:
            return None
        return self.condition.hide(features, known)

    @property
    def _point_dtype(self) -> torch.dtype:
        dtype = torch.promote_types(self.units.dtype, self._calibrated.dtype)
        return torch.promote_types(dtype, self.domain.dtype)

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


def _require_kind(name: str, value: Any, kind: type, example: str, optional: bool = True) -> None:
    if not isinstance(value, kind) and not (optional and value is None):
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}; got {value!r}")

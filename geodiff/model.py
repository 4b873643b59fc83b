"""`ScoreModel`: a domain, a process, a network and a group, composed."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from . import storage
from .conditions import Classes, Condition
from .groups import SymmetryGroup
from .losses import DenoisingScoreMatching, Loss
from .manifolds import Domain, State
from .manifolds.domain import require_count
from .nn import PointNetwork
from .sampling import Dynamics, Sampler, as_sampler, integrate, log_likelihood
from .sde import Brownian, Process, best_route
from .summary import Summary
from .symmetry import FrameAverage, standardise
from .tensors import Noise, as_points, as_tensor, per_row, take

_CHUNK_ROWS, _CHUNK_VALUES = 4096, 2**20  # the most that the network gets at once, on a CPU
_GPU_CHUNK_FACTOR = 16
_SUMMARY_VALUES = 2**22


class ScoreModel(nn.Module):
    """A diffusion model on `domain`. Every other part has a default that suits the domain.

    Args:
        domain: Where the data lives.
        sde: The forward process.
        network: A module called as `network(x, sigma)`, or `network(x, sigma, condition)`, with
            one sigma for each row. It returns sigma x score in the shape of x; the model takes
            the tangent part.
        symmetry: A group under which the score is exactly equivariant.
        loss: The training objective.
        condition: What the model is given, such as `Classes(10)` or `Vector(3)`.
    """

    _calibrated: Tensor  # 0 or 1; as a float it also follows the model's device and precision

    def __init__(
        self,
        domain: Domain,
        *,
        sde: Process | None = None,
        network: nn.Module | None = None,
        symmetry: SymmetryGroup | None = None,
        loss: Loss | None = None,
        condition: Condition | None = None,
    ) -> None:
        super().__init__()
        _require_kind("domain", domain, Domain, "Sphere(2)", optional=False)
        _require_kind("sde", sde, Process, "Brownian()")
        _require_kind("network", network, nn.Module, "nn.PointNetwork.for_domain(domain)")
        _require_kind("symmetry", symmetry, SymmetryGroup, "Cyclic(4)")
        _require_kind("loss", loss, Loss, "DenoisingScoreMatching()")
        _require_kind("condition", condition, Condition, "Classes(10) or Vector(3)")
        sde = sde or Brownian()
        inner, self.units = standardise(domain, symmetry, sde.standardises)
        self._own = (domain,)  # in a tuple, since the process already holds any tensors of it
        self.sde = best_route(sde, inner)
        if isinstance(condition, Classes):
            self.sde.expect_classes(condition.size)
        self.condition = copy.deepcopy(condition)  # it holds this model's calibration
        if network is None:
            network = PointNetwork.for_domain(domain, condition.size if condition else 0)
        self.network = network
        self.symmetry = symmetry
        self.frames = FrameAverage(symmetry, self.sde, condition) if symmetry else None
        if self.frames:
            self.sde.symmetrise(self.frames.action.orbit)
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
            return z, z.new_zeros(n)

        self.sde.match_prior(draw)

    @torch.no_grad()
    def calibrate_rows(self, x: Tensor, given: Tensor | None) -> None:
        """`calibrate`, for rows that have been checked."""
        if not (x != x[:1]).any():
            raise ValueError(f"data needs at least two different points, got {min(len(x), 1)}")
        if self.condition is not None and given is not None:
            self.condition.calibrate(given)
        if self.sde.standardises:
            self.units.calibrate(x.cpu(), self.frames.action if self.frames else None)
        most = max(256, _SUMMARY_VALUES // (x[0].numel() * self.copies))
        rows = Noise.seeded(0).permutation(len(x))[:most]
        points = self.orbits(self.encode(x[rows])).flatten(0, 1).cpu()
        summary = Summary(
            points, self.sde.domain, len(x) * self.copies, given is not None, self.copies
        )
        self.sde.calibrate(summary, self.units.unit)
        if isinstance(self.network, PointNetwork):
            seen = replace(summary, points=self.sde.as_seen(points.to(self.device)).cpu())
            self.network.calibrate(seen, self.sigma_range[0] / self.units.unit)
        self._calibrated.fill_(1)

    def loss(self, x: Any, *, condition: Any = None, seed: int | None = None) -> Tensor:
        """The mean training loss of a batch, for a loop of your own. Call `calibrate` first."""
        x, given, _ = self.check(x, condition, "x")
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
        features = self._features(given)
        return self.objective.in_batches(self.sde, self.field, z, t, noise, features, blur, size)

    def score(self, x: Any, sigma: Any, *, condition: Any = None) -> Tensor:
        """The Riemannian gradient of the log density once noise of size `sigma` is added.

        In flat space, a column under an eighth as wide as the widest gets less noise: its own is
        `sigma * model.units.scale / model.units.unit`.
        """
        x, given, batch = self.check(x, condition, "x")
        t = self.sde.time(self._progress_at(sigma, batch))
        signal = per_row(self.sde.signal(t), x)
        scores = []
        with self.evaluating(), torch.set_grad_enabled(x.requires_grad):
            for rows in self.chunks(len(x)):
                state = self.sde.domain.locate(self.encode(x[rows]) * signal[rows])
                score = self.field(state, t[rows], self._features(take(given, rows)))
                scores.append((score * signal[rows] / self.units.scale).to(x))
        return torch.cat([x[:0], *scores]).reshape(*batch, *self.domain.shape)

    @torch.no_grad()
    def sample(
        self,
        n: int | None = None,
        *,
        condition: Any = None,
        sampler: Sampler | str = "rk4",
        steps: int | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """Draw (n, *shape) points; one for each condition; or, given both, (n, conditions, ...).

        Args:
            sampler: "rk4", "heun" or "euler" for the ODE, "sde", "langevin", or a `Sampler`.
            steps: By default, enough for this sampler over the model's range of noise.
            seed: Makes the draw repeatable.
        """
        given, batch = self._check_condition(condition, "condition")
        if n is not None or given is None:
            batch = torch.Size([require_count("n, the number of samples,", n), *batch])
        sampler, (low, high) = as_sampler(sampler), self.sigma_range
        if steps is None:
            steps = math.ceil(sampler.steps_per_decade * max(3, math.log10(high / low)))
        steps, noise = require_count("steps", steps), Noise.seeded(seed, self.device)
        dtype = torch.promote_types(self.units.dtype, self._calibrated.dtype)
        dtype = torch.promote_types(dtype, self.domain.dtype)
        points = torch.empty(batch.numel(), *self.domain.shape, dtype=dtype, device=self.device)
        with self.evaluating():
            for rows in self.chunks(len(points)):
                places = torch.arange(rows.start, rows.stop)
                features = None if given is None else self._features(given[places % len(given)])
                start = self.sde.sample_prior(len(places), noise, features).to(self._calibrated)
                dynamics = Dynamics(self.sde, self.field, noise, features)
                end = integrate(dynamics, sampler, self.sde.domain.locate(start), steps).x
                if not end.isfinite().all():
                    raise FloatingPointError("the score is NaN or infinite on a sample's path")
                points[rows] = self.units.decode(end)
                if self.domain is not self.sde.domain:  # a change of units can round across a wall
                    points[rows] = self.domain.project(points[rows])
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
        if not tolerance > 0:
            raise ValueError(f"tolerance must be positive, got {tolerance!r}")
        if probes is not None:
            require_count("probes", probes)
        x, given, batch = self.check(x, condition, "x", anywhere=True)
        inside = x.flatten(1)[:, 0].isfinite().nonzero()[:, 0].cpu()
        start = self._calibrated.new_zeros(1)
        if blur is not None and blur > self.sigma_range[0]:
            start = self._progress_at(blur, torch.Size())
        signal, noise = self.sde.signal(self.sde.time(start)), Noise.seeded(seed, self.device)
        result = self._calibrated.new_full((len(x),), -math.inf)
        with self.evaluating():
            for rows in (inside[chunk] for chunk in self.chunks(len(inside))):
                result[rows] = log_likelihood(
                    self.sde,
                    self.field,
                    self.encode(x[rows].detach()) * signal,
                    noise,
                    self._features(take(given, rows)),
                    tolerance=tolerance,
                    probes=probes,
                    start=float(start),
                )
        result += self.domain.dim * signal.log() - self.units.log_jacobian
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
        }
        storage.write(path, parts, self.state_dict())

    # What follows serves `fit` and other loops, which work in the model's own units.

    def field(self, state: State, t: Tensor, features: Tensor | None) -> Tensor:
        """The score at the process's time `t`, as samplers and losses see it."""
        if self.frames is None:
            return self._plain_field(state, t, features)
        return self.frames(self.sde.domain, self._plain_field, state, t, features)

    def _plain_field(self, state: State, t: Tensor, features: Tensor | None) -> Tensor:
        x, sigma = self.sde.network_input(state.x, t, features), self.sde.sigma(t)
        output = self.network(x, sigma, *(() if features is None else (features,)))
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
        given, given_batch = self._check_condition(condition, f"the condition of {name}")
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

    def encode(self, x: Tensor) -> Tensor:
        """Checked points in the model's units, on its device."""
        z = self.units.encode(x).to(self._calibrated.dtype)
        return z if self.domain is self.sde.domain else self.sde.domain.project(z)

    @property
    def copies(self) -> int:
        """How many times the network is evaluated for each point."""
        return self.symmetry.order if self.symmetry else 1

    def orbits(self, z: Tensor) -> Tensor:
        """Encoded points under every element of the group: (copies, n, *shape)."""
        return self.frames.action.orbit(z) if self.frames else z[None]

    def chunks(self, n: int) -> Iterator[slice]:
        """Runs of rows that are small enough for one call of the field."""
        size = min(_CHUNK_ROWS, _CHUNK_VALUES // math.prod(self.domain.shape))
        size = max(1, size * (1 if self.device.type == "cpu" else _GPU_CHUNK_FACTOR) // self.copies)
        return (slice(start, min(start + size, n)) for start in range(0, n, size))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch off dropout and its like for a while."""
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            yield
        finally:
            for module, training in modes:
                module.training = training

    def _check_condition(self, values: Any, name: str) -> tuple[Tensor | None, torch.Size]:
        if self.condition is None:
            if values is not None:
                raise ValueError("the model takes no condition; declare one in ScoreModel(...)")
            return None, torch.Size()
        if values is None:
            raise ValueError(f"the model is conditional, and {name} is missing")
        return self.condition.check(values, name)

    def _features(self, given: Tensor | None) -> Tensor | None:
        if self.condition is None or given is None:
            return None
        return self.condition.encode(given.to(self.device)).to(self._calibrated.dtype)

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

"""A model's parts put together: the field, the loss and the codec that the loops work with."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from . import defaults
from .conditions import Classes, Condition, Image
from .groups import SymmetryGroup
from .hinting import training_hints
from .latents import Latents
from .losses import DenoisingScoreMatching, Loss
from .manifolds import Domain, State
from .manifolds.layout import is_image
from .manifolds.rows import rows_last, runs
from .memory import rows_that_fit
from .nn import Autoencoder, Network
from .noise import Noise
from .sde import Process, best_route
from .symmetry import WAYS, Frames, Hints, Regulariser, Way, standardise
from .tensors import as_points, evaluating, full_precision, tile

_CHUNK_ROWS, _CHUNK_VALUES = 4096, 2**20  # the most that the network gets at once, on a CPU
_CHUNK_PIXELS = 2**16  # each of which a U-Net turns into dozens of values
_GPU_CHUNK_FACTOR = 16
_NO_HINTS, _PLAIN_NETWORK = Hints(), Network()


class Composition(nn.Module):
    """All of a `ScoreModel` but what its users call. It works in the model's own units."""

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
            self.sde.expect_classes(condition.size, bool(condition.dropout))
        self.symmetry = symmetry
        self.frames = Frames(symmetry, self.sde, condition) if symmetry else None
        if self.frames:
            self.sde.symmetrise(self.frames.action.orbit)
        self.by = defaults.way_for(domain, symmetry, condition, network, by)
        self.way = WAYS[self.by] if self.by else Way()
        self.regulariser = Regulariser()
        if network is None:
            network = defaults.network_for(domain, symmetry, self.by, condition, settings)
        defaults.require_fits(network, domain, condition)
        self.network = network
        self._caller: Callable[..., Tensor] | None = None  # stands in for it while `running`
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
    def dtype(self) -> torch.dtype:
        return self._calibrated.dtype

    @property
    def calibrated(self) -> bool:
        return bool(self._calibrated)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The least and the most noise that the model knows, in the data's units."""
        ends = self.sde.sigma(self.sde.time(self._calibrated.new_tensor([0, 1])))
        return float(ends[0]) * self.units.unit, float(ends[1]) * self.units.unit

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
        if self.condition is not None and given is not None and torch.is_grad_enabled():
            self.condition.observe(given)
        features, penalties = self.features(given), []
        if self.frames and self.way.augments:
            turn = self.frames.at_random(len(z), noise)
            z, features = turn.point(z), turn.condition(features)
        z = self.arrange(z)
        field = self.field if self.way.averages_in_training else self._plain_field
        dropout = self.condition.dropout if self.condition else 0.0

        def hinted(state: State, t: Tensor, features: Tensor | None) -> Tensor:
            inputs = state, t, features
            remembers = self.traits.self_conditioning
            hints = training_hints(field, self.sde, inputs, dropout, remembers, noise)
            score = field(*inputs, hints)
            if self.frames and self.way.regularises and self.training:
                self.regulariser.follow(self.network)
                parts = self._plain_field, self.network, self.frames, self.sde
                penalties.append(self.regulariser.penalty(score, *parts, (*inputs, hints), noise))
            return score

        each = self.objective.in_batches(self.sde, hinted, z, t, noise, features, blur, size)
        for losses, times in zip(each, t.split(size), strict=True):
            while penalties:
                losses = losses + penalties.pop().view(-1, size).mean(0)
            yield losses * self.traits.emphasis(self.sde.sigma(times))

    @property
    def traits(self) -> Network:
        """What the network says of itself, or the defaults for a plain module."""
        return self.network if isinstance(self.network, Network) else _PLAIN_NETWORK

    @contextmanager
    def running(
        self, *, precision: str | None = None, compile: bool | dict[str, Any] = False
    ) -> Iterator[None]:
        """Call the network, and it alone, in another way for a while.

        Args:
            precision: "bfloat16" for mixed precision. Geometry stays in float32 or better.
            compile: Whether to use `torch.compile`; or its options.
        """
        if precision not in (None, "bfloat16"):
            raise ValueError(
                f"precision must be None or 'bfloat16', got {precision!r}; float16 has too small "
                "a range for scores"
            )
        network: Any = self.network
        if compile:
            network = torch.compile(network, **compile if isinstance(compile, dict) else {})

        def call(x: Tensor, *arguments: Tensor, **options: Tensor) -> Tensor:
            with torch.autocast(x.device.type, torch.bfloat16, enabled=bool(precision)):
                return network(x, *arguments, **options).to(x.dtype)

        before = self._caller
        self._caller = call if precision or compile else before
        try:
            yield
        finally:
            self._caller = before

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """No dropout; and under an exact symmetry no TF32, which would loosen it to 1e-3."""
        exact = self.frames is not None and self.way.exact
        with evaluating(self), full_precision(self._calibrated) if exact else nullcontext():
            yield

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
        x = x if self.traits.takes_rows_last or is_image(self.domain.layout) else x.contiguous()
        call = (self._caller or self.network) if network is None else network
        output = call(x, sigma, *given, **options)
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

    def arrange(self, z: Tensor) -> Tensor:
        """Encoded points, laid out in memory as suits the loops."""
        return rows_last(z) if self.traits.takes_rows_last else z

    def decode(self, z: Tensor) -> Tensor:
        """Back to the user's points."""
        x = self.units.decode(z)
        if self.latents:
            return self.latents.decode(x)
        # A change of units can round across a wall.
        return x if self.domain is self.sde.domain else self.domain.project(x.to(self.point_dtype))

    def features(self, given: Tensor | None) -> Tensor | None:
        """Checked and compressed conditions, as the process and the field take them."""
        if self.condition is None or given is None:
            return None
        return self.condition.encode(given.to(self.device)).to(self._calibrated.dtype)

    @property
    def copies(self) -> int:
        """How many times the network is evaluated for each point, outside training."""
        return self.orbit_size if self.way.averages else 1

    @property
    def orbit_size(self) -> int:
        return len(self.symmetry.matrices) if self.symmetry else 1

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
        return runs(n, self.chunk_size)

    @property
    def chunk_size(self) -> int:
        shape = self.sde.domain.shape
        size = min(_CHUNK_ROWS, _CHUNK_VALUES // math.prod(shape))
        if is_image(self.domain.layout):
            size = min(size, _CHUNK_PIXELS // math.prod(shape[1:]))
        return max(1, size * (1 if self.device.type == "cpu" else _GPU_CHUNK_FACTOR) // self.copies)

    def gradient_chunk_size(self, given: Tensor | None) -> int:
        """`chunk_size`, or less if the field's graph for so many rows would not fit on a GPU."""
        features = self.features(None if given is None else given[:1])

        def evaluate(rows: int) -> None:
            own, t = tile(features, rows), self.sde.time(self._calibrated.expand(rows))
            x = self.sde.sample_prior(rows, Noise.seeded(0, self.device), own).to(t)
            self.field(self.sde.domain.locate(x.requires_grad_()), t, own)

        if given is not None and not len(given):
            return self.chunk_size
        return rows_that_fit(evaluate, self.chunk_size, self.device)

    def check_condition(self, values: Any, name: str) -> tuple[Tensor | None, torch.Size]:
        if self.condition is None:
            if values is not None:
                raise ValueError("the model takes no condition; declare one in ScoreModel(...)")
            return None, torch.Size()
        if values is None:
            raise ValueError(f"the model is conditional, and {name} is missing")
        return self.condition.check(values, name)

    def require_seen(self, given: Tensor | None, name: str) -> None:
        """Refuse checked and compressed conditions that lie far outside training."""
        if self.condition is not None and given is not None:
            latent = self.latents is not None and isinstance(self.condition, Image)
            self.condition.require_seen(given, f"the latents of {name}" if latent else name)

    def _shown(self, features: Tensor | None, known: Tensor | None) -> Tensor | None:
        if self.condition is None or features is None:
            return None
        return self.condition.hide(features, known)

    @property
    def point_dtype(self) -> torch.dtype:
        dtype = torch.promote_types(self.units.dtype, self._calibrated.dtype)
        return torch.promote_types(dtype, self.domain.dtype)


def _require_kind(name: str, value: Any, kind: type, example: str, optional: bool = True) -> None:
    if not isinstance(value, kind) and not (optional and value is None):
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}; got {value!r}")

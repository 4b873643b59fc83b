"""One call of `ScoreModel.sample`: its conditions and guidance, bound to the model."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .composition import Composition
from .hinting import SamplingField
from .manifolds import State
from .manifolds.checks import require_count
from .manifolds.rows import runs
from .noise import Noise
from .sampling import (
    ApproximateGuidanceWarning,
    Course,
    Dynamics,
    EffectiveSizeWarning,
    Guidance,
    Observed,
    Sampler,
    Steering,
    as_sampler,
    guided_start,
    integrate,
)
from .sampling.moments import STEPS_PER_DECADE, MomentMatching
from .sampling.observed import Measurements
from .sampling.potentials import MOST_VALUES, Potential
from .sampling.source import Source, Term
from .sampling.tilted import INDEPENDENT, Tilted
from .sde import Field
from .symmetry.frames import Turn
from .team import Team
from .tensors import per_row, take

Guides = float | Guidance | Sequence[float | Guidance] | None


class Generation(Source):
    """Samples for each case: each pair of a condition and a measurement, after broadcasting.

    Attributes:
        batch: The batch shape of the result.
        terms: The potentials that weights can follow.
        measurements: Those of too many values for that, which guide the score instead.
    """

    def __init__(
        self,
        model: Composition,
        n: int | None,
        given: Tensor | None,
        batch: torch.Size,
        sampler: Sampler | str | None,
        steps: int | None,
        guidance: Guides,
    ) -> None:
        self.model, self.given = model, given
        self.scale, self.hooks, potentials = _parse(model, guidance)
        self.chunk = model.gradient_chunk_size(given) if potentials else model.chunk_size
        probes = self._probes() if potentials else torch.empty(0)
        measured = [p.on(model.domain, probes) for p in potentials if isinstance(p, Observed)]
        try:
            cases = torch.broadcast_shapes(batch, *(each.batch for each in measured))
        except RuntimeError:
            raise ValueError(
                f"the conditions come in shape {tuple(batch)} and the measurements in "
                f"{[tuple(each.batch) for each in measured]}; give one for each, or one for all"
            ) from None
        self.batch = cases
        if n is not None or (given is None and not measured):
            self.batch = torch.Size([require_count("n, the number of samples,", n), *cases])
        others = [p.on(probes, self.batch) for p in potentials if isinstance(p, Potential)]
        self.cases = torch.broadcast_shapes(cases, *(each.batch for each in others))
        self._conditions = self._spread(batch)
        self._observed = [(each, self._spread(each.batch)) for each in measured]
        self.terms = [Term(each, self._spread(each.batch)) for each in others]
        self.measurements: Measurements | None = None
        self._add_measurements()
        self.sampler = self._choose(sampler)
        self.given_steps = None if steps is None else require_count("steps", steps)
        self.course = self._course(None)
        self.steering = Steering(self.course, self.hooks) if self.hooks else None

    def _add_measurements(self) -> None:
        """Weights can follow a few values, or any number that depend on a few coordinates."""
        few = [each for each in self._observed if each[0].size <= MOST_VALUES]
        many = [each for each in self._observed if each[0].size > MOST_VALUES]
        weighed: list[Potential] = [Measurements(few)] if few else []
        if many and math.prod(self.model.sde.domain.shape) <= MOST_VALUES:
            weighed.append(Measurements(many).as_cost())
        elif many:
            self.measurements = Measurements(many)
        self.terms[:0] = [Term(each, self._spread(self.cases)) for each in weighed]

    def run(self, noise: Noise, team: Team, particles: int | None) -> Tensor:
        """The samples, of which each member of the team draws a part."""
        model, total, count = self.model, self.batch.numel(), self.cases.numel()
        points = torch.zeros(
            total, *model.domain.shape, dtype=model.point_dtype, device=model.device
        )
        if self.measurements:
            warnings.warn(
                f"a measurement of over {MOST_VALUES} values guides by moment matching, which is "
                "exact only for Gaussian data and a linear operator",
                ApproximateGuidanceWarning,
                stacklevel=3,
            )
        if self.terms and total:
            self._fill_tilted(points.unflatten(0, (-1, count)), noise, team, particles)
        else:
            # A guidance of the user's own may hold something for each row, so it sees them all.
            parts = [slice(0, total)] if self.hooks and total else model.chunks(total)
            for number, rows in list(enumerate(parts))[team.rank :: team.size]:
                cases = torch.arange(rows.start, rows.stop, device=model.device) % count
                points[rows] = self.sample(cases, noise.branch(number))
        team.add_up(points)
        return points.view(*self.batch, *model.domain.shape)

    def _fill_tilted(self, points: Tensor, noise: Noise, team: Team, particles: int | None) -> None:
        n, count = points.shape[:2]
        if particles is not None and require_count("particles", particles) < n:
            raise ValueError(f"{n} samples need at least as many particles, got {particles}")
        self.chunk = min(team.gather(self.chunk))  # so that all divide the cases alike
        tilted, worth = Tilted(self, self.terms, n, count, particles), points.new_zeros(count)
        for number, block in list(enumerate(tilted.blocks()))[team.rank :: team.size]:
            cases = torch.arange(block.start, block.stop, device=points.device)
            for done, drawn, sizes in tilted.draw(cases, noise.branch(number)):
                points[:, done], worth[done] = drawn.transpose(0, 1).to(points), sizes.to(worth)
        team.add_up(worth)
        if (worth < INDEPENDENT * n).any():
            whose = " of one condition or measurement" if count > 1 else ""
            problem = f"are worth about {float(worth.min()):.3g} independent draws"
            if not worth.all():
                problem = "may miss the law: the cost is flat on them, but far lower nearby"
            warning = EffectiveSizeWarning(
                f"the {n} guided samples{whose} {problem}; sample(particles=) spends more"
            )
            warning.effective_size = worth.view(self.cases)
            warnings.warn(warning, stacklevel=5)

    def features(self, cases: Tensor) -> Tensor | None:
        return self.model.features(take(self.given, self._conditions[cases].cpu()))

    def field(self, cases: Tensor, estimate: Tensor | None = None) -> Field:
        model = self.model
        field = SamplingField(
            model.field, model.sde, self.scale, model.traits.self_conditioning, estimate
        )
        if not self.measurements:
            return field
        return MomentMatching(field, self.course, self.measurements, cases)

    def start(self, cases: Tensor, noise: Noise) -> Tensor:
        return self.model.arrange(
            self._start(len(cases), noise, self.features(cases), self.steering)
        )

    def sample(self, cases: Tensor, noise: Noise) -> Tensor:
        model, features = self.model, self.features(cases)
        # Noise is drawn for the condition in a standard pose, so it turns with it.
        upright = model.frames and model.way.exact and not self.measurements
        turn = model.frames.upright(features) if model.frames and upright else None
        features = turn.condition(features) if turn else features
        steering = Steering(self._course(turn), self.hooks) if self.hooks else None
        start = self._start(len(cases), noise, features, steering)
        end = self.carry(start, cases, features, noise, steering)
        return self.decode(turn.back(end) if turn else end, cases)

    def carry(
        self,
        start: Tensor,
        cases: Tensor,
        features: Tensor | None,
        noise: Noise,
        steering: Steering | None,
    ) -> Tensor:
        """From points of the prior to the data, in the process's coordinates."""
        model, sampler = self.model, self.sampler
        fields = [(rows, self.field(cases[rows])) for rows in runs(len(cases), self.chunk)]

        def chunked(state: State, t: Tensor, features: Tensor | None) -> Tensor:
            return torch.cat([f(state.select(r), t[r], take(features, r)) for r, f in fields])

        per_decade = max(sampler.steps_per_decade, STEPS_PER_DECADE * bool(self.measurements))
        steps = self.given_steps or min(self._steps(per_decade), model.sde.most_steps or math.inf)
        field = chunked if len(fields) > 1 else fields[0][1]
        dynamics = Dynamics(model.sde, field, noise, features, steering)
        end = integrate(
            dynamics, sampler, model.sde.domain.locate(model.arrange(start)), int(steps)
        ).x
        if not end.isfinite().all():
            raise FloatingPointError("the score is NaN or infinite on a sample's path")
        return end

    def decode(self, z: Tensor, cases: Tensor) -> Tensor:
        points = self.model.decode(z).to(self.model.point_dtype)
        for observed, own in self._observed:
            points = observed.impose(points, own[cases])
        return points

    def steps(self, per_decade: int) -> int:
        return max(self._steps(per_decade), self.given_steps or 1)

    def _steps(self, per_decade: int) -> int:
        low, high = self.model.sigma_range
        decades = max(1.5 if self.model.sde.follows_data else 3, math.log10(high / low))
        return math.ceil(per_decade * decades)

    def _start(
        self, n: int, noise: Noise, features: Tensor | None, steering: Steering | None
    ) -> Tensor:
        start = guided_start(self.model.sde, n, noise, features, self.scale, steering)
        return start.to(self.model.device, self.model.dtype)

    def _choose(self, named: Sampler | str | None) -> Sampler:
        sampler = as_sampler(named or self.model.sde.sampler)
        if sampler.stochastic or not self.measurements:
            return sampler
        # An ODE never forgets that its prior knew nothing of the measurement.
        fitting = "multistep_sde" if self.model.sde.gaussian else "adams_sde"
        if named:
            raise ValueError(
                f"a measurement of over {MOST_VALUES} values needs a stochastic sampler, such as "
                f"{fitting!r}; {type(sampler).__name__} would give another law"
            )
        return as_sampler(fitting)

    def _probes(self) -> Tensor:
        """Two ordinary points to show a potential: near the data's centre, and further out."""
        model, domain = self.model, self.model.sde.domain
        centre = domain.origin().to(model.device, model.dtype).expand(2, *domain.shape)
        sizes = per_row(centre.new_tensor([0.3, 2]) * domain.length_scale, centre)
        offsets = sizes * Noise.seeded(0, model.device).tangent(domain, domain.locate(centre))
        return model.decode(domain.exp(centre, offsets)).to(model.point_dtype)

    def _spread(self, batch: torch.Size) -> Tensor:
        """For each case, its place in a batch that broadcasts to theirs."""
        places = torch.arange(batch.numel(), device=self.model.device)
        return places.view(batch).expand(self.cases).flatten()

    def _course(self, turn: Turn | None) -> Course:
        model, dtype = self.model, self.model.point_dtype

        def decode(z: Tensor) -> Tensor:
            x = model.units.decode(turn.back(z) if turn else z).to(dtype)
            return model.latents.decode(x) if model.latents else x

        def encode(x: Tensor) -> Tensor:
            z = model.encode(model.compress(x, None)[0])
            return turn.point(z) if turn else z

        return Course(model.sde, decode, encode, model.traits.data_variance)


def _parse(model: Composition, guidance: Guides) -> tuple[float, list[Guidance], list[Guidance]]:
    """The classifier-free guidance scale, the guidances that hook into the loop, and the rest."""
    listed = guidance if isinstance(guidance, Sequence) else [guidance] * (guidance is not None)
    scales: list[Any] = [each for each in listed if not isinstance(each, Guidance)]
    if len(scales) > 1 or any(callable(each) for each in scales):
        raise TypeError(
            "guidance takes one number, and instances of Guidance; wrap a function in "
            "sampling.Cost or sampling.Constraint"
        )
    if scales and not (model.condition and model.condition.dropout):
        raise ValueError(
            "guidance needs a model that was also trained without its condition, as with "
            "Classes(10, dropout=0.1)"
        )
    potentials = [each for each in listed if isinstance(each, Guidance) and each.weighs]
    hooks = [each for each in listed if isinstance(each, Guidance) and not each.weighs]
    return float(scales[0]) if scales else 1.0, hooks, potentials

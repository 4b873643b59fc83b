"""The one likelihood: log p(x) = log prior(x_end) + the integral of the flow's divergence."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..calculus import draw_probes, gradient, probe_directions, volume_term
from ..manifolds import State
from ..manifolds.rows import pick_rows
from ..noise import Noise
from ..sde import Field, Process
from ..tensors import per_row, take
from .geodesics import excursion

MOST_EXACT_DIMENSIONS = 512
_FEW_DIRECTIONS, _BATCH_ROWS, _BATCH_VALUES = 16, 256, 2**16
_DEFAULT_PROBES = 8
_LONGEST_STEP = 1 / 12  # of the whole path, so that no scale of the density is stepped over
_MOST_STEPS = 5000


class Estimate(NamedTuple):
    """Log densities, and the standard error that Hutchinson's probes leave in each (0 if exact)."""

    log_prob: Tensor
    standard_error: Tensor


class LikelihoodNoiseWarning(UserWarning):
    """The log densities are estimates, with a standard error beyond the tolerance."""


class _Rates(NamedTuple):
    """Derivatives in time: of the point, and of the log volume around it, in all and by probe."""

    velocity: Tensor
    divergence: Tensor
    by_probe: Tensor


@dataclass
class _Flow:
    process: Process
    field: Field
    condition: Tensor | None
    probes: Tensor | None  # (rows, probes, *shape) random signs, kept along each path

    def rates(self, state: State, t: Tensor, rows: Tensor) -> _Rates:
        domain, count = self.process.domain, len(rows)
        directions = probe_directions(domain, state, take(self.probes, rows))
        # With few rows, copies of each take several directions in one backward pass.
        room = min(_BATCH_ROWS // count, _BATCH_VALUES // state.x.numel())
        copies = max(1, min(room, len(directions))) if len(directions) > _FEW_DIRECTIONS else 1
        if copies > 1:
            own = torch.arange(count, device=rows.device).repeat(copies)
            state, t, rows = state.select(own), t[own], rows[own]
        traces = []
        with torch.enable_grad():
            x = state.x.detach().requires_grad_()
            velocity = self.process.reverse_drift(
                self.field, State(x, state.chart), t, take(self.condition, rows), stochastic=False
            )
            volume = volume_term(velocity, domain, x).detach()[:count].flatten(1).sum(1)
        for batch in directions.split(copies):
            along = batch[0] if copies == 1 else batch.flatten(0, 1)
            if len(batch) < copies:
                along = torch.cat([along, torch.zeros_like(x[len(along) :])])
            traces.append((along * gradient(velocity, x, along)).flatten(1).sum(1))
        each = torch.cat(traces).view(-1, count)[: len(directions)].T
        by_probe = each[:, :0] if self.probes is None else each * len(directions)
        return _Rates(velocity.detach()[:count], volume + each.sum(1), by_probe)


def log_likelihood(
    process: Process,
    field: Field,
    x: Tensor,
    noise: Noise,
    condition: Tensor | None = None,
    *,
    tolerance: float,
    probes: int | None = None,
    start: float = 0.0,
) -> Tensor:
    """`estimate_log_likelihood`, without the standard error."""
    options: dict[str, Any] = {"tolerance": tolerance, "probes": probes, "start": start}
    return estimate_log_likelihood(process, field, x, noise, condition, **options).log_prob


@torch.no_grad()
def estimate_log_likelihood(
    process: Process,
    field: Field,
    x: Tensor,
    noise: Noise,
    condition: Tensor | None = None,
    *,
    tolerance: float,
    probes: int | None = None,
    start: float = 0.0,
) -> Estimate:
    """Log density at `x` of the law that the probability-flow ODE gives at progress `start`.

    Each row takes its own steps, with the Bogacki-Shampine 3(2) pair, so its result does not
    depend on the other rows. The divergence is exact up to 512 dimensions; above, or when `probes`
    is given, it is Hutchinson's unbiased estimate.
    """
    domain = process.domain
    process.prior_log_prob(x[:0], take(condition, slice(0)))  # refuse before the work, if at all
    method = "rademacher" if probes or domain.dim > MOST_EXACT_DIMENSIONS else "exact"
    signs = draw_probes(method, probes or _DEFAULT_PROBES, x, noise)
    flow = _Flow(process, field, condition, signs)

    state, rows = domain.locate(x), torch.arange(len(x), device=x.device)
    progress, total = x.new_full((len(x),), start), x.new_zeros(len(x))
    step = torch.full_like(progress, _LONGEST_STEP / 2)
    first = flow.rates(state, process.time(progress), rows)
    ends, by_probe = torch.empty_like(x), torch.zeros_like(first.by_probe)
    for _ in range(_MOST_STEPS):
        last_step = step >= 1 - progress
        step = torch.where(last_step, 1 - progress, step)
        t = process.time(progress)
        dt = process.time(progress + step) - t
        end, last, growth, probed, error = _try_step(flow, state, t, dt, first, rows)
        if not error.isfinite().all():
            raise FloatingPointError("the score is NaN or infinite on a path of the likelihood")
        accepted = error <= tolerance * domain.dim**0.5

        chart = None if end.chart is None else _choose(accepted, end.chart, state.chart)
        state = State(_choose(accepted, end.x, state.x), chart)
        first = _Rates(*(_choose(accepted, new, old) for new, old in zip(last, first, strict=True)))
        total[rows] += accepted * growth
        by_probe[rows] += accepted[:, None] * probed
        progress = progress + accepted * step
        factor = 0.85 * (tolerance * domain.dim**0.5 / error) ** (1 / 3)
        step = (step * factor.clamp(0.2, 3)).clamp(max=_LONGEST_STEP)

        ends[rows] = state.x
        going = (~(accepted & last_step)).nonzero()[:, 0]
        if not len(going):
            total += process.prior_log_prob(ends, condition)
            return Estimate(total, _standard_error(by_probe))
        state, first = state.select(going), _Rates(*(pick_rows(rate, going) for rate in first))
        rows, progress, step = rows[going], progress[going], step[going]
    raise RuntimeError(
        f"the likelihood of a point did not reach tolerance={tolerance} in {_MOST_STEPS} steps; "
        "raise it"
    )


def _try_step(
    flow: _Flow, state: State, t: Tensor, dt: Tensor, first: _Rates, rows: Tensor
) -> tuple[State, _Rates, Tensor, Tensor, Tensor]:
    """The end state, the rates there, the growth in log volume in all and by probe, and the error.

    The volume is followed through its side, volume^(1 / dim). Around a narrow peak that grows in
    proportion to sigma, just as the point's offset does, so neither gathers an error that would
    add up over the decades of noise.
    """
    process, domain, stride = flow.process, flow.process.domain, per_row(dt, state.x)

    def stage(fraction: float, move: Tensor, swell: Tensor) -> tuple[State, _Rates, Tensor, Tensor]:
        end, bring_home = excursion(domain, state, move)
        rates = flow.rates(end, t + fraction * dt, rows)
        k = stride * bring_home(rates.velocity)
        return end, rates, k, (1 + swell) * dt * rates.divergence / domain.dim

    k1, s1 = stride * first.velocity, dt * first.divergence / domain.dim
    _, second, k2, s2 = stage(1 / 2, k1 / 2, s1 / 2)
    _, third, k3, s3 = stage(3 / 4, k2 * 3 / 4, s2 * 3 / 4)
    swell = (2 * s1 + 3 * s2 + 4 * s3) / 9
    end, last, k4, s4 = stage(1, (2 * k1 + 3 * k2 + 4 * k3) / 9, swell)

    # A slip of one sigma in the point costs about one nat.
    sigma = process.resolution(t + dt)
    slip = domain.norm(state.x, (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / per_row(sigma, k1))
    swell = swell.clamp(min=-0.999)  # a step that far off is rejected below
    side_slip = (-5 * s1 + 6 * s2 + 8 * s3 - 9 * s4).abs() / (1 + swell)
    probed = dt[:, None] * (2 * first.by_probe + 3 * second.by_probe + 4 * third.by_probe) / 9
    return end, last, domain.dim * swell.log1p(), probed, (slip + domain.dim * side_slip) / 72


def _standard_error(by_probe: Tensor) -> Tensor:
    count = by_probe.shape[1]
    if count < 2:  # with one probe it is unknown
        return by_probe.new_full(by_probe.shape[:1], torch.inf if count else 0)
    return by_probe.std(1) / count**0.5


def _choose(accepted: Tensor, new: Tensor, old: Tensor | None) -> Tensor:
    return new if old is None else torch.where(per_row(accepted, new), new, old)

"""The one likelihood: log p(x) = log prior(x_end) + the integral of the flow's divergence."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..calculus import divergence_of, draw_probes
from ..manifolds import State
from ..manifolds.rows import pick_rows
from ..noise import Noise
from ..sde import Field, Process
from ..tensors import per_row, take
from .geodesics import excursion

MOST_EXACT_DIMENSIONS = 16
_DEFAULT_PROBES = 8
_LONGEST_STEP = 1 / 12  # of the whole path, so that no scale of the density is stepped over
_MOST_STEPS = 5000


class _Rates(NamedTuple):
    """Derivatives in time: of the point, and of the log volume around it."""

    velocity: Tensor
    divergence: Tensor


@dataclass
class _Flow:
    process: Process
    field: Field
    condition: Tensor | None
    probes: Tensor | None  # (rows, probes, *shape) random signs, kept along each path

    def rates(self, state: State, t: Tensor, rows: Tensor) -> _Rates:
        domain = self.process.domain
        with torch.enable_grad():
            state = State(state.x.detach().requires_grad_(), state.chart)
            velocity = self.process.reverse_drift(
                self.field, state, t, take(self.condition, rows), stochastic=False
            )
            divergence = divergence_of(velocity, domain, state, take(self.probes, rows))
        return _Rates(velocity.detach(), divergence)


@torch.no_grad()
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
    """Log density at `x` of the law that the probability-flow ODE gives at progress `start`.

    Each row takes its own steps, with the Bogacki-Shampine 3(2) pair, so its result does not
    depend on the other rows. The divergence is exact in low dimensions; in high ones, or when
    `probes` is given, it is Hutchinson's unbiased estimate.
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
    ends = torch.empty_like(x)
    for _ in range(_MOST_STEPS):
        last_step = step >= 1 - progress
        step = torch.where(last_step, 1 - progress, step)
        t = process.time(progress)
        dt = process.time(progress + step) - t
        end, last, growth, error = _try_step(flow, state, t, dt, first, rows)
        if not error.isfinite().all():
            raise FloatingPointError("the score is NaN or infinite on a path of the likelihood")
        accepted = error <= tolerance * domain.dim**0.5

        chart = None if end.chart is None else _choose(accepted, end.chart, state.chart)
        state = State(_choose(accepted, end.x, state.x), chart)
        first = _Rates(*(_choose(accepted, new, old) for new, old in zip(last, first, strict=True)))
        total[rows] += accepted * growth
        progress = progress + accepted * step
        factor = 0.85 * (tolerance * domain.dim**0.5 / error) ** (1 / 3)
        step = (step * factor.clamp(0.2, 3)).clamp(max=_LONGEST_STEP)

        ends[rows] = state.x
        going = (~(accepted & last_step)).nonzero()[:, 0]
        if not len(going):
            return total + process.prior_log_prob(ends, condition)
        state, first = state.select(going), _Rates(*(pick_rows(rate, going) for rate in first))
        rows, progress, step = rows[going], progress[going], step[going]
    raise RuntimeError(
        f"the likelihood of a point did not reach tolerance={tolerance} in {_MOST_STEPS} steps; "
        "raise it"
    )


def _try_step(
    flow: _Flow, state: State, t: Tensor, dt: Tensor, first: _Rates, rows: Tensor
) -> tuple[State, _Rates, Tensor, Tensor]:
    """The end state, the rates there, the growth in log volume, and the error in nats.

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
    *_, k2, s2 = stage(1 / 2, k1 / 2, s1 / 2)
    *_, k3, s3 = stage(3 / 4, k2 * 3 / 4, s2 * 3 / 4)
    swell = (2 * s1 + 3 * s2 + 4 * s3) / 9
    end, last, k4, s4 = stage(1, (2 * k1 + 3 * k2 + 4 * k3) / 9, swell)

    # A slip of one sigma in the point costs about one nat.
    sigma = process.resolution(t + dt)
    slip = domain.norm(state.x, (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / per_row(sigma, k1))
    swell = swell.clamp(min=-0.999)  # a step that far off is rejected below
    side_slip = (-5 * s1 + 6 * s2 + 8 * s3 - 9 * s4).abs() / (1 + swell)
    return end, last, domain.dim * swell.log1p(), (slip + domain.dim * side_slip) / 72


def _choose(accepted: Tensor, new: Tensor, old: Tensor | None) -> Tensor:
    return new if old is None else torch.where(per_row(accepted, new), new, old)

"""The density exp(-distance(x, centre)^2 / (2 width^2)), on a domain with unique geodesics."""

import math

import torch
from scipy import optimize
from torch import Tensor

from ..manifolds import Domain
from ..noise import Noise
from ..tensors import per_row

_MOST_JACOBIAN_VALUES, _FEWEST_PROBES, _MOST_PROBES = 2**21, 1024, 16_384
_CHAIN_STEPS = 24


def centre_of(domain: Domain, points: Tensor) -> Tensor:
    """The point with the least mean square distance to `points`."""
    centre = points[0]
    for _ in range(100):
        offsets = domain.logmap(centre, points)
        radius, mean = domain.norm(centre, offsets).mean(), offsets.mean(0)
        if domain.norm(centre, mean) <= 1e-5 * radius:
            break
        centre = domain.exp(centre, mean / (1 + radius / domain.length_scale / 4))
    return centre


def whitening(domain: Domain, x: Tensor) -> Tensor:
    """The matrix that undoes `random_tangent` at `x`, so that metric lengths become plain ones."""
    axes, frame = _axes_and_frame(domain, x)
    return torch.stack([domain.inner(x, each.expand_as(axes), axes) for each in frame])


def fit_width(domain: Domain, centre: Tensor, spread: float) -> tuple[float, float]:
    """The width that gives a mean square distance of dim x spread^2, and the log normaliser.

    Both come from importance sampling in the tangent space, with exp's Jacobian by differences.
    """
    dim, centre = domain.dim, centre.double()
    frame = _axes_and_frame(domain, centre)[1].flatten(1)
    basis = torch.linalg.svd(whitening(domain, centre) @ frame.T).Vh[:dim] @ frame
    count = min(max(_MOST_JACOBIAN_VALUES // basis.numel(), _FEWEST_PROBES), _MOST_PROBES)
    unit = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count).double()
    draws = torch.special.ndtri(unit.clamp(1e-7, 1 - 1e-7)).to(centre)

    v = (spread * draws @ basis).view(count, *domain.shape)
    ends, nudge = domain.exp(centre, v), 1e-5 * spread
    slopes = [(domain.exp(centre, v + nudge * e.view_as(centre)) - ends) / nudge for e in basis]
    jacobian = torch.stack(slopes, 1).flatten(2)
    log_volumes = torch.linalg.svdvals(jacobian).log().sum(1) + domain.log_volume_element(ends)
    squares = draws.square().sum(1)
    log_flat = dim / 2 * math.log(2 * math.pi * spread**2)
    # Far out, the coordinates of a ball run out of digits; such draws carry no weight anyway.
    log_weights = (log_volumes + squares / 2 + log_flat).nan_to_num(-math.inf, -math.inf)

    def weigh(share: float) -> Tensor:
        return log_weights - squares / (2 * share**2)

    share = optimize.brentq(lambda share: float(weigh(share).softmax(0) @ squares) - dim, 0.02, 4)
    return share * spread, float(weigh(share).logsumexp(0)) - math.log(count)


def sample(
    domain: Domain, centre: Tensor, width: Tensor, spread: Tensor, n: int, noise: Noise
) -> Tensor:
    """Metropolis-adjusted Langevin steps along geodesics, from a wrapped normal of this spread."""

    def energy_and_force(x: Tensor) -> tuple[Tensor, Tensor]:
        force = domain.logmap(x, centre) / width
        return domain.inner(x, force) / 2, force

    state = domain.locate(centre.expand(n, *domain.shape))
    x = domain.exp(state.x, spread * noise.tangent(domain, state))
    (energy, force), step = energy_and_force(x), 1.1 * domain.dim ** (-1 / 6)
    for _ in range(_CHAIN_STEPS):
        state = domain.locate(x)
        momentum = noise.tangent(domain, state)
        moved = domain.move(state, step * width * (momentum + step / 2 * force))
        end = moved.state.x
        end_energy, end_force = energy_and_force(end)
        end_momentum = moved.velocity / (step * width) + step / 2 * end_force
        kinetic = (domain.inner(end, end_momentum) - domain.inner(x, momentum)) / 2
        taken = noise.uniform(n).log() < energy - end_energy - kinetic
        x, force = (
            torch.where(per_row(taken, x), *pair) for pair in ((end, x), (end_force, force))
        )
        energy = torch.where(taken, end_energy, energy)
    return x


def _axes_and_frame(domain: Domain, x: Tensor) -> tuple[Tensor, Tensor]:
    """The ambient axes, projected at `x`; and the same as `random_tangent` turns them."""
    axes = torch.eye(x.numel(), dtype=x.dtype, device=x.device).view(-1, *x.shape)
    state = domain.locate(x.expand_as(axes))
    return domain.tangent_at(state, axes), domain.random_tangent(state, axes)

"""The unit n-sphere's heat kernel as a function of the angle, and the quantiles of that angle."""

import math
from functools import cache

import numpy as np
import scipy
import torch
from scipy import special
from torch import Tensor

_NODES, _SPACING = 20, 0.4  # trapezoid rule, in units of sigma
_TABLE_SIGMAS, _TABLE_ANGLES, _TABLE_RADII = 96, 96, 256


def log_area(n: int) -> float:
    """Logarithm of the unit n-sphere's area."""
    return math.log(2) + (n + 1) / 2 * math.log(math.pi) - math.lgamma((n + 1) / 2)


def log_kernel(n: int, theta: Tensor, sigma: Tensor) -> Tensor:
    """Log heat kernel at angle `theta`, in float64.

    The eigenfunction series needs 1 / sigma terms and cancels in the tails. Instead, with
    rho = (n - 1) / 2, each exp(-sigma^2 (l + rho)^2 / 2) is the Gaussian mean of
    exp(i phi (l + rho)), which sums the series into Poisson's kernel. Substituting
    phi^2 = theta^2 + psi^2 and running psi through the saddle point leaves an integrand that
    hardly oscillates, so the same few nodes serve every angle, sigma and dimension.
    """
    theta, sigma = torch.broadcast_tensors(theta.double().clamp(max=math.pi), sigma.double())
    sigma = sigma.clamp(max=math.sqrt(80 / n))  # uniform to rounding from here on
    with torch.no_grad():
        height = _saddle_height(n, theta, sigma)
    nodes = (torch.arange(_NODES, dtype=theta.dtype, device=theta.device) + 0.5) * _SPACING
    psi = torch.complex(sigma[..., None] * nodes, height[..., None].expand(*height.shape, _NODES))
    terms = _log_integrand(n, theta[..., None], sigma[..., None], psi)
    peak = terms.real.amax(-1).detach()
    integral = (terms - peak[..., None]).exp().real.sum(-1) * 2 * _SPACING / math.sqrt(2 * math.pi)
    gaussian = (sigma * (n - 1)) ** 2 / 8 - (theta / sigma) ** 2 / 2
    return integral.log() + peak + gaussian - log_area(n)


def _log_integrand(n: int, theta: Tensor, sigma: Tensor, psi: Tensor) -> Tensor:
    phi = (theta**2 + psi**2).sqrt()
    near = psi**2 / (phi + theta)  # phi - theta, without the cancellation
    poles = (-(1j * near).expm1()).log() + (-(1j * (phi + theta)).expm1()).log()
    numerator = (-(2j * phi).expm1() * psi / phi).log() + 0.5j * (n - 1) * phi
    return numerator - (n + 1) / 2 * poles - (psi / sigma) ** 2 / 2


def _saddle_height(n: int, theta: Tensor, sigma: Tensor) -> Tensor:
    """Where on psi's imaginary axis the integrand is least, to well within sigma."""
    low = sigma * math.sqrt(n + 1)
    high = 2 * low + sigma**2 * n
    for _ in range(3 + int(math.log2(n))):
        middle = (low + high) / 2
        below, above = (
            _log_integrand(n, theta, sigma, sigma * (1e-3 + 1j * (middle / sigma + side))).real
            for side in (-0.01, 0.01)
        )
        low, high = (
            torch.where(below < above, low, middle),
            torch.where(below < above, middle, high),
        )
    return (low + high) / 2


def table_limits(n: int) -> tuple[float, float]:
    """The largest sigma and the largest Gaussian radius in `noise_table`."""
    return math.sqrt(28 / n), math.sqrt(n) + 5


@cache
def noise_table(n: int) -> Tensor:
    """Angle / sigma and sigma x score, as (2, sigmas, radii) on even grids from zero.

    A standard Gaussian tangent of length r is sent to the angle of the same quantile.
    """
    sigma_top, radius_top = table_limits(n)
    sigmas = np.linspace(0, sigma_top, _TABLE_SIGMAS)[1:, None]
    radii = np.linspace(0, radius_top, _TABLE_RADII)
    reach = np.minimum(math.pi, sigmas * (radius_top + 1))
    coarse, fine = np.linspace(0, 1, _TABLE_ANGLES), np.linspace(0, 1, 2049)
    values = log_kernel(n, torch.from_numpy(reach * coarse), torch.from_numpy(sigmas)).numpy()
    spline = scipy.interpolate.CubicSpline(coarse, values, axis=1)
    middles = (fine[1:] + fine[:-1]) / 2
    log_mass = spline(middles) + (n - 1) * np.log(np.sin(reach * middles))
    masses = special.softmax(log_mass, axis=1)
    quantiles = special.gammainc(n / 2, radii**2 / 2)
    rows = [(radii, -radii)]
    for sigma, end, mass, slope in zip(sigmas, reach, masses, spline(fine, 1), strict=True):
        where = np.interp(quantiles, np.append(0, mass.cumsum()), fine)
        rows.append((where * end / sigma, np.interp(where, fine, slope) * sigma / end))
    return torch.from_numpy(np.array(rows)).transpose(0, 1).contiguous()

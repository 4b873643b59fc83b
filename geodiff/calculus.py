"""The divergence of a vector field on a domain, exact or by Hutchinson's estimate."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .manifolds import Domain, State
from .manifolds.checks import require_count
from .noise import Noise
from .tensors import as_points

METHODS = ("exact", "rademacher", "gaussian")


def divergence(
    field: Callable[[Tensor], Tensor],
    x: Any,
    domain: Domain,
    *,
    method: str = "exact",
    probes: int = 1,
    seed: int | None = None,
) -> Tensor:
    """The divergence at `x`, in the domain's metric, of a tangent `field` that maps rows to rows.

    Args:
        method: "exact", or "rademacher" or "gaussian" for an unbiased estimate.
        probes: How many random directions an estimate averages over.
    """
    rows, batch = as_points(x, domain, "x")
    noise = Noise.seeded(seed, rows.device)
    draws = draw_probes(require_method(method), require_count("probes", probes), rows, noise)
    with torch.enable_grad():
        state = domain.locate(rows.detach().requires_grad_())
        return divergence_of(field(state.x), domain, state, draws).view(batch)


def require_method(method: str) -> str:
    if method not in METHODS:
        raise ValueError(f"the divergence must be one of {METHODS}, got {method!r}")
    return method


def draw_probes(method: str, count: int, x: Tensor, noise: Noise) -> Tensor | None:
    """(rows, count, *shape) ambient vectors of unit covariance, or None for the exact trace."""
    if method == "exact":
        return None
    draws = noise.normal(len(x), count, *x.shape[1:]).to(x.dtype)
    return draws.sign() if method == "rademacher" else draws


def divergence_of(
    vectors: Tensor, domain: Domain, state: State, probes: Tensor | None, *, trained: bool = False
) -> Tensor:
    """Of `vectors` that autograd traced from `state.x`. It has a gradient only if `trained`."""
    terms = volume_term(vectors, domain, state.x, trained=trained)
    for direction in probe_directions(domain, state, probes):
        terms = terms + direction * gradient(vectors, state.x, direction, trained=trained)
    total = terms.flatten(1).sum(1)
    return total if trained else total.detach()


def volume_term(vectors: Tensor, domain: Domain, x: Tensor, *, trained: bool = False) -> Tensor:
    """Summed over coordinates, it is div v less the trace of dv: v . grad log(volume element)."""
    log_element = domain.log_volume_element(x)
    return vectors * gradient(log_element, x, torch.ones_like(log_element), trained=trained)


@torch.no_grad()
def probe_directions(domain: Domain, state: State, probes: Tensor | None) -> Tensor:
    """Tangents e_i, stacked in front, whose sum of e_i . dv e_i is the trace or estimates it."""
    fixed = State(state.x.detach(), state.chart)
    if probes is None:
        return domain.tangent_frame(fixed)
    scaled = probes.transpose(0, 1) / probes.shape[1] ** 0.5
    return torch.stack([domain.tangent_at(fixed, each) for each in scaled])


def gradient(output: Tensor, x: Tensor, along: Tensor, *, trained: bool = False) -> Tensor:
    """The vector-Jacobian product, which is 0 where `output` does not depend on `x`."""
    if not output.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(
        output, x, along, retain_graph=True, create_graph=trained, materialize_grads=True
    )[0]

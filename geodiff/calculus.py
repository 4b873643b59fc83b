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
    x = state.x

    def gradient(output: Tensor, along: Tensor) -> Tensor:
        if not output.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(
            output, x, along, retain_graph=True, create_graph=trained, materialize_grads=True
        )[0]

    with torch.no_grad():
        fixed = State(x.detach(), state.chart)
        if probes is None:
            directions = domain.tangent_frame(fixed)
        else:
            scaled = probes.transpose(0, 1) / probes.shape[1] ** 0.5
            directions = torch.stack([domain.tangent_at(fixed, each) for each in scaled])
    # div v = trace of dv over the tangent space + v . grad log(volume element)
    log_element = domain.log_volume_element(x)
    terms = vectors * gradient(log_element, torch.ones_like(log_element))
    for direction in directions:
        terms = terms + direction * gradient(vectors, direction)
    total = terms.flatten(1).sum(1)
    return total if trained else total.detach()

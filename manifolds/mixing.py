"""How a walk spreads over a compact domain, measured with the domain's own steps."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse, spatial
from torch import Tensor

from .links import linked
from .rows import row_lengths

if TYPE_CHECKING:
    from .domain import Domain

_WALKERS, _LANDMARKS, _NEIGHBOURS = 4096, 32, 12
_LONGEST_WALK = 30  # times the domain's extent
_LEAST_PIECE = 16  # points; fewer may just be tucked into a corner


def extent(domain: "Domain") -> float:
    """The root mean square distance of uniform points from their mean."""
    return _scouts(domain, torch.Generator().manual_seed(0))[2]


def bend_radius(domain: "Domain") -> float:
    """The radius of curvature that nine geodesics in ten exceed."""
    generator = torch.Generator().manual_seed(0)
    x, v, extent = _scouts(domain, generator)
    v = v * (1e-2 * extent / domain.dim**0.5)
    turned = domain.move(domain.locate(x), v).velocity - v
    bends = row_lengths(turned) / row_lengths(v) / domain.norm(x, v)
    return 1 / max(float(bends.nanquantile(0.9)), 1 / extent)


def mixing_length(domain: "Domain") -> float:
    """1 / sqrt(lambda_1), from the most lasting correlation between a walk's start and its end."""
    generator = torch.Generator().manual_seed(0)
    start, _, extent = _scouts(domain, generator)
    landmarks = start[:_LANDMARKS].flatten(1).double()
    width = torch.cdist(landmarks, landmarks).sort().values[:, 2].median()

    def features(x: Tensor) -> Tensor:
        distances = torch.cdist(x.flatten(1).double(), landmarks)
        return (-((distances / width) ** 2) / 2).softmax(1)

    before = features(start)
    x, walked, sigma = start, 0.0, extent / 4 / domain.dim**0.5
    while sigma < _LONGEST_WALK * extent:
        x = domain.walk(x, math.sqrt(sigma**2 - walked**2), steps=6, generator=generator)
        memory = _most_correlation(before, features(x))
        if memory < 0.55:
            return sigma / math.sqrt(-2 * math.log(max(memory, 0.01)))
        walked, sigma = sigma, sigma * min(2, 1.1 * math.sqrt(0.65 / -math.log(memory)))
    raise in_pieces(domain, "")


def require_one_piece(domain: "Domain", data: Tensor) -> None:
    """Refuse a domain of few dimensions in which `data` and uniform points cannot all be linked."""
    if domain.dim > 3:  # points stand too far apart to be linked, and `mixing_length` must tell
        return
    uniform = domain.sample_uniform(_WALKERS, generator=torch.Generator().manual_seed(0))
    x = torch.cat([uniform, data[:: 1 + 4 * len(data) // _WALKERS].to(uniform)])
    rows = np.repeat(np.arange(len(x)), _NEIGHBOURS)
    # Linking data only to uniform points keeps a tight cluster from being its own island.
    near = spatial.KDTree(uniform.flatten(1)).query(x.flatten(1), _NEIGHBOURS + 1)[1][:, 1:].ravel()
    links = linked(domain, x[rows], x[near]).numpy()
    graph = sparse.coo_array((np.ones(links.sum()), (rows[links], near[links])), (len(x),) * 2)
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    pieces = np.flatnonzero(np.bincount(labels) >= _LEAST_PIECE)
    if len(pieces) > 1:
        places = [x[labels == piece][0].numpy().round(3) for piece in pieces[:2]]
        raise in_pieces(domain, f" (at {places[0]} and at {places[1]})")


def in_pieces(domain: "Domain", where: str) -> ValueError:
    return ValueError(
        f"{domain!r} is in separate pieces{where}, or in parts with a very thin neck between them. "
        "Noise cannot cross, so a model that starts from the uniform law (one with a Vector, "
        "in a Product or above three dimensions) could not learn their shares; fit one to each"
    )


def _scouts(domain: "Domain", generator: torch.Generator) -> tuple[Tensor, Tensor, float]:
    """Uniform points, a standard tangent at each, and the points' extent in the metric."""
    x = domain.sample_uniform(_WALKERS, generator=generator)
    v = domain.random_tangent(domain.locate(x), torch.randn(x.shape, generator=generator))
    stretch = (row_lengths(v).square().mean() / domain.dim).sqrt()
    return x, v, float(x.var(0).sum().sqrt() / stretch)


def _most_correlation(before: Tensor, after: Tensor) -> float:
    both = torch.cat([before, after])
    left, values, _ = torch.linalg.svd(both - both.mean(0), full_matrices=False)
    first, second = left[:, values > 1e-6 * values[0]].chunk(2)
    return min(float(torch.linalg.eigvalsh(first.T @ second + second.T @ first)[-1]), 1 - 1e-9)

"""How far to spread each training point, so that a network that fits them well still generalises.

Trained to the end, a diffusion model returns its training points. Spreading each point first
moves that limit to a kernel estimate, and costs nothing: the heat kernel of the spread and that
of the noise compose. A point's width is a random multiple of the distance to its neighbours, and
the odds of the multiples are those that best predict points left out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from ..manifolds import Domain
from ..model import ScoreModel
from ..noise import Noise
from ..repeats import first_copies
from ..summary import neighbour_tree
from .rows import Rows

_LOW_DIMENSIONS = 3  # up to here a kernel estimate is nearly as good as any, and trees are quick
_MOST_SEARCH = 1e10  # operations; in high dimensions a tree compares every pair
_MOST_POINTS = 200_000  # above, no run of the default length sees a point often enough to learn it
_RANKS = (4, 24)  # of the neighbours whose distance sets a point's own scale
_MULTIPLES = 2.0 ** torch.arange(-8, 3)
_QUERIES, _TERMS = 2000, 64


@dataclass
class Smoothing:
    """A point's width is one of its `radii` times a multiple, each pair with its own odds."""

    radii: Tensor  # (points, kinds)
    multiples: Tensor
    cumulative_odds: Tensor  # over kinds x multiples

    def draw(self, rows: Tensor, noise: Noise) -> Tensor:
        choice = torch.searchsorted(self.cumulative_odds[:-1], noise.uniform(len(rows)))
        count = len(self.multiples)
        return self.radii[rows, choice // count] * self.multiples[choice % count]


class ClassSmoothing:
    """Each class spread by its own neighbours, as its own table of the prior needs."""

    def __init__(self, model: ScoreModel, rows: Rows, labels: Tensor) -> None:
        self.labels, self.dtype = labels, rows.points.dtype
        self.places, self.each = torch.empty_like(labels), {}
        for label in labels.unique().tolist():
            own = labels == label
            self.places[own] = torch.arange(int(own.sum()), device=labels.device)
            self.each[label] = fit_smoothing(model, rows[own])

    def draw(self, rows: Tensor, noise: Noise) -> Tensor:
        widths = torch.zeros_like(rows, dtype=self.dtype)
        for label, smoothing in self.each.items():
            if smoothing is not None:
                own = self.labels[rows] == label
                widths[own] = smoothing.draw(self.places[rows[own]], noise)
        return widths


def smoothed_from_the_start(model: ScoreModel) -> bool:
    """Elsewhere smoothing may blur what the network could learn, so it waits for overfitting."""
    return model.sde.domain.dim <= _LOW_DIMENSIONS and (
        model.condition is None or model.sde.follows_data
    )


def fit_smoothing(model: ScoreModel, rows: Rows) -> Smoothing | None:
    """For training rows in the model's units, or None if there are too many to need it."""
    if rows.hashes is None:
        return _fit_to_points(model, rows.points)
    # A point that stands under several conditions must not be predicted from itself.
    distinct, places = first_copies(rows.hashes[:, 0]).unique(return_inverse=True)
    smoothing = _fit_to_points(model, rows.points[distinct])
    return smoothing and replace(smoothing, radii=smoothing.radii[places])


def _fit_to_points(model: ScoreModel, points: Tensor) -> Smoothing | None:
    domain, n = model.sde.domain, len(points)
    most = _MOST_POINTS if domain.dim <= _LOW_DIMENSIONS else (_MOST_SEARCH / domain.dim) ** 0.5
    if n < 3 or n * model.orbit_size > most:
        return None
    tree = neighbour_tree(model.sde.as_seen(model.orbits(points).flatten(0, 1)), domain)
    distinct = KDTree(np.unique(tree.data, axis=0), boxsize=tree.boxsize)
    ranks = np.minimum([*_RANKS, *np.add(_RANKS, 1)], distinct.n - 1)
    nearest = distinct.query(tree.data[:n], np.arange(ranks.max() + 1) + 1)[0]
    radii, next_radii = torch.from_numpy(nearest[:, ranks]).float().chunk(2, 1)

    queries = Noise.seeded(0).permutation(n)[:_QUERIES]
    found = tree.query(tree.data[queries], min(_TERMS, tree.n))
    distances, sources = torch.from_numpy(found[0]).float(), torch.from_numpy(found[1]) % n
    distances[sources == queries[:, None]] = math.inf
    # Leaving a query out also moves the radii that it was within.
    within = (distances[..., None] <= radii[sources]) & (distances[..., None] > 0)
    left_out = torch.where(within, next_radii[sources], radii[sources])
    # The last kind of radius is the same for every point.
    common = 4 * radii[:, -1].median()
    radii, left_out = (
        functional.pad(each, (0, 1), value=float(common)) for each in (radii, left_out)
    )

    multiples = _MULTIPLES * math.sqrt(2 / domain.dim)  # a width applies to each dimension
    widths = (left_out.movedim(2, 0)[:, None] * multiples[:, None, None]).flatten(0, 1)
    sigma_min = model.sigma_range[0] / model.units.unit
    odds = _best_odds(distances, widths**2 + sigma_min**2, domain.dim, model.sde.log_volume_seen)
    radii = radii * _roundness(distinct, domain)
    return Smoothing(
        radii.to(points),
        multiples.to(points),
        odds.cumsum(0).to(points.device, torch.get_default_dtype()),
    )


def _best_odds(distances: Tensor, variances: Tensor, dim: int, log_room: float) -> Tensor:
    """The likeliest mixture of Gaussian estimates, from (choices, queries, terms) variances."""
    log_terms = -dim / 2 * (2 * math.pi * variances).log()
    log_terms.clamp_(min=-log_room)  # no kernel is flatter than the uniform law
    log_terms -= (distances**2 / (2 * variances)).clamp_(max=1e30)
    log_terms -= log_terms.amax((0, 2), keepdim=True)
    likelihoods = log_terms.clamp_(min=-60).exp_().sum(2)
    odds = likelihoods.new_full((len(variances),), 1 / len(variances))
    for _ in range(50):  # expectation-maximisation
        odds = odds * (likelihoods / (odds @ likelihoods)).mean(1)
    return odds


def _roundness(tree: KDTree, domain: Domain) -> float:
    """1 where neighbourhoods are round; less along a thin curve, which would be blurred."""
    if tree.n < 20 or domain.dim > _LOW_DIMENSIONS:
        return 1.0
    points = tree.data[:: 1 + tree.n // _QUERIES]
    offsets = tree.data[tree.query(points, 8)[1]] - points[:, None]
    if tree.boxsize is not None:
        offsets -= tree.boxsize * np.round(offsets / (2 * np.pi))
    widths = np.linalg.svd(offsets - offsets.mean(1, keepdims=True), compute_uv=False)
    return min(1.0, float(np.median(widths[:, domain.dim - 1] / widths[:, 0])) / 0.35)

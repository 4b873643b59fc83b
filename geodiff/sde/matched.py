"""A prior that is the data's own law after moderate noise, tabulated at landmarks.

Where a walk must be simulated, nearly all of a model's error comes from large noise: the targets
there are rough, and the ODE never smooths an error away. Yet the density there is so smooth that a
table holds it. Stopping the noise early also spares the long walks, and gives separate pieces of a
domain their right shares.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch
from scipy import sparse, spatial
from torch import Tensor, nn

from ..manifolds import Domain
from ..manifolds.links import linked
from ..manifolds.rejection import first_accepted
from ..noise import Noise

LANDMARKS = {1: 2048, 2: 16_384, 3: 16_384}  # by dimension
_NOISE_IN_SPACINGS = {1: 64, 2: 4, 3: 4}  # well above what the table's own smoothing adds
_BLENDED, _GRAPH_NEIGHBOURS, _SMOOTHING_ROUNDS = 8, 14, 2
_VOLUME_POINTS = 2**19
_FLOOR = 1e-5  # the share of the uniform law, so that no point is impossible
_MOST_STRANDED = 0.01
_MOST_CELLS = 48  # along each side


class MatchedPrior(nn.Module):
    """For each class, a density that blends its heights at the nearest landmarks."""

    matched: Tensor
    landmarks: Tensor
    heights: Tensor  # (classes, landmarks), over those of the uniform law
    beside_gap: Tensor  # whether a wall or a gap parts a landmark from one of its neighbours

    def __init__(self, domain: Domain, classes: int = 1) -> None:
        super().__init__()
        count = LANDMARKS[domain.dim]
        self.sigma = _NOISE_IN_SPACINGS[domain.dim] * (domain.volume / count) ** (1 / domain.dim)
        self.register_buffer("landmarks", torch.zeros(count, *domain.shape))
        self.register_buffer("heights", torch.ones(classes, count))
        self.register_buffer("matched", torch.tensor(False))
        self.register_buffer("beside_gap", torch.zeros(count, dtype=torch.bool))

    def match(self, domain: Domain, noisy: Callable[[int, float], Tensor | None]) -> None:
        """Tabulate the laws of `noisy(class, v)`, which omits the variance v that a table adds.

        A class with no points gets the uniform law.
        """
        uniform = domain.sample_uniform(_VOLUME_POINTS, generator=Noise.seeded(0).generator)
        self.landmarks.copy_(uniform[: len(self.landmarks)])
        self._forget_landmarks()
        tree = self._tree
        graph, variance = self._link_landmarks(domain)
        cells = tree.query(uniform.flatten(1).numpy(), workers=torch.get_num_threads())[1]
        volumes = np.bincount(cells, minlength=tree.n) / len(uniform)
        for label, row in enumerate(self.heights):
            ends = noisy(label, variance * (_SMOOTHING_ROUNDS + 0.7))
            both = np.stack([volumes if ends is None else self._masses(domain, ends), volumes], 1)
            for _ in range(_SMOOTHING_ROUNDS):
                both = graph @ both
            heights = both[:, 0] / both[:, 1]
            row.copy_(torch.from_numpy(heights / (heights @ volumes) * (1 - _FLOOR) + _FLOOR))
        self.matched.fill_(True)

    def log_prob(self, domain: Domain, x: Tensor, labels: Tensor) -> Tensor:
        near, shares, _ = self._neighbours(domain, x)
        return (self.heights[labels[:, None], near] * shares).sum(1).log() - domain.log_volume

    def sample(self, domain: Domain, labels: Tensor, noise: Noise) -> Tensor:
        """A point for each label, by rejection from the uniform law."""
        points = self.landmarks.new_empty(len(labels), *domain.shape)
        for label in labels.unique().tolist():
            own = labels == label
            points[own] = self._sample(domain, label, int(own.sum()), noise)
        return points

    def _sample(self, domain: Domain, label: int, n: int, noise: Noise) -> Tensor:
        heights = self.heights[label]
        top, ceiling = float(heights.max()), self._ceiling(heights)

        def accepted(trials: int) -> Tensor:
            x = domain.sample_uniform(trials, generator=noise.generator).to(heights)
            marks = top * noise.uniform(trials)
            hopeful = (marks < ceiling(x)).nonzero()[:, 0]
            near, shares, _ = self._neighbours(domain, x[hopeful])
            return x[hopeful[marks[hopeful] < (heights[near] * shares).sum(1)]]

        return first_accepted(accepted, n, 1 / top)

    def _ceiling(self, heights: Tensor) -> Callable[[Tensor], Tensor]:
        """A bound on the density from a coarse grid, which spares most trials the search."""
        low, high = self.landmarks.flatten(1)[:, :3].aminmax(dim=0)
        side = max(self._reach, float((high - low).max()) / _MOST_CELLS)
        counts = (((high - low) / side).long() + 1).tolist()

        def cells(x: Tensor) -> Tensor:
            places = (x.flatten(1)[:, :3].clamp(low, high) - low).T / side
            total = places[0].long()
            for place, count in zip(places[1:], counts[1:], strict=True):
                total = total * count + place.long()
            return total

        grid = heights.new_zeros(math.prod(counts))
        grid.scatter_reduce_(0, cells(self.landmarks), heights, "amax")
        around = scipy.ndimage.maximum_filter(grid.view(counts).cpu(), 3)
        grid = torch.from_numpy(around).flatten().to(heights)
        return lambda x: grid[cells(x)]

    def _masses(self, domain: Domain, ends: Tensor) -> np.ndarray:
        near, shares, reached = self._neighbours(domain, ends)
        if (~reached).float().mean() > _MOST_STRANDED:
            raise ValueError(
                f"the data near {ends[~reached][0].tolist()} lies in a piece of {domain!r} that is "
                "too small beside the whole to be given its share; fit a model to that piece alone"
            )
        return np.bincount(near.flatten().cpu(), shares.flatten().cpu(), self._tree.n)

    @cached_property
    def _tree(self) -> spatial.KDTree:
        return spatial.KDTree(self.landmarks.flatten(1).cpu().numpy())

    @cached_property
    def _reach(self) -> float:
        """Further than which no landmark has a share in a point."""
        return float(self._nearest(self.landmarks, 2 * _BLENDED)[0].max())

    def _forget_landmarks(self) -> None:
        for name in ("_tree", "_reach"):
            vars(self).pop(name, None)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self._forget_landmarks()
        heights = state.get(f"{prefix}heights", self.heights)
        if len(heights) == len(self.heights) - 1:  # a file with no table for the pooled classes
            state[f"{prefix}heights"] = torch.cat([heights, heights.mean(0, keepdim=True)])
        super()._load_from_state_dict(state, prefix, *rest)

    def _nearest(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        found = self._tree.query(x.flatten(1).cpu().numpy(), count, workers=torch.get_num_threads())
        return torch.from_numpy(found[0]).to(x), torch.from_numpy(found[1]).to(x.device)

    def _link_landmarks(self, domain: Domain) -> tuple[sparse.csr_array, float]:
        """A step to a random neighbour, as a matrix, and that step's variance in each direction."""
        tree = self._tree
        near = self._nearest(self.landmarks, _GRAPH_NEIGHBOURS + 1)[1]
        own = torch.arange(tree.n, device=near.device).repeat_interleave(near.shape[1])
        x, y = self.landmarks[own], self.landmarks[near.flatten()]
        links = linked(domain, x, y)
        self.beside_gap.copy_(~links.view_as(near).all(1))
        pairs = own[links].cpu().numpy(), near.flatten()[links].cpu().numpy()
        graph = sparse.csr_array((np.ones(len(pairs[0])), pairs), (tree.n, tree.n))
        graph = graph + graph.T
        variance = domain.inner(x, y - x)[links].mean() / domain.dim
        return graph * (1 / graph.sum(0)), float(variance)

    def _neighbours(self, domain: Domain, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The landmarks that each point blends, their shares, and whether it reaches any."""
        distances, near = self._nearest(x, _BLENDED + 1)
        # A share that vanishes as its landmark drops out of the list keeps the blend continuous.
        shares, near = (1 + 1e-3 - (distances[:, :-1] / distances[:, -1:]) ** 2) ** 2, near[:, :-1]
        links = ~self.beside_gap[near]
        rows, places = (~links).nonzero().T
        links[rows, places] = linked(domain, x[rows], self.landmarks[near[rows, places]].to(x))
        reached = links.any(1)
        shares = shares * (links | ~reached[:, None])
        return near, shares / shares.sum(1, keepdim=True), reached

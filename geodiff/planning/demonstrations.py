"""Paths to learn from: made on a roadmap, or the user's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse, spatial
from torch import Tensor

from ..manifolds.checks import require_count
from ..noise import Noise
from ..tensors import as_rows
from .arithmetic import matmul
from .curves import at_shares
from .scene import Scene

POINTS = 63  # in each demonstration, evenly spaced
_ROOM = 0.014  # of the scene's size; what demonstrations try to keep beyond the margin
_NODES, _NEIGHBOURS = 1000, 16
_GOALS_EACH = 10  # taken from each search of the roadmap
_TOLLS, _TOLL_WAVES, _TOLL_FREQUENCY = 0.8, 16, 5.0
_CROWDING_TOLL = 1.5
_SMOOTHING_WIDTHS = (4, 4, 3, 3, 2, 1.5, 1)  # in points
_PATHS_AT_ONCE, _NAMED = 2048, 20


def demonstrate(scene: Scene, n: int, *, seed: int | None = None) -> Tensor:
    """`n` free and smooth paths (n, 63, joints) between random ends, by varied routes.

    Each is a cheapest way through a roadmap whose tolls are drawn anew for every start.
    """
    noise = Noise.seeded(seed)
    found: list[Tensor] = []
    roadmap = _Roadmap(scene, require_count("n", n), noise)
    tried = 0
    while (missing := n - sum(len(each) for each in found)) > 0:
        paths = roadmap.routes(min(missing + missing // 4 + 8, _PATHS_AT_ONCE), noise)
        paths = _smoothed(paths, scene)
        found.append(paths[scene.is_free(paths)])
        tried += len(paths)
        if tried > 50 * (n - missing + 100):
            raise ValueError("the scene is too tight to find demonstrations in; give your own")
    return torch.cat(found)[:n]


def as_demonstrations(demonstrations: Sequence[Any], scene: Scene) -> Tensor:
    """The user's paths, of any lengths, checked and evenly spaced."""
    paths = []
    for index, given in enumerate(demonstrations):
        rows, batch = as_rows(given, (scene.joints,), f"demonstration {index}")
        if len(batch) != 1 or len(rows) < 2:
            raise ValueError(
                f"demonstration {index} must have shape (2 or more waypoints, {scene.joints})"
            )
        paths.append(rows.detach().cpu().double())
    if not paths:
        raise ValueError("demonstrations is empty; leave it out, and the planner makes its own")
    lengths = torch.tensor([len(path) for path in paths])
    free = torch.empty(len(paths), dtype=torch.bool)
    even = torch.empty(len(paths), POINTS, scene.joints, dtype=torch.float64)
    for length in lengths.unique():
        rows = (lengths == length).nonzero()[:, 0]
        alike = torch.stack([paths[row] for row in rows])
        free[rows], even[rows] = (
            scene.is_free(alike),
            at_shares(alike, torch.linspace(0, 1, POINTS)),
        )
    if not free.all():
        bad = (~free).nonzero()[:, 0].tolist()
        raise ValueError(
            f"{len(bad)} of the {len(paths)} demonstrations collide or leave the limits: "
            f"{bad[:_NAMED]}{' and more' * (len(bad) > _NAMED)}; scene.is_free(path) tests one"
        )
    return even.to(scene.dtype)


def with_pieces(paths: Tensor, least: int, noise: Noise) -> Tensor:
    """At least `least` paths: these, and stretches of them, which show other starts and goals."""
    if len(paths) >= least:
        return paths
    sources = paths[torch.arange(least - len(paths)) % len(paths)]
    first, last = (0.45 * noise.uniform(len(sources), 1) ** 2 for _ in range(2))
    return torch.cat(
        [paths, at_shares(sources, first.lerp(1 - last, torch.linspace(0, 1, POINTS)))]
    )


class _Roadmap:
    def __init__(self, scene: Scene, paths: int, noise: Noise) -> None:
        count = min(_NODES * scene.joints, 200 * scene.joints + paths)
        seed = int(noise.uniform(1) * 2**31)
        self.nodes = nodes = scene.sample_free(count, clearance=2 * scene.slack, seed=seed)
        near = spatial.KDTree(nodes).query(nodes, _NEIGHBOURS + 1)[1][:, 1:]
        edges = np.stack([np.arange(count).repeat(_NEIGHBOURS), near.ravel()], 1)
        edges = np.unique(np.sort(edges), axis=0)
        edges = edges[scene.is_free(nodes[edges]).numpy()]
        if not len(edges):
            raise ValueError("the scene is too tight to find demonstrations in; give your own")
        edges = np.concatenate([edges, edges[:, ::-1]])
        self.graph = sparse.csr_array((np.ones(len(edges)), edges.T), (count, count))
        self.ends = np.stack(self.graph.tocoo().coords)
        self.lengths = (nodes[self.ends[0]] - nodes[self.ends[1]]).norm(dim=1).double().numpy()
        crowding = (1 - scene.clearance(nodes) / (2 * _ROOM * scene.size)).relu()
        self.base_tolls = _CROWDING_TOLL * crowding
        low, high = scene.limits
        self.places = (2 * (nodes - low) / (high - low).max()).float()

    def routes(self, n: int, noise: Noise) -> Tensor:
        """About `n` paths along edges, each one way or the other."""
        searches, chains = 1 + n // _GOALS_EACH, []
        picks = (noise.uniform(searches, 1 + _GOALS_EACH) * len(self.nodes)).long().numpy()
        for start, *goals in picks:
            directions = noise.normal(self.places.shape[1], _TOLL_WAVES)
            waves = matmul(self.places, directions) * _TOLL_FREQUENCY
            field = (waves + 2 * torch.pi * noise.uniform(_TOLL_WAVES)).cos().sum(1)
            tolls = (_TOLLS * field * (2 / _TOLL_WAVES) ** 0.5 + self.base_tolls).exp().numpy()
            self.graph.data = self.lengths * (tolls[self.ends[0]] + tolls[self.ends[1]])
            before = sparse.csgraph.dijkstra(self.graph, indices=start, return_predecessors=True)[1]
            trail = [np.array(goals)[before[goals] >= 0]]
            before[start] = start
            while (trail[-1] != start).any():
                trail.append(before[trail[-1]])
            chains.append(torch.from_numpy(np.stack(trail)).long())
        longest = max(2, *map(len, chains))
        padded = [chain[torch.arange(longest).clamp(max=len(chain) - 1)] for chain in chains]
        paths = self.nodes[torch.cat(padded, 1).T]
        paths[::2] = paths[::2].flip(1)
        return at_shares(paths, torch.linspace(0, 1, POINTS))


def _smoothed(paths: Tensor, scene: Scene) -> Tensor:
    """Blur each path, push it back from the obstacles, and again with less blur."""
    places = torch.arange(POINTS)
    from_end = places.minimum(places.flip(0))
    for width in _SMOOTHING_WIDTHS:
        # A window that is even about each point keeps the ends, and a straight line, in place.
        offsets = places - places[:, None]
        blur = (-((offsets / width) ** 2) / 2).exp() * (offsets.abs() <= from_end[:, None])
        paths = matmul((blur / blur.sum(1, keepdim=True)).to(paths), paths)
        wanted = (_ROOM * scene.size * (from_end / 4).clamp(max=1)).repeat(len(paths))
        depth, way = scene.proximity.escape(paths.flatten(0, 1), wanted)
        paths[:, 1:-1] += (depth.relu()[:, None] * way).view_as(paths)[:, 1:-1]
        paths = at_shares(paths, torch.linspace(0, 1, POINTS))
    return paths

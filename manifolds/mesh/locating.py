"""The nearest point of a mesh, and its face."""

import math

import torch
from scipy.spatial import KDTree
from torch import Tensor

from .triangles import Triangles

_MOST_PAIRS = 2**16
_MOST_CUTS = 64  # along the longest edge


class Locator:
    """A tree of marks on the faces, such that no point of a face is far from one of its own.

    The nearest mark is often on the wrong face, so more are tried until none can be better.
    """

    def __init__(self, triangles: Triangles) -> None:
        self.triangles = triangles
        pieces, owners = triangles.corners, torch.arange(len(triangles.corners))
        longest = float((pieces - pieces.roll(1, 1)).norm(dim=2).max())
        spacing = max(3 * float(triangles.areas.mean().sqrt()), longest / _MOST_CUTS)
        self.reach, marks, faces = 0.0, [], []
        while len(pieces):
            lengths, side = (pieces.roll(1, 1) - pieces.roll(2, 1)).norm(dim=2).max(1)
            done = lengths <= spacing
            marks.append(pieces[done].mean(1))
            faces.append(owners[done])
            if done.any():
                self.reach = max(
                    self.reach, float((pieces[done] - marks[-1][:, None]).norm(dim=2).max())
                )
            order = (side[~done, None] + torch.arange(3)) % 3
            apex, start, end = pieces[~done].take_along_dim(order[..., None], 1).unbind(1)
            halves = [torch.stack([apex, (start + end) / 2, each], 1) for each in (start, end)]
            pieces, owners = torch.cat(halves), owners[~done].repeat(2)
        self.tree, self.faces = KDTree(torch.cat(marks)), torch.cat(faces)
        self.size = math.sqrt(float(triangles.areas.sum()))

    def nearest(self, x: Tensor, within: float = math.inf) -> tuple[Tensor, Tensor]:
        """For rows, the nearest points and their faces. Beyond `within`, any point will do."""
        rounding = 2 * torch.finfo(x.dtype).eps * x.detach().abs().amax(1).cpu() + 1e-7 * self.size
        given = x.double().cpu()
        x = given.detach().nan_to_num(0, 0, 0)
        points, faces = torch.empty_like(x), torch.empty(len(x), dtype=torch.long)
        waiting, count = torch.arange(len(x)), 2
        while len(waiting):
            count, sure = min(count, self.tree.n), []
            for rows in waiting.split(1 + _MOST_PAIRS // count):
                found = self.tree.query(x[rows], count, workers=torch.get_num_threads())
                spans, near = (torch.from_numpy(each).view(len(rows), count) for each in found)
                feet = self._feet(x[rows], self.faces[near])
                gaps, best = (feet - x[rows, None]).norm(dim=2).min(1)
                own = torch.arange(len(rows))
                points[rows], faces[rows] = feet[own, best], self.faces[near[own, best]]
                unseen = spans[:, -1] - self.reach
                sure.append(~(gaps > rounding[rows]) | (gaps.clamp(max=within) <= unseen))
            waiting = waiting[~torch.cat(sure) & (count < self.tree.n)]
            count *= 4
        if given.requires_grad:  # the search has no gradient, but the foot on the face found has
            points = self._feet(given, faces[:, None])[:, 0]
        return points + 0 * given, faces

    def _feet(self, x: Tensor, faces: Tensor) -> Tensor:
        """The nearest point of each of some faces: in its plane, or else on a side."""
        corners, weights = (
            self.triangles.corners[faces],
            self.triangles.barycentric(x[:, None], faces),
        )
        starts = corners.roll(2, 2)
        sides, offsets = corners.roll(1, 2) - starts, x[:, None, None] - starts
        shares = ((offsets * sides).sum(3) / (sides * sides).sum(3)).clamp(0, 1)
        misses = offsets - shares[..., None] * sides
        side = (misses * misses).sum(3).argmin(2)
        on_side = x[:, None] - misses.take_along_dim(side[..., None, None], 2)[:, :, 0]
        return (weights[..., None] * corners).sum(2).where((weights >= 0).all(2, True), on_side)

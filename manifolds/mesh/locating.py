"""The nearest point of a mesh, and its face."""

import math

import torch
from torch import Tensor

from ..all_pairs import Neighbours
from ..devices import Constants, looks
from .triangles import Triangles

_MOST_PAIRS, _MOST_GPU_PAIRS = 2**16, 2**20  # of a point and a face
_MOST_CUTS = 64  # along the longest edge


class Locator:
    """Marks on the faces, such that no point of a face is far from one of its own.

    The nearest mark is often on the wrong face, so more are tried until none can be better.
    """

    def __init__(self, triangles: Triangles) -> None:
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
        self.marks, self.faces = Neighbours(torch.cat(marks)), Constants(torch.cat(faces))
        self.size = math.sqrt(float(triangles.areas.sum()))

    def nearest(
        self, triangles: Triangles, x: Tensor, within: float = math.inf
    ) -> tuple[Tensor, Tensor]:
        """For rows, the nearest points and their faces. Beyond `within`, any point will do.

        `triangles` are the mesh's tables, on the device of `x`.
        """
        rounding = 2 * torch.finfo(x.dtype).eps * x.detach().abs().amax(1) + 1e-7 * self.size
        given, (owners,) = x.double(), self.faces.on(x.device)
        x = given.detach().nan_to_num(0, 0, 0)
        points, faces = torch.empty_like(x), owners.new_empty(len(x))
        waiting, count = torch.arange(len(x), device=x.device), 2
        while len(waiting):
            count, sure = min(count, len(owners)), []
            for rows in waiting.split(1 + (_MOST_PAIRS if looks(x) else _MOST_GPU_PAIRS) // count):
                spans, near = self.marks.nearest(x[rows], count)
                feet = _feet(triangles, x[rows], owners[near])
                gaps, best = (feet - x[rows, None]).norm(dim=2).min(1)
                own = torch.arange(len(rows), device=x.device)
                points[rows], faces[rows] = feet[own, best], owners[near[own, best]]
                unseen = spans[:, -1] - self.reach
                sure.append(~(gaps > rounding[rows]) | (gaps.clamp(max=within) <= unseen))
            waiting = waiting[~torch.cat(sure) & (count < len(owners))]
            count *= 4
        if given.requires_grad:  # the search has no gradient, but the foot on the face found has
            points = _feet(triangles, given, faces[:, None])[:, 0]
        return points + 0 * given, faces


def _feet(triangles: Triangles, x: Tensor, faces: Tensor) -> Tensor:
    """The nearest point of each of some faces: in its plane, or else on a side."""
    corners, weights = triangles.corners[faces], triangles.barycentric(x[:, None], faces)
    starts = corners.roll(2, 2)
    sides, offsets = corners.roll(1, 2) - starts, x[:, None, None] - starts
    shares = ((offsets * sides).sum(3) / (sides * sides).sum(3)).clamp(0, 1)
    misses = offsets - shares[..., None] * sides
    side = (misses * misses).sum(3).argmin(2)
    on_side = x[:, None] - misses.take_along_dim(side[..., None, None], 2)[:, :, 0]
    return (weights[..., None] * corners).sum(2).where((weights >= 0).all(2, True), on_side)

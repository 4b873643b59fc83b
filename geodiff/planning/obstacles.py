"""What stands in a robot's way, and the signed distance to it."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..images import read_images
from ..storage import PathLike
from ..tensors import as_rows, as_tensor
from .arithmetic import chunk_size, constant

_PAIRS_AT_ONCE = 2**18  # of points and shapes, so that the work stays in the cache
_MOST_SHAPES, _MOST_CELLS = 10_000, 2**26
_FREE_ABOVE = 0.9  # of white; maps mark what is unknown in a light grey, which is not safe
_NEAREST_CELLS = 3  # to the power of the dimension


class Occupancy:
    """A grid of cells that are blocked or free, filling the box from `low` to `high`.

    `blocked[i, j]` is the cell i along x and j along y, and likewise in three dimensions.
    """

    def __init__(self, blocked: Any, low: Any, high: Any) -> None:
        self.blocked = np.asarray(_on_host(blocked))
        dim = self.blocked.ndim
        if dim not in (2, 3) or not 0 < self.blocked.size <= _MOST_CELLS:
            raise ValueError(
                f"blocked needs 2 or 3 axes and up to {_MOST_CELLS} cells, not {self.blocked.shape}"
            )
        if not np.isin(self.blocked, (0, 1)).all():
            raise ValueError("blocked must be true or false; Occupancy.from_image reads shades")
        self.blocked = self.blocked.astype(bool)
        self.blocked.flags.writeable = False  # the trees below would not follow a change
        self.low, self.high = as_limits(low, high, dim)
        self.side = (self.high - self.low) / torch.tensor(self.blocked.shape)
        self._padded = np.pad(self.blocked, 1)
        # Only a cell that touches the other kind can be the nearest of its own.
        rims = (
            cells & scipy.ndimage.binary_dilation(~cells) for cells in (self._padded, ~self._padded)
        )
        self._trees = [KDTree((np.argwhere(rim) - 0.5) * self.side.numpy()) for rim in rims]

    @classmethod
    def from_image(cls, image: PathLike | Any, low: Any, high: Any) -> "Occupancy":
        """From a file or an array, as seen: x to the right and y up. All but white is blocked."""
        image = _on_host(image)
        single = not isinstance(image, str | os.PathLike) and np.ndim(image) in (2, 3)
        pictures = read_images(np.asarray(image)[None] if single else image)
        if len(pictures) != 1:
            raise ValueError(f"an occupancy image must be one picture, and got {len(pictures)}")
        picture = pictures[0]
        if not ((picture >= 0) & (picture <= 1)).all():
            raise ValueError(
                "an occupancy image needs 8 or 16 bits, or shades from 0 (black) to 1; for other "
                "values, say which are blocked, as in Occupancy(grid > 50, low, high)"
            )
        if len(picture) in (2, 4):  # what is see-through shows the white page
            picture = 1 - picture[-1] * (1 - picture[:-1])
        return cls((picture.mean(0) <= _FREE_ABOVE).flip(0).T.numpy(), low, high)

    def distance(self, x: Tensor) -> Tensor:
        """From rows of points: exact near a blocked cell, and never too large."""
        if not self._trees[0].n:
            return x[:, 0] * 0 + 1e30
        offsets, side = x - constant(self.low, x), constant(self.side, x)
        places = (offsets.detach() / side).nan_to_num(0).floor().cpu().numpy() + 1
        places = places.clip(0, np.array(self._padded.shape) - 1).astype(int)
        inside = torch.from_numpy(self._padded[tuple(places.T)]).to(x.device)
        result = torch.zeros_like(x[:, 0])
        for sign, rows, tree in zip((1, -1), (~inside, inside), self._trees, strict=True):
            own, count = offsets[rows], min(_NEAREST_CELLS ** len(side), tree.n)
            nearest = tree.query(own.detach().nan_to_num(0).cpu().numpy(), range(1, count + 1))[1]
            gaps = own[:, None] - torch.from_numpy(tree.data[nearest]).to(x)
            found = (gaps.abs() - side / 2).relu().norm(dim=2).amin(1)
            if count < tree.n:  # a cell further off may still reach nearer with its corner
                found = found.minimum((gaps[:, -1].norm(dim=1) - side.norm() / 2).relu())
            result = result.index_put((rows,), sign * found)
        return result


class Obstacles:
    """Spheres (discs, in the plane), boxes with rounded corners, and a grid.

    Args:
        spheres: Pairs (centre, radius).
        boxes: Each (centre, size) or (centre, size, corner radius). The size is the full one.
    """

    def __init__(
        self,
        spheres: Sequence[Sequence[Any]] = (),
        boxes: Sequence[Sequence[Any]] = (),
        occupancy: Occupancy | None = None,
    ) -> None:
        if len(spheres) + len(boxes) > _MOST_SHAPES:
            raise ValueError(f"a scene takes up to {_MOST_SHAPES} shapes; use an Occupancy")
        self.spheres = tuple(_sphere(f"sphere {i}", each) for i, each in enumerate(spheres))
        self.boxes = tuple(_box(f"box {i}", each) for i, each in enumerate(boxes))
        self.occupancy = occupancy
        self.dims = {len(each[0]) for each in self.spheres} | {len(each[0]) for each in self.boxes}
        self.dims |= {occupancy.blocked.ndim} if occupancy else set()
        if len(self.dims) > 1:
            raise ValueError(f"the obstacles differ in their dimensions: {sorted(self.dims)}")
        self._balls = _columns([[*centre, r] for centre, r in self.spheres])
        self._cores = _columns([[*c, *(s / 2 - r for s in size), r] for c, size, r in self.boxes])

    @property
    def reach(self) -> float:
        """The largest number that describes a shape, which sets the rounding of distances."""
        return float(
            torch.cat([self._balls.flatten(), self._cores.flatten(), torch.zeros(1)]).abs().max()
        )

    def __bool__(self) -> bool:
        return bool(self.dims)

    def distance(self, x: Tensor) -> Tensor:
        """From rows of points to the nearest obstacle, negative inside one."""
        rows = max(1, chunk_size(_PAIRS_AT_ONCE, x) // (1 + len(self.spheres) + len(self.boxes)))
        return torch.cat([self._distance(chunk) for chunk in x.split(rows)])

    def _distance(self, x: Tensor) -> Tensor:
        # With the points last in memory, sums over a few coordinates vectorise.
        dim, points, found = x.shape[1], x.T.contiguous()[:, None], [x[:, 0] * 0 + 1e30]
        if self.spheres:
            balls = constant(self._balls, x)
            found.append((lengths(points - balls[:dim]) - balls[dim]).amin(0))
        if self.boxes:
            cores = constant(self._cores, x)
            beyond = (points - cores[:dim]).abs() - cores[dim:-1]
            found.append((lengths(beyond.relu()) + beyond.amax(0).clamp(max=0) - cores[-1]).amin(0))
        if self.occupancy:
            found.append(self.occupancy.distance(x))
        return torch.stack(found).amin(0)


def as_limits(low: Any, high: Any, dim: int | None = None) -> tuple[Tensor, Tensor]:
    """The corners of a box, in float64."""
    low, high = (as_tensor(each, "a limit").detach().cpu().double() for each in (low, high))
    if dim:
        low, high = (each if each.ndim else each.expand(dim) for each in (low, high))
    fits = low.shape == high.shape == (dim or low.numel(),)
    if not fits or not ((low < high) & (high - low).isfinite()).all():
        raise ValueError(
            f"low and high must be {dim or 'equally many'} finite numbers each, with low below "
            f"high; got {low.tolist()} and {high.tolist()}"
        )
    return low, high


def lengths(v: Tensor) -> Tensor:
    """Of vectors whose coordinates come first, with a gradient at 0 too."""
    return ((v * v).sum(0) + 1e-30).sqrt()


def _on_host(array: Any) -> Any:
    return array.detach().cpu() if isinstance(array, Tensor) else array


def _columns(rows: list[list[float]]) -> Tensor:
    return torch.tensor(rows or [[]], dtype=torch.float64).T[..., None]


def _numbers(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    rows, batch = as_rows(values, shape, name)
    if batch:
        raise ValueError(f"{name} must have shape {shape}, got {values!r}")
    return rows[0].tolist()


def _centre(name: str, shape: Any, counts: tuple[int, ...], form: str) -> list[float]:
    if not isinstance(shape, Sequence) or len(shape) not in counts or np.ndim(shape[0]) != 1:
        raise ValueError(f"{name} must be {form}, got {shape!r}")
    return _numbers(f"the centre of {name}", shape[0], (len(shape[0]),))


def _sphere(name: str, shape: Any) -> tuple[list[float], float]:
    centre = _centre(name, shape, (2,), "(centre, radius)")
    radius = _numbers(f"the radius of {name}", shape[1], ())
    if not 0 <= radius < math.inf:
        raise ValueError(f"the radius of {name} is negative: {radius}")
    return centre, radius


def _box(name: str, shape: Any) -> tuple[list[float], list[float], float]:
    centre = _centre(name, shape, (2, 3), "(centre, size) or (centre, size, corner radius)")
    size = _numbers(f"the size of {name}", shape[1], (len(centre),))
    radius = _numbers(f"the corner radius of {name}", (*shape, 0)[2], ())
    if not 0 <= 2 * radius <= min(size):
        raise ValueError(f"{name} needs a corner radius from 0 to half its size {size}: {radius}")
    return centre, size, radius

"""The scales of a set of points, from which the other parts take their defaults."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from .manifolds import Angles, Domain, FreeVectors
from .manifolds.layout import each_coordinate, is_image, mask_of
from .manifolds.torus import wrap
from .noise import Noise

_MOST_VALUES = 300_000  # coordinates searched for the spacing between neighbours
_QUERIES = 2000
_EVEN_GAP = 0.15  # of a lattice's spacing; uniform points have about 0.5
_FINEST_SHADE = 0.02  # of the spread; about one step of 8 bits
_FINEST_FLOAT32 = 2e-6  # about 30 steps of a float32 near 1


def without_outliers(points: Tensor) -> Tensor:
    """Points with each coordinate drawn in to five times the span of its middle 80%."""
    ordered = points[:: 1 + len(points) // 10_000].sort(0).values
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    margin = torch.where(high > low, 5 * (high - low), torch.inf)
    return points.clamp(low - margin, high + margin)


def neighbour_tree(points: Tensor, domain: Domain) -> KDTree:
    """A search tree in which short distances are the domain's, across any angle's seam too."""
    stretches = np.array([leaf.stretch for leaf in each_coordinate(domain.layout)])
    values = points.detach().flatten(1).cpu().double().numpy() / stretches
    angles = mask_of(domain.layout, Angles).numpy()
    if not angles.any():
        return KDTree(values)
    # The second remainder catches tiny negative angles, which the first rounds up to 2 pi.
    values[:, angles] = values[:, angles] % (2 * np.pi) % (2 * np.pi)
    return KDTree(values, boxsize=2 * np.pi * angles)


@dataclass
class Summary:
    """Training points in the model's units.

    Attributes:
        points: (n, *shape), on the CPU. For a symmetric model, they cover the orbits.
        count: How many training points there are; `points` may be a sample of them.
        conditional: Whether each comes with a condition, given which it may lie far sharper.
        copies: How many runs of equal length the points come in, one for each group element.
        features: Each point's condition, as the network receives it.
    """

    points: Tensor
    domain: Domain
    count: int
    conditional: bool
    copies: int = 1
    features: Tensor | None = None

    def some(self, n: int) -> Tensor:
        """About `n` of the points, in whole orbits."""
        return self.points.unflatten(0, (self.copies, -1))[:, : 1 + n // self.copies].flatten(0, 1)

    @cached_property
    def _angles(self) -> Tensor:
        return mask_of(self.domain.layout, Angles)

    @cached_property
    def _bulk(self) -> Tensor:
        if is_image(self.domain.layout):
            return self.points.flatten(1)
        flat = self.points.flatten(1).double()
        return without_outliers(flat).where(mask_of(self.domain.layout, FreeVectors), flat)

    @cached_property
    def centre(self) -> Tensor:
        flat = self._bulk
        angles, centre = flat[:, self._angles], flat.mean(0)
        centre[self._angles] = torch.atan2(angles.sin().mean(0), angles.cos().mean(0))
        return centre

    @cached_property
    def offsets(self) -> Tensor:
        return self._from_centre(self._bulk)

    def _from_centre(self, flat: Tensor) -> Tensor:
        offsets = flat - self.centre
        offsets[:, self._angles] = wrap(offsets[:, self._angles])
        return offsets

    @cached_property
    def spreads(self) -> Tensor:
        """The standard deviation of each coordinate."""
        return self.offsets.square().mean(0).sqrt()

    @cached_property
    def spread(self) -> float:
        return float(self.spreads.square().mean().sqrt())

    @cached_property
    def reach(self) -> float:
        """The largest offset from the centre in any coordinate."""
        return float(self._from_centre(self.points.flatten(1)).abs().max())

    @cached_property
    def widest(self) -> float:
        """The standard deviation along the first principal direction."""
        offsets = self.offsets[self._rows]
        gram = offsets @ offsets.T if len(offsets) < offsets.shape[1] else offsets.T @ offsets
        return float(torch.linalg.eigvalsh(gram)[-1] / len(offsets)) ** 0.5

    @cached_property
    def detail(self) -> float:
        """A length below any structure that these points can show."""
        if is_image(self.domain.layout):  # where neighbours lie far apart, and say nothing
            return max(self.spread * _FINEST_SHADE, _FINEST_FLOAT32)
        lengths = [self.spread / 200, max(self._thinnest(self._rows) / 10, self.spread * 1e-4)]
        if self._gaps is not None:
            gaps, count = self._gaps
            # In one dimension neighbours stand far closer than anything they can resolve.
            lengths.append(max(0.7 * np.quantile(gaps, 0.1), self.spread / count / 2))
        finest = _FINEST_FLOAT32 * (float(self.centre.abs().max()) + self.spread or 1)
        return max(min(lengths) / (5 if self.conditional else 1), finest)

    @cached_property
    def evenness(self) -> float:
        """1 for points spread smoothly over a compact domain, and near 0 for tight clumps."""
        if self._gaps is None:
            return 0.0
        gaps, count = self._gaps
        spacing = (self.domain.volume / count) ** (1 / self.domain.dim)
        return min(1.0, float(np.median(gaps)) / (_EVEN_GAP * spacing)) ** 2

    @cached_property
    def _rows(self) -> Tensor:
        rows = Noise.seeded(0).permutation(len(self.points))
        return rows[: max(256, _MOST_VALUES // self.offsets.shape[1])]

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, int] | None:
        """Distances to nearest neighbours, and the number of distinct points they are among."""
        distinct = torch.from_numpy(np.unique(self.points[self._rows].flatten(1).numpy(), axis=0))
        if len(distinct) < 2:
            return None
        tree = neighbour_tree(distinct, self.domain)
        return tree.query(tree.data[:: 1 + tree.n // _QUERIES], [2])[0], tree.n

    def _thinnest(self, rows: Tensor) -> float:
        """The spread along the narrowest of the domain's `dim` principal directions."""
        if len(rows) <= 2 * self.domain.dim:
            return self.spread
        widths = torch.linalg.svdvals(self.offsets[rows]) / len(rows) ** 0.5
        return float(widths[self.domain.dim - 1])

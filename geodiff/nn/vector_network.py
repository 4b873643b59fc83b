"""A network for sets of vectors that commutes with every rotation."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ..groups import SO2, SO3, SymmetryGroup
from ..manifolds import Domain
from ..manifolds.checks import require_count
from ..manifolds.layout import kinds_of
from ..summary import Summary
from .features import FourierFeatures
from .layers import NOISE_WAVES, drawn, linear, noise_waves
from .network import Network

_PRODUCTS = 4
_FINEST = 1 / 24  # of the data's spread
_SATURATION = 4  # standard deviations, past which a vector stops growing as an input


class VectorNetwork(Network):
    """A plain network on lengths and inner products says how much of each vector to return.

    With some cross products among the vectors, that can be any equivariant map, and tells a set
    from its mirror image.

    Args:
        vectors: The places of each vector's 2 or 3 coordinates in a flattened point.
        coordinates: For each coordinate, "free", "angles" or "bounded".
        axis: If vectors of 3 coordinates turn only about one axis, that axis.
        condition_size: The number of features in the condition.
        condition_turns: Whether the first of them are one more vector.
        width: Of the hidden layers.
        depth: The number of residual layers.
        frequencies: The number of Fourier features of the lengths.
    """

    places: Tensor
    others: Tensor
    free: Tensor
    angles: Tensor
    axis: Tensor
    pairs: Tensor
    spread: Tensor

    def __init__(
        self,
        vectors: list[list[int]],
        coordinates: list[str],
        *,
        axis: list[float] | None = None,
        condition_size: int = 0,
        condition_turns: bool = False,
        width: int = 96,
        depth: int = 3,
        frequencies: int = 24,
    ) -> None:
        super().__init__()
        counts = {"width": width, "depth": depth, "frequencies": frequencies}
        self._settings: dict[str, Any] = {k: require_count(k, v) for k, v in counts.items()}
        self._settings |= {"vectors": vectors, "coordinates": coordinates, "axis": axis}
        self._settings |= {"condition_size": condition_size, "condition_turns": condition_turns}
        places, generator = torch.tensor(vectors), torch.Generator().manual_seed(0)
        count, size = places.shape
        self.group = SO3() if size == 3 and axis is None else SO2(axis=axis)
        self.turning = size * condition_turns
        others = [place for place in range(len(coordinates)) if place not in places]
        given = count + condition_turns + (axis is not None)
        tables = {
            "places": places,
            "others": torch.tensor(others, dtype=torch.long),
            "free": torch.tensor([each == "free" for each in coordinates]),
            "angles": torch.tensor([coordinates[p] == "angles" for p in others], dtype=torch.bool),
            "axis": nn.functional.normalize(
                torch.tensor([axis] if axis else []).view(-1, size).float()
            ),
            "pairs": torch.triu_indices(given, given),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        self.register_buffer("spread", torch.ones(()))
        made, lengths = self._prepare_products(given, size, generator), self.pairs.shape[1]
        self.fourier = FourierFeatures(lengths, frequencies, torch.zeros(lengths).bool(), generator)
        self.fourier.span(1, 1 / _FINEST)
        context = 2 * NOISE_WAVES + condition_size - self.turning
        inputs = context + given * (given + made) + lengths + 2 * frequencies + 2 * len(others)
        self.entry, self.modulation = linear(inputs, width, generator), linear(context, width, None)
        self.layers = nn.ModuleList(linear(width, width, generator) for _ in range(depth))
        self.exit = linear(width, count * (given + made) + len(others), None)

    @classmethod
    def for_domain(
        cls, domain: Domain, group: SymmetryGroup, vectors: Tensor, **settings: Any
    ) -> Self:
        """The default for these `vectors` of `domain`, with any settings changed."""
        about_axis = isinstance(group, SO2) and vectors.shape[1] == 3
        axis = (group.axis or [0.0, 0.0, 1.0]) if about_axis else None
        return cls(vectors.tolist(), kinds_of(domain.layout), axis=axis, **settings)

    def respects(self, group: SymmetryGroup) -> bool:
        own, upright = self._settings["axis"], [0.0, 0.0, 1.0]
        proper = bool((group.matrices.det() > 0).all())
        return proper and super().respects(group) and (own or upright) == (group.axis or upright)

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        self.spread.copy_(summary.points.flatten(1)[:, self.places.cpu()].square().mean().sqrt())

    def _prepare_products(self, given: int, size: int, generator: torch.Generator) -> int:
        """Make the weights that `_products` needs, and say how many vectors it gives."""
        if size == 2:
            return given
        self.factors = drawn((2 * _PRODUCTS, given), given // 3 + 1, generator)
        return _PRODUCTS

    def _products(self, vectors: Tensor) -> Tensor:
        """More vectors that turn with these, and that a mirror would not carry along."""
        if vectors.shape[2] == 2:
            return torch.stack([-vectors[..., 1], vectors[..., 0]], 2)
        return torch.linalg.cross(*(self.factors @ vectors).chunk(2, 1))

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor | None = None) -> Tensor:
        flat, noise = x.flatten(1), sigma / self.spread
        width = (1 + noise**2).sqrt()[:, None]
        vectors = [flat[:, self.places] / (self.spread * width[..., None])]
        context = [noise_waves(noise).T]
        if condition is not None:
            vectors += [condition[:, None, : self.turning]] if self.turning else []
            context.append(condition[:, self.turning :])
        given = torch.cat([*vectors, self.axis.expand(len(x), -1, -1)], 1)
        first, second = given[:, self.pairs[0]], given[:, self.pairs[1]]
        gaps = first - second * (self.pairs[0] != self.pairs[1])[:, None]
        # A length has a kink at zero, which noise would round off.
        lengths = (gaps.square().sum(2) + (noise[:, None] / width) ** 2).sqrt()
        given = given / (1 + given.square().mean(2, keepdim=True) / _SATURATION**2).sqrt()
        spanning = torch.cat([given, self._products(given)], 1)

        others, told = flat[:, self.others], torch.cat(context, 1)
        standard = others / (1 + sigma[:, None] ** 2).sqrt()
        features = [
            told,
            (given @ spanning.mT).flatten(1) / given.shape[2],
            lengths.clamp(max=2 * _SATURATION) - math.sqrt(given.shape[2]),
            self.fourier(lengths.T, noise).T,
            others.sin().where(self.angles, standard),
            others.cos() * self.angles,
        ]
        hidden = self.entry(torch.cat(features, 1)) * (1 + self.modulation(told))
        for layer in self.layers:
            hidden = hidden + layer(silu(hidden))
        learned = self.exit(silu(hidden))
        shares, rest = learned.tensor_split([learned.shape[1] - len(self.others)], 1)
        output = -flat * self.free * (noise[:, None] / self.spread / width**2)  # a Gaussian's
        turned = shares.view(len(x), len(self.places), -1) @ spanning / spanning.shape[1] ** 0.5
        output = output.index_add(1, self.places.flatten(), turned.flatten(1).to(x.dtype))
        return output.index_add(1, self.others, rest.to(x.dtype)).view_as(x)

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

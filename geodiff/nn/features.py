"""Features of a point at many scales, each faded out by the noise as the heat flow would.

Points are (coordinates, rows) and features (features, rows): with rows last, operations vectorise.
"""

import math

import torch
from torch import Tensor, nn

from ..tensors import full_precision

_PRIMES = (1, 2654435761, 805459861)
SHARP_FADE, SMOOTH_FADE = 2.0, 3.5


def _damping(sigma: Tensor, frequency: Tensor) -> Tensor:
    # The floor keeps the products below clear of denormal floats, which are slow on a CPU.
    return (-((sigma * frequency) ** 2) / 2).clamp(min=-20).exp()


class FourierFeatures(nn.Module):
    """sin and cos of w . x times exp(-sigma^2 |w|^2 / 2), for `count` log-spaced frequencies."""

    directions: Tensor
    frequencies: Tensor
    periodic: Tensor

    def __init__(self, size: int, count: int, periodic: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self.register_buffer("periodic", periodic[:, None], persistent=False)
        directions = torch.randn(size, count, generator=generator)
        if 3 < size <= count:  # columns of a table tend to have structure of their own
            directions[:, ::2] = torch.eye(size)[:, torch.arange(0, count, 2) // 2 % size]
        self.register_buffer("directions", nn.functional.normalize(directions, dim=0))
        self.register_buffer("frequencies", torch.empty(size, count))

    def span(self, lowest: float, highest: float) -> None:
        lengths = torch.logspace(math.log10(lowest), math.log10(highest), self.directions.shape[1])
        frequencies = self.directions * lengths.to(self.directions)
        self.frequencies.copy_(frequencies.round().where(self.periodic, frequencies))

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        with full_precision(x):  # a phase needs all of its digits
            phase = self.frequencies.T @ x
        damping = _damping(sigma, self.frequencies.norm(dim=0)[:, None])
        return torch.cat([phase.sin() * damping, phase.cos() * damping])


class GridFeatures(nn.Module):
    """Learned vectors at the corners of finer and finer hashed grids, in up to 3 coordinates.

    A point touches only its own cells, so fine local structure is learned in a few visits, where
    a dense network needs hundreds. The blend between corners has a continuous slope, as the
    likelihood needs.
    """

    cells_per_unit: Tensor
    offsets: Tensor
    primes: Tensor
    fade: Tensor

    def __init__(
        self,
        size: int,
        levels: int,
        slots: int,
        channels: int,
        fade: float | None,
        periodic: bool,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        if size > len(_PRIMES) or slots & (slots - 1):
            raise ValueError("a grid takes at most 3 coordinates, and a power of two of slots")
        self.periodic = periodic
        self.register_buffer("fade", torch.tensor(fade or SHARP_FADE), persistent=fade is None)
        self.table = nn.Parameter(torch.zeros(channels, levels, slots))
        self.register_buffer("cells_per_unit", torch.empty(levels, 1))
        self.register_buffer("offsets", torch.rand(size, levels, 1, generator=generator))
        self.register_buffer(
            "primes", torch.tensor(_PRIMES[:size]).view(-1, 1, 1, 1), persistent=False
        )

    def span(self, lowest: float, highest: float) -> None:
        cells = torch.logspace(math.log10(lowest), math.log10(highest), self.table.shape[1])
        if self.periodic:
            cells = (cells * 2 * math.pi).round().clamp(min=2) / (2 * math.pi)
        self.cells_per_unit.copy_(cells[:, None])

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        channels, levels, slots = self.table.shape
        position = x[:, None] * self.cells_per_unit + self.offsets
        below = position.detach().floor()
        share = position - below
        share = share.square() * (3 - 2 * share)
        corners = torch.stack([below, below + 1], 1).long()
        if self.periodic:
            corners = corners % (self.cells_per_unit * 2 * math.pi).round().long()
        slot = torch.arange(levels, device=x.device).view(1, -1, 1) * slots
        weight = _damping(self.fade * sigma, self.cells_per_unit)[None]
        for keys, upper in zip((corners * self.primes) & (slots - 1), share, strict=True):
            slot = (slot ^ keys[:, None]).flatten(0, 1)
            higher = weight * upper
            weight = torch.cat([weight - higher, higher])
        values = self.table.view(channels, -1).index_select(1, slot.flatten())
        return (values.view(channels, *weight.shape) * weight).sum(1).flatten(0, 1)

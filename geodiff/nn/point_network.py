"""The default network, for points with up to a few dozen coordinates."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ..manifolds import Domain
from ..manifolds.checks import require_count
from ..manifolds.layout import kinds_of
from ..manifolds.torus import WrappedNormal, wrap
from ..summary import Summary
from .features import SHARP_FADE, SMOOTH_FADE, FourierFeatures, GridFeatures
from .layers import NOISE_WAVES, linear, noise_waves
from .network import Network

_GAUSSIAN_REACH = 6  # standard deviations; a pull that kept growing would let one outlier rule
_FEW_ANGLES = 16  # more than the hidden layers can follow one by one
_FINEST_CELL = 6.5  # in units of the least noise
_SATURATION = 4  # standard deviations, past which a point's offset stops growing as an input


class PointNetwork(Network):
    """A residual network on multi-scale features, which predicts sigma x score.

    The output is a learned vector plus a learned multiple of the offset from the data's centre.
    In flat space that multiple starts as the best Gaussian's, and elsewhere at zero.

    Args:
        size: The number of coordinates.
        coordinates: "free" in flat space, "angles" if they are periodic, otherwise "bounded";
            or a list, with one of these for each coordinate.
        condition_size: The number of features in the condition.
        width: Of the hidden layers.
        depth: The number of residual layers.
        frequencies: The number of Fourier features.
        grid_levels: The number of hashed grids, or 0 for none. They need `size` <= 3.
        grid_slots: The number of entries in each grid, a power of two.
        grid_channels: The number of values in each entry.
        grid_fade: A grid is down to exp(-1/2) when its cells are this many sigmas wide. With None,
            it fades sooner for data without clumps, where it would mostly fit noise.
        wrapped_start: Whether each angle starts with the score of its best wrapped normal.
    """

    takes_rows_last = True
    centre: Tensor
    spreads: Tensor
    free: Tensor
    angles: Tensor

    def __init__(
        self,
        size: int,
        coordinates: str | list[str] = "free",
        condition_size: int = 0,
        *,
        width: int = 96,
        depth: int = 4,
        frequencies: int = 16,
        grid_levels: int = 0,
        grid_slots: int = 2**15,
        grid_channels: int = 2,
        grid_fade: float | None = SHARP_FADE,
        wrapped_start: bool = False,
    ) -> None:
        super().__init__()
        kinds = [coordinates] * size if isinstance(coordinates, str) else coordinates
        if len(kinds) != size or not {*kinds} <= {"free", "angles", "bounded"}:
            raise ValueError(f"coordinates must be free, angles or bounded, got {coordinates!r}")
        if grid_levels and "angles" in kinds and len({*kinds}) > 1:
            raise ValueError("a grid takes angles or other coordinates, but not both")
        counts = {"size": size, "width": width, "depth": depth, "frequencies": frequencies}
        self._settings = {name: require_count(name, value) for name, value in counts.items()} | {
            "coordinates": coordinates,
            "condition_size": condition_size,
            "grid_levels": grid_levels,
            "grid_slots": grid_slots,
            "grid_channels": grid_channels,
            "grid_fade": grid_fade,
            "wrapped_start": wrapped_start,
        }
        free, angles = (
            torch.tensor([each == kind for each in kinds]) for kind in ("free", "angles")
        )
        self.register_buffer("free", free[:, None], persistent=False)
        self.register_buffer("angles", angles.nonzero()[:, 0], persistent=False)
        self.any_free, self.wrapped_start = "free" in kinds, wrapped_start
        generator = torch.Generator().manual_seed(0)
        self.fourier = FourierFeatures(size, frequencies, angles, generator)
        self.grid = None
        if grid_levels:
            self.grid = GridFeatures(
                size,
                grid_levels,
                grid_slots,
                grid_channels,
                grid_fade,
                "angles" in kinds,
                generator,
            )
        context = 2 * NOISE_WAVES + condition_size
        features = size + len(self.angles) + 2 * frequencies + grid_levels * grid_channels
        self.entry = linear(features + context, width, generator)
        self.modulation = linear(context, width, None)
        self.layers = nn.ModuleList(linear(width, width, generator) for _ in range(depth))
        self.exit = linear(width, 2 * size, None)
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spreads", torch.ones(size))
        self._span(broadest=1.0, narrowest=0.03, sigma_min=2e-3)

    @classmethod
    def for_domain(cls, domain: Domain, condition_size: int = 0, **settings: Any) -> "PointNetwork":
        """The default for `domain`, with any of the constructor's settings changed."""
        size, kinds = math.prod(domain.shape), kinds_of(domain.layout)
        coordinates = kinds if len({*kinds}) > 1 else kinds[0]
        defaults: dict[str, Any] = {"frequencies": 8} if size > 3 else {}
        if size <= 3 and not condition_size and kinds.count("angles") in (0, size):
            defaults = {"width": 64, "depth": 3, "grid_levels": 12}
            if domain.compact and not domain.has_exact_kernel:  # as tuned for the walk
                defaults |= {"frequencies": 48, "grid_fade": None}
        defaults["wrapped_start"] = kinds.count("angles") > _FEW_ANGLES
        return cls(size, coordinates, condition_size, **(defaults | settings))

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        """Centre the features on the data, and spread them over the scales that it can fill."""
        self.centre.copy_(summary.centre)
        self.spreads.copy_(summary.spreads.clamp(min=sigma_min))
        if self.grid is not None and self._settings["grid_fade"] is None:
            self.grid.fade.fill_(SHARP_FADE + (SMOOTH_FADE - SHARP_FADE) * summary.evenness)
        cells = min(max(summary.count ** (1 / summary.domain.dim), 3), 128)
        self._span(max(summary.spread, summary.reach / 8), summary.spread / cells, sigma_min)

    def _span(self, broadest: float, narrowest: float, sigma_min: float) -> None:
        self.fourier.span(1 / broadest, 1 / narrowest)
        if self.grid is not None:
            self.grid.span(2 / broadest, max(1 / (_FINEST_CELL * sigma_min), 2 / broadest))

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor | None = None) -> Tensor:
        offset = (x.flatten(1) - self.centre).T.contiguous()
        waves = noise_waves(sigma / self.spreads.max())
        context = waves if condition is None else torch.cat([waves, condition.T])

        features = [context, self.fourier(offset, sigma)]
        if self.grid is not None:
            features.append(self.grid(offset, sigma))
        width = (self.spreads[:, None] ** 2 + sigma**2).sqrt()
        if len(self.angles):
            turns = offset[self.angles]
            features.append(turns.cos())
            offset = offset.index_copy(0, self.angles, turns.sin())
        standard = offset / width
        bounded = standard / (1 + (standard / _SATURATION).square()).sqrt()

        hidden = self.entry(torch.cat([*features, bounded]).T) * (1 + self.modulation(context.T))
        for layer in self.layers:
            hidden = hidden + layer(silu(hidden))
        vector, multiple = self.exit(silu(hidden)).T.chunk(2)
        pull = multiple * bounded
        if self.any_free:
            gaussian = (multiple - 1) * standard.clamp(-_GAUSSIAN_REACH, _GAUSSIAN_REACH)
            pull = gaussian.where(self.free, pull)
        output = vector + pull * sigma / width
        if self.wrapped_start:
            score = WrappedNormal(wrap(turns), width[self.angles]).score()
            # Brownian motion damps the output by exp(-sigma^2 / 4), but this part is exact.
            undamped = sigma * (sigma.clamp(max=4) ** 2 / 4).exp()
            output = output.index_add(0, self.angles, score * undamped)
        return output.T.reshape(x.shape)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return dict(self._settings)

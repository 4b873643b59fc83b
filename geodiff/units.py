"""The codec between users' data and what is diffused: one shift and scale for a dataset."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from .groups import Action
from .manifolds import FreeVectors, Layout, Parts
from .manifolds.layout import MOST_ANISOTROPY, is_image, leaves, mask_of
from .summary import without_outliers
from .tensors import exact_dtype


class Units(nn.Module):
    """x = shift + scale * z, in float64, so that a large offset costs no digits.

    All coordinates share the scale of the widest, except that much narrower columns or channels,
    which are likely in other units, are stretched to an eighth of its width. In a product, each
    flat factor has a scale of its own, and the other factors are left alone. A bounded domain
    chooses its own, whatever the data.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, layout: Layout, shift: Tensor, scale: Tensor, centre: Tensor) -> None:
        super().__init__()
        self.layout, self.centre = layout, centre
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)

    def calibrate(self, x: Tensor, action: Action | None) -> None:
        """Standardise `x`, by a map that commutes with the group."""
        flat = [each for each in leaves(self.layout) if isinstance(each[1], FreeVectors)]
        if not flat:
            return
        mean = (x.double() if is_image(self.layout) else without_outliers(x.double())).mean(0)
        if action is not None:
            offset = (mean - self.centre).to(self.shift.device)
            mean = self.centre + action.orbit(offset).mean(0).cpu()
        if is_image(self.layout):
            # A network sees every pixel alike, so all of a channel's share their units.
            pixels, mean = x.movedim(1, -1).flatten(0, 2), mean.mean((1, 2))
            shift, scale = self._shift_and_scale(pixels, mean, turns=False)
            self.shift.copy_(shift[:, None, None])
            self.scale.copy_(scale[:, None, None])
            return
        for places, leaf in flat:
            part = x.flatten(1)[:, places].view(-1, *leaf.shape)
            own_mean = mean.flatten()[places].view(leaf.shape)
            shift, scale = self._shift_and_scale(part, own_mean, turns=action is not None)
            self.shift.view(-1)[places] = shift.flatten()
            self.scale.view(-1)[places] = scale.flatten()

    def _shift_and_scale(self, x: Tensor, mean: Tensor, turns: bool) -> tuple[Tensor, Tensor]:
        if (x == mean).all() or (not turns and (x == x[0]).all()):
            return x[0].double(), x[0].double().abs().clamp(min=1e-6)
        x = without_outliers(x.double())
        # Dividing by a power of two is exact, and keeps the squares within float64's range.
        size = torch.exp2((x - mean).abs().amax(0).frexp().exponent.double())
        spreads = size * ((x - mean) / size).square().mean(0).sqrt()
        scale = spreads.max().expand_as(spreads)
        if not turns and x.ndim == 2:
            varies = (x != x[0]).any(0)
            scale = scale.minimum(MOST_ANISOTROPY * spreads)
            # A constant column has no width to go by, and should come back all but unchanged.
            least = torch.where(mean == 0, torch.inf, mean.abs()).minimum(scale[varies].min())
            scale = torch.where(varies, scale, least)
        return mean, scale

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the model to another device, but not to a lower precision."""
        device = fn(self.shift).device
        self.shift, self.scale = self.shift.to(device), self.scale.to(device)
        return self

    def encode(self, x: Tensor) -> Tensor:
        return (x.to(self.shift.device) - self.shift) / self.scale

    def decode(self, z: Tensor) -> Tensor:
        return self.shift + self.scale * z

    @property
    def dtype(self) -> torch.dtype:
        """The least precision that holds decoded points."""
        free = mask_of(self.layout, FreeVectors).view_as(self.shift).to(self.shift.device)
        return exact_dtype(self.shift.abs() * free, self.scale)

    @property
    def unit(self) -> float:
        """One unit of z along the widest coordinate, in the user's units; a product has none."""
        return 1.0 if isinstance(self.layout, Parts) else float(self.scale.max())

    @property
    def log_jacobian(self) -> Tensor:
        return self.scale.log().sum()

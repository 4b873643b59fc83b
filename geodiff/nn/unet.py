"""The default network for images."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from ..groups import PixelAction, SymmetryGroup
from ..manifolds import Domain
from ..manifolds.checks import require_count
from ..summary import Summary
from ..tensors import full_precision, per_row
from .denoiser import Denoiser
from .layers import NOISE_WAVES, GroupConv, linear, noise_waves
from .modes import Modes

_WIDTHS = (16, 32, 64, 96, 128)
_COARSEST = 8  # pixels a side
_CONTEXT = 64
_DETAIL_WINDOW, _LEAST_DETAIL = 9, 0.005
_MODES, _MODE_VALUES = 64, 2**22


class UNet(Denoiser):
    """A U-Net for images of any size, which is exactly equivariant under `group` if it has one.

    Args:
        channels: Of the image.
        widths: The channels at each level, each of which halves the image. They are rounded up
            to whole fields.
        blocks: Residual blocks at each level, or a count for each. They run on the way up, and
            below the top level on the way down too.
        group: Mirrors and quarter turns, or their matrices.
        tied: Give each kernel the group's symmetry, in place of keeping a turned copy of it for
            each element. That is far less expressive.
        kernel_size: Odd.
        condition_size: The features of a condition that is a vector, or a class.
        condition_channels: Those of a condition that is an image.
        size: The images' height and width. With it and "karras" prediction, the network starts
            from the best linear denoiser, and takes no other size.
        self_conditioning: Whether it also reads its own last estimate.
        prediction: What the output stands for; see `Denoiser`.
    """

    convolution: type[GroupConv] = GroupConv
    mean: Tensor
    slopes: Tensor
    detail_size: Tensor

    def __init__(
        self,
        channels: int,
        *,
        widths: Sequence[int] = _WIDTHS[:3],
        blocks: int | Sequence[int] = 1,
        group: Any = None,
        tied: bool = False,
        kernel_size: int = 3,
        condition_size: int = 0,
        condition_channels: int = 0,
        size: Sequence[int] | None = None,
        self_conditioning: bool = False,
        prediction: str = "karras",
    ) -> None:
        super().__init__(prediction, self_conditioning)
        if not len(widths) or require_count("kernel_size", kernel_size) % 2 == 0:
            raise ValueError(
                f"a UNet needs widths and an odd kernel, got {widths} and {kernel_size}"
            )
        depths = [blocks] * len(widths) if isinstance(blocks, int) else list(blocks)
        if len(depths) != len(widths) or min(depths) < 0:
            raise ValueError(f"blocks must be one count, or one for each of {widths}; got {blocks}")
        if group is not None:
            self.group = group if isinstance(group, SymmetryGroup) else SymmetryGroup(group)
            PixelAction(self.group, 3, 3)
        self._settings = {
            "channels": require_count("channels", channels),
            "widths": [require_count("each width", width) for width in widths],
            "blocks": depths,
            "group": self.group and self.group.matrices.tolist(),
            "tied": tied,
            "kernel_size": kernel_size,
            "condition_size": condition_size,
            "condition_channels": condition_channels,
            "size": size and list(size),
            "self_conditioning": self_conditioning,
            "prediction": prediction,
        }
        generator, inner = torch.Generator().manual_seed(0), not tied
        self.order = len(self.group.matrices) if self.group and inner else 1
        fields = [math.ceil(width / self.order) for width in widths]

        def conv(
            inputs: int,
            outputs: int,
            size: int = kernel_size,
            regular: tuple[bool, bool] = (inner, inner),
            zero: bool = False,
        ) -> GroupConv:
            source = None if zero else generator
            return self.convolution((inputs, outputs), regular, size, self.group, source)

        def stages(first: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(_Block(each, self.order, conv) for _ in range(depth))
                for each, depth in zip(fields[first:], depths[first:], strict=True)
            )

        self.context = nn.Sequential(
            linear(2 * NOISE_WAVES + condition_size, _CONTEXT, generator), nn.SiLU()
        )
        self.modes = None
        if size and prediction == "karras":
            values = channels * math.prod(size)
            count = min(_MODES, values // 2, _MODE_VALUES // values)
            self.modes = Modes((channels, *size), count, self.group)
        inputs = channels * (1 + self_conditioning + bool(self.modes)) + 2 * condition_channels
        self.entry = conv(inputs, fields[0], regular=(False, inner))
        self.down, self.up = stages(1), stages(0)
        self.widen = nn.ModuleList(conv(fine, coarse, 1) for fine, coarse in pairwise(fields))
        self.narrow = nn.ModuleList(conv(coarse, fine, 1) for fine, coarse in pairwise(fields))
        self.exit = conv(fields[0], channels, regular=(inner, False), zero=True)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("slopes", torch.zeros(channels, condition_channels))
        self.register_buffer("detail_size", torch.ones(condition_channels, 1, 1))

    @classmethod
    def for_domain(cls, domain: Domain, **settings: Any) -> Self:
        """The default for `domain`, with any of the constructor's settings changed."""
        levels = 1 + max(0, math.ceil(math.log2(max(domain.shape[1:]) / _COARSEST)))
        group, widths = settings.get("group"), [*_WIDTHS, *_WIDTHS[-1:] * levels][: max(levels, 2)]
        # With fewer fields than colours, the finest level could not even pass the image on.
        order = len(group.matrices) if isinstance(group, SymmetryGroup) else 1
        least = min(order * (domain.shape[0] + 1), _WIDTHS[2])
        defaults: dict[str, Any] = {
            "widths": [max(width, least) for width in widths],
            "size": domain.shape[1:],
        }
        return cls(domain.shape[0], **(defaults | settings))

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        """Centre on the best guess that is linear, pixel by pixel, in an image condition."""
        if self.slopes.numel() and summary.features is not None:
            typical = _detail(summary.features).abs().transpose(0, 1).flatten(1).median(1).values
            self.detail_size.copy_(2 * typical.clamp(min=_LEAST_DETAIL)[:, None, None])
        if self.prediction == "karras":
            pixels = summary.points.movedim(1, -1).flatten(0, 2).double()
            known = torch.ones_like(pixels[:, :1])
            if self.slopes.numel() and summary.features is not None:
                known = torch.cat([known, summary.features.movedim(1, -1).flatten(0, 2)], 1)
            fitted = torch.linalg.pinv(known.T @ known, rtol=1e-6) @ (known.T @ pixels)
            self.mean.copy_(fitted[0, :, None, None])
            self.slopes.copy_(fitted[1:].T)
        super().calibrate(summary, sigma_min)
        if self.modes:
            features = None if summary.features is None else summary.features.to(self.spread)
            offsets = summary.points.to(self.spread) - self.centre(features)
            # One image's copies stay together, so that the halves are independent.
            offsets = offsets.unflatten(0, (summary.copies, -1)).transpose(0, 1)
            self.modes.calibrate(offsets[:, 0] if self.group else offsets.flatten(0, 1))

    def centre(self, condition: Tensor | None) -> Tensor:
        if condition is None or not self.slopes.numel():
            return self.mean
        with full_precision(condition):
            return self.mean + torch.einsum("oc,nchw->nohw", self.slopes, condition)

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        context, planes = [noise_waves(sigma / self.spread).T], [x]
        if condition is not None and condition.ndim == 2:
            context.append(condition)
        elif condition is not None:
            # Faint detail would take long to be noticed beside a picture's broad shades.
            planes += [condition, (_detail(condition) / self.detail_size).asinh()]
        if estimate is not None:
            planes.append(estimate)
        start: Tensor | float = 0.0
        if self.modes:
            shrink, noise = per_row((self.spread**2 + sigma**2).rsqrt(), x), per_row(sigma, x)
            with full_precision(x):  # what follows is a small difference, divided by the noise
                linear_guess = self.modes(x / shrink, sigma) / self.spread
            start = (linear_guess / shrink - self.spread * x) / noise
            planes.append(linear_guess)
        told = self.context(torch.cat(context, 1))
        skips = [self.entry(torch.cat(planes, 1).contiguous(memory_format=torch.channels_last))]
        for widen, blocks in zip(self.widen, self.down, strict=True):
            skips.append(_through(blocks, widen(halve(skips[-1])), told))
        hidden = _through(self.up[-1], skips.pop(), told)
        for narrow, blocks in zip(self.narrow[::-1], self.up[-2::-1], strict=True):
            skip = skips.pop()
            hidden = _through(blocks, skip + enlarge(narrow(hidden), skip.shape[2:]), told)
        return start + self.exit(silu(hidden))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class _Block(nn.Module):
    def __init__(self, fields: int, order: int, conv: Callable[..., GroupConv]) -> None:
        super().__init__()
        self.order = order
        self.first, self.second = conv(fields, fields), conv(fields, fields, zero=True)
        self.modulation = linear(_CONTEXT, 2 * fields, None)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        # One scale and shift for a whole field, whose channels the group permutes.
        modulation = self.modulation(context).repeat_interleave(self.order, 1)
        scale, shift = modulation[..., None, None].chunk(2, 1)
        hidden = torch.addcmul(shift, self.first(silu(x)), 1 + scale)
        return x + self.second(silu(hidden))


def _through(blocks: Any, x: Tensor, context: Tensor) -> Tensor:
    for block in blocks:
        x = block(x, context)
    return x


def _detail(x: Tensor) -> Tensor:
    """What is left after a blur, which is summed in float64 so that a turn changes no digit."""
    blurred, reach = x.double().contiguous(), _DETAIL_WINDOW // 2  # see `halve`
    for window, padding in (((_DETAIL_WINDOW, 1), (reach, 0)), ((1, _DETAIL_WINDOW), (0, reach))):
        blurred = functional.avg_pool2d(blurred, window, 1, padding, count_include_pad=False)
    return (x - blurred).to(x)


def halve(x: Tensor) -> Tensor:
    """Means over windows that lie symmetrically, as a stride's do not if a side is odd."""
    odd = x.shape[2] % 2, x.shape[3] % 2
    # On CUDA, the pooling's own padding gives channels-last tensors wrong gradients.
    x = functional.pad(x, (odd[1], odd[1], odd[0], odd[0])) if any(odd) else x
    return functional.avg_pool2d(x, (2 + odd[0], 2 + odd[1]), 2)


def enlarge(x: Tensor, size: Sequence[int]) -> Tensor:
    """Back from `halve`. Repeating pixels is symmetric only if both sides are even."""
    odd = size[0] % 2 or size[1] % 2
    return functional.interpolate(x, tuple(size), mode="bilinear" if odd else "nearest")

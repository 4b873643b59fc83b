"""Networks for paths of shape (size, joints), whose condition is their start and their goal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from ..manifolds.domain import require_count
from ..summary import Summary
from .denoiser import Denoiser
from .layers import NOISE_WAVES, drawn, linear, noise_waves
from .network import Network

_END_WAVES, _PLACE_WAVES = 32, 16


class PathNetwork(Network):
    """A residual network on a path's modes, each scaled by its own variance.

    Untrained, it is the denoiser of the best Gaussian law for each mode.
    """

    variances: Tensor
    frequencies: Tensor
    learning_rate = 0.004

    def __init__(self, size: int, joints: int, *, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        counts = {"size": size, "joints": joints, "width": width, "depth": depth}
        self._settings = {name: require_count(name, value) for name, value in counts.items()}
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("variances", torch.ones(size, joints))
        self.register_buffer(
            "frequencies", 2 * torch.randn(joints, _END_WAVES, generator=generator)
        )
        context = 2 * NOISE_WAVES + 2 * joints
        self.entry = linear(size * joints + context + 4 * _END_WAVES, width, generator)
        self.modulation = linear(context, width, None)
        self.layers = nn.ModuleList(linear(width, width, generator) for _ in range(depth))
        self.exit = linear(width, size * joints, None)

    @property
    def data_variance(self) -> Tensor:
        return self.variances

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        self.variances.copy_(summary.points.square().mean(0).clamp(min=sigma_min**2))

    def forward(self, x: Tensor, sigma: Tensor, ends: Tensor) -> Tensor:
        noise = sigma[:, None, None]
        shrink = (self.variances + noise**2).rsqrt()
        context = torch.cat([noise_waves(sigma).T, ends], 1)
        phases = (ends.unflatten(1, (2, -1)) @ self.frequencies).flatten(1)
        features = torch.cat([(shrink * x).flatten(1), context, phases.sin(), phases.cos()], 1)
        hidden, gain = self.entry(features), 1 + self.modulation(context)
        for layer in self.layers:
            hidden = hidden + layer(silu(hidden * gain))
        output = self.exit(silu(hidden)).view_as(x)
        return shrink * (self.variances.sqrt() * output - noise * shrink * x)

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class TemporalUNet(Denoiser):
    """Janner et al. (2022): a U-Net of convolutions along a path's waypoints, of any number.

    Each waypoint also brings waves of its position, by which obstacles can be learned.
    """

    frequencies: Tensor
    learning_rate = 0.004

    def __init__(self, size: int, joints: int, *, widths: tuple[int, ...] = (32, 48, 64)) -> None:
        super().__init__("karras", self_conditioning=False)
        widths = tuple(require_count("each width", width) for width in widths)
        self._settings = {"size": size, "joints": require_count("joints", joints), "widths": widths}
        generator, context = torch.Generator().manual_seed(0), 2 * widths[0]
        waves = 3 * torch.randn(joints, _PLACE_WAVES, generator=generator)
        self.register_buffer("frequencies", waves)
        self.embedding = linear(2 * NOISE_WAVES + 2 * joints, context, generator)
        self.entry = linear(joints + 2 * _PLACE_WAVES + 1, widths[0], generator)
        steps = list(zip((widths[0], *widths), widths, strict=False))
        self.down = nn.ModuleList(_Block(a, b, context, generator) for a, b in steps)
        self.up = nn.ModuleList(_Block(a + b, a, context, generator) for a, b in steps[:0:-1])
        self.exit = linear(widths[0], joints, None)

    def predict(
        self, x: Tensor, sigma: Tensor, condition: Tensor | None, estimate: Tensor | None
    ) -> Tensor:
        assert condition is not None
        context = silu(self.embedding(torch.cat([noise_waves(sigma).T, condition], 1)))
        start, goal = condition[:, None].chunk(2, 2)
        x = torch.cat([start, x, goal], 1)
        phases = x @ self.frequencies
        time = torch.linspace(-1, 1, x.shape[1]).to(x)[:, None].expand(len(x), -1, 1)
        hidden = self.entry(torch.cat([x, phases.sin(), phases.cos(), time], 2)).mT[:, :, None]
        skips: list[Tensor] = []
        for block in self.down:
            hidden = functional.avg_pool2d(hidden, (1, 2), ceil_mode=True) if skips else hidden
            skips.append(hidden := block(hidden, context))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            wider = functional.interpolate(hidden, skip.shape[2:])
            hidden = block(torch.cat([wider, skip], 1), context)
        return self.exit(silu(hidden[:, :, 0, 1:-1].mT))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


class _Block(nn.Module):
    """Two convolutions on (rows, channels, 1, waypoints), which the optimiser takes as kernels."""

    def __init__(self, inputs: int, outputs: int, context: int, generator: torch.Generator) -> None:
        super().__init__()
        self.skip = drawn((outputs, inputs, 1, 1), inputs, generator)
        self.first = drawn((outputs, inputs, 1, 5), 5 * inputs, generator)
        self.second = drawn((outputs, outputs, 1, 5), 5 * outputs, generator)
        self.modulation = linear(context, 2 * outputs, None)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gain, shift = self.modulation(context)[..., None, None].chunk(2, 1)
        hidden = functional.conv2d(silu(x), self.first, padding=(0, 2)) * (1 + gain) + shift
        hidden = functional.conv2d(silu(hidden), self.second, padding=(0, 2))
        return functional.conv2d(x, self.skip) + hidden
